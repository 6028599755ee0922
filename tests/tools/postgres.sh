#!/bin/bash
# A throw-away PostgreSQL cluster on loopback. Its programs come from PATH, where make puts those in .tools/bin.
#   postgres.sh create             prints its folder, whose file `url` holds the address
#   postgres.sh start|stop|restart|remove FOLDER
#   postgres.sh sql FOLDER QUERY [DATABASE]
set -euo pipefail
folder=${2-}

# The server refuses to run as root, and must outlive the test that restarts it.
server() {
	local become=()
	((EUID)) || become=(setpriv --reuid 65534 --regid 65534 --clear-groups)
	(cd / && env -u STARTED_BY_TEST PATH="$folder/tools/bin:$PATH" "${become[@]}" "$1" "${@:2}" >/dev/null 3>&-)
}

# If the checkout is in a folder that only root can enter, the server's user needs a copy of the programs.
copy_hidden_programs() {
	local initdb
	initdb=$(command -v initdb)
	setpriv --reuid 65534 --regid 65534 --clear-groups test -x "$initdb" && return
	mkdir "$folder/tools"
	cp -a "${initdb%/bin/*}"/{bin,root} "$folder/tools"
}

case $1 in
create)
	folder=$(mktemp -d /tmp/pp-postgres.XXXXXX)
	port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
	echo s3cret >"$folder/password"
	echo "postgresql://tester:s3cret@127.0.0.1:$port" >"$folder/url"
	((EUID)) || copy_hidden_programs
	((EUID)) || chown -R 65534:65534 "$folder"
	server initdb -D "$folder/data" -U tester -A scram-sha-256 --pwfile "$folder/password" --no-sync --no-locale -E UTF8
	printf '%s\n' "port = $port" "listen_addresses = '127.0.0.1'" "unix_socket_directories = ''" >>"$folder/data/postgresql.conf"
	"$0" start "$folder"
	echo "$folder"
	;;
start | stop | restart) server pg_ctl -D "$2/data" -l "$2/log" -m fast -w "$1" ;;
remove)
	server pg_ctl -D "$2/data" -m immediate -w stop || true
	rm -rf "$2"
	;;
sql) psql -XqAtc "$3" "$(cat "$2/url")/${4:-postgres}" ;;
esac
