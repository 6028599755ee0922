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
	export URL PP_STORE_TIMEOUT=6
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
