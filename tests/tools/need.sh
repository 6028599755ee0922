#!/bin/sh
# Installs the Debian packages that a make target lacks, or names them. Each entry is PROGRAM:PACKAGE.
# Only plain programs belong here. A package that brings a service or a timer goes in unpack.sh.
case $1 in
venv) wanted="/nonexistent:python3-venv" ;;
bench) wanted="run-parts:debianutils busybox:busybox perl:perl ps:procps" ;;
test) wanted="bats:bats shellcheck:shellcheck mandoc:mandoc busybox:busybox tmux:tmux zsh:zsh curl:curl git:git
	ps:procps faketime:faketime" ;;
esac

missing=
for entry in $wanted; do
	command -v "${entry%:*}" >/dev/null || missing="$missing ${entry##*:}"
done
[ -n "$missing" ] || exit 0

as_root=
[ "$(id -u)" = 0 ] || as_root="sudo -n"
# shellcheck disable=SC2086
$as_root apt-get update -qq &&
	$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing && exit 0
echo "Install these packages, then run make again:$missing" >&2
exit 1
