#!/bin/sh
# Installs the Debian packages that a make target lacks, or names them. Each entry is PROGRAM:PACKAGE.
case $1 in
venv) wanted="/nonexistent:python3-venv" ;;
bench) wanted="parallel:parallel run-parts:debianutils busybox:busybox /usr/lib/postgresql/*/bin/initdb:postgresql" ;;
test) wanted="bats:bats shellcheck:shellcheck mandoc:mandoc busybox:busybox tmux:tmux zsh:zsh man:man-db curl:curl
	git:git ps:procps faketime:faketime promtool:prometheus /usr/lib/postgresql/*/bin/initdb:postgresql" ;;
esac

missing=
set -f
for entry in $wanted; do
	set +f
	for program in ${entry%:*}; do
		command -v "$program" >/dev/null && continue 2
	done
	missing="$missing ${entry##*:}"
done
[ -n "$missing" ] || exit 0

as_root=
[ "$(id -u)" = 0 ] || as_root="sudo -n"
# shellcheck disable=SC2086
$as_root apt-get update -qq &&
	$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing && exit 0
echo "Install these packages, then run make again:$missing" >&2
exit 1
