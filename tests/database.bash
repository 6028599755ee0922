# For bats files that need PostgreSQL: one server for the file, and an empty database at $URL for each test.
# shellcheck shell=bash disable=SC2034,SC2154
postgres() { "$PROJECT/tests/tools/postgres.sh" "$1" "$CLUSTER" "${@:2}"; }

setup_file() { create_cluster; }

create_cluster() {
	CLUSTER=$("$BATS_TEST_DIRNAME/tools/postgres.sh" create)
	export CLUSTER
}

teardown_file() { [[ -z ${CLUSTER-} ]] || postgres remove; }

setup() {
	common_setup
	postgres sql "CREATE DATABASE t$BATS_TEST_NUMBER"
	URL=$(cat "$CLUSTER/url")/t$BATS_TEST_NUMBER
	export URL PP_STORE_TIMEOUT=${STORE_TIMEOUT:-30} # a short one mistakes a busy machine for an outage
}

sql() { postgres sql "$1" "t$BATS_TEST_NUMBER"; }

# Sets $proxy to its pid, and $CUT_URL to the database's address through it.
start_proxy() {
	local port=${URL##*:}
	start python3 "$PROJECT/tests/tools/proxy.py" "${port%/*}" >proxy.port
	eventually test -s proxy.port
	proxy=$pid CUT_URL=${URL%:*}:$(cat proxy.port)/${URL##*/}
}

# answers QUERY VALUE
answers() { same "$(sql "$1")" "$2"; }

# block table|standby: until `unblock`, writes hang.
block() {
	if [[ $1 == table ]]; then
		psql -Xqc 'BEGIN' -c 'LOCK TABLE periodic_tools' -c 'SELECT pg_sleep(300)' "$URL" 2>/dev/null 3>&- &
		eventually answers "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()" 1
	else
		name_standby absent
	fi
}

unblock() {
	name_standby ''
	sql "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'" >/dev/null
}

name_standby() {
	sql "ALTER SYSTEM SET synchronous_standby_names = '$1'"
	sql "SELECT pg_reload_conf()" >/dev/null
	eventually answers "SHOW synchronous_standby_names" "$1"
}
