#!/bin/bash
# unpack.sh FOLDER: puts the servers and peers that the tests need in FOLDER/bin, without installing them.
#
# Installing these Debian packages would add accounts and enable services. Unpacking runs none of their scripts and
# needs no root. The libraries that they need and this machine lacks are unpacked beside them.
set -euo pipefail
mkdir -p "$1"
folder=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# apt, with package lists of our own.
apt_options=(-qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache")
mkdir -p "$work"/{lists/partial,cache/archives/partial,debs}
chmod 755 "$work"
((EUID)) || chown _apt "$work/debs"
apt-get "${apt_options[@]}" update

server=$(apt-cache "${apt_options[@]}" depends postgresql | grep -om1 'postgresql-[0-9][0-9]*')
version=${server#postgresql-}
packages=("$server" "postgresql-client-$version" libpq5 pgbouncer prometheus s-nail restic parallel man-db
	openssh-server openssh-client)
# Later releases split promtool from the server.
if apt-cache "${apt_options[@]}" show promtool 2>/dev/null | grep '^Filename' >/dev/null; then packages+=(promtool); fi
# LLVM and Z3 serve only PostgreSQL's query compiler, which is left out.
libraries=$(apt-get "${apt_options[@]}" --simulate --no-install-recommends install "${packages[@]}" |
	awk '$1 == "Inst" && $2 ~ /^lib/ && $2 !~ /^lib(js|llvm|z3)|-perl$/ && $3 !~ /^\[/ { print $2 }')

cd "$work/debs"
# shellcheck disable=SC2086
apt-get "${apt_options[@]}" download "${packages[@]}" $libraries
rm -rf "${folder:?}"/{bin,root}
mkdir "$folder/bin"
for deb in *.deb; do dpkg -x "$deb" "$folder/root"; done
cd "$folder/root"
rm -f "usr/lib/postgresql/$version"/lib/llvmjit*

library_path=
for path in {,usr/}lib/*-linux-*/ usr/lib/man-db; do
	[[ ! -d $path ]] || library_path+=${library_path:+:}\$root/$path
done

# offer PATH [ARGUMENTS]: a launcher in bin/, which works wherever the folder is moved.
offer() {
	[[ -x $1 ]]
	cat >"../bin/${1##*/}" <<-END
		#!/bin/sh
		self=\$(readlink -f "\$0")
		root=\${self%/bin/*}/root
		LD_LIBRARY_PATH=$library_path exec "\$root/$1" ${2-} "\$@"
	END
	chmod 755 "../bin/${1##*/}"
}

for program in "usr/lib/postgresql/$version"/bin/* usr/sbin/{pgbouncer,sshd} \
	usr/bin/{prometheus,promtool,s-nail,restic,ssh,ssh-keygen}; do
	offer "$program"
done
# shellcheck disable=SC2016
offer usr/bin/man '-C "$root/etc/manpath.config"'
ln -s ../root/usr/bin/parallel ../bin/parallel # a Perl script, whose jobs should not see our libraries
