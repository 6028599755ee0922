#!/bin/bash
# A throw-away PostgreSQL cluster on loopback. Its programs come from PATH, where make puts those in .tools/bin.
#   postgres.sh create             prints its folder, whose file `url` holds the address
#   postgres.sh standby FOLDER     makes a cluster that streams from this one, and prints its folder
#   postgres.sh start|stop|restart|promote|remove FOLDER
#   postgres.sh pool FOLDER MODE SIZE [SETTING...]    runs pgbouncer in the foreground, on a socket in FOLDER
#   postgres.sh sql FOLDER QUERY [DATABASE]
set -euo pipefail
folder=${2-}

# The servers refuse to run as root.
become=()
((EUID)) || become=(setpriv --reuid 65534 --regid 65534 --clear-groups)

# It must outlive the test that restarts it.
server() {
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

new_folder() {
	folder=$(mktemp -d /tmp/pp-postgres.XXXXXX)
	port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
	echo s3cret >"$folder/password"
	echo "postgresql://tester:s3cret@127.0.0.1:$port" >"$folder/url"
	((EUID)) || copy_hidden_programs
	((EUID)) || chown -R 65534:65534 "$folder"
}

first_start() {
	printf '%s\n' "port = $port" "listen_addresses = '127.0.0.1'" "unix_socket_directories = ''" >>"$folder/data/postgresql.conf"
	"$0" start "$folder"
	echo "$folder"
}

case $1 in
create)
	new_folder
	server initdb -D "$folder/data" -U tester -A scram-sha-256 --pwfile "$folder/password" --no-sync --no-locale -E UTF8
	first_start
	;;
standby)
	new_folder
	server pg_basebackup -d "$(cat "$2/url")" -D "$folder/data" --write-recovery-conf --checkpoint fast --no-sync
	first_start
	;;
pool)
	url=$(cat "$folder/url")
	echo '"tester" "s3cret"' >"$folder/pool.users"
	printf '%s\n' '[databases]' "* = host=127.0.0.1 port=${url##*:}" '[pgbouncer]' "unix_socket_dir = $folder" \
		'listen_port = 6432' 'auth_type = trust' "auth_file = $folder/pool.users" "pool_mode = $3" \
		"default_pool_size = $4" "${@:5}" >"$folder/pool.ini"
	chmod a+r "$folder"/pool.*
	cd /
	PATH="$folder/tools/bin:$PATH" exec "${become[@]}" pgbouncer "$folder/pool.ini"
	;;
start | stop | restart | promote) server pg_ctl -D "$2/data" -l "$2/log" -m fast -w "$1" ;;
remove)
	server pg_ctl -D "$2/data" -m immediate -w stop || true
	rm -rf "$2"
	;;
sql) psql -XqAtc "$3" "$(cat "$2/url")/${4:-postgres}" ;;
esac
