#!/usr/bin/env bats
# What the commands do when the database is reached, but makes them wait; and after a failover.
load helpers
load database

export STORE_TIMEOUT=6

teardown() {
	[[ -e $CLUSTER/data/postmaster.pid ]] || postgres start
	unblock
	[[ -z ${standby-} ]] || CLUSTER=$standby postgres remove
	common_teardown
}

backends_of() { answers "SELECT count(*) FROM pg_stat_activity WHERE application_name = '$1'" "$2"; }

@test "pp_cron: a blocked database ends no job, is named as the cause, and is left with no backend" {
	export PP_STORE_TIMEOUT=4
	for fault in table:'a lock that is held by server process' standby:'a synchronous standby'; do
		rm -f ready shared
		printf '%s\n' "# pp_cron: name=holder-${fault%%:*} repeat=1" "@every 1s $HOLD" '@every 1s echo x >>shared' >tab
		start pp_cron --store "$URL" tab 2>log
		daemon=$pid
		ready
		block "${fault%%:*}"
		eventually grep -q "it waits for ${fault#*:}" log
		is_alive "$(cat ready)"
		lacks "$(cat log)" "lost the database"
		kill "$daemon"
		eventually is_gone "$daemon"
		eventually backends_of pp_cron 0
		unblock
	done
}

@test "a record that no standby confirms is a failure, and the lock is freed" {
	export PP_STORE_TIMEOUT=4
	start pp_every --store "$URL" run day k sh -c "$HOLD" 2>err
	ready
	block standby
	touch go
	exits 1
	has "$(cat err)" "it waits for a synchronous standby"
	eventually backends_of pp_every 0
}

@test "a blocked query is given up, and its session kept, when no second connection can be had" {
	sql "CREATE ROLE single LOGIN PASSWORD 's3cret' CONNECTION LIMIT 1; GRANT ALL ON SCHEMA public TO single"
	start pp_every --store "${URL/tester/single}" run day k sh -c "$HOLD" 2>err
	holder=$pid
	ready
	block table
	touch go
	exits 1 "$holder"
	has "$(cat err)" "gave up on the database"
	eventually backends_of pp_every 0
}

@test "a holder that is killed during a blocked query leaves no backend" {
	PP_STORE_TIMEOUT=60 start pp_every --store "$URL" run day k sh -c "$HOLD"
	holder=$pid
	ready
	block table
	touch go
	eventually answers "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'" 1
	kill -9 "$holder"
	eventually backends_of pp_every 0
}

@test "TERM stops periodic while the database blocks between two parts" {
	export PERIODIC_STORE=$URL PERIODIC_NAME=n PP_STORE_TIMEOUT=300
	part d/a.sh 'exit 3'
	part d/b.sh
	run -1 periodic d
	sql "CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(300); RETURN NEW; END';
		CREATE TRIGGER hang BEFORE INSERT ON periodic_tools FOR EACH ROW
		WHEN (position('waits for' IN NEW.value) > 0) EXECUTE FUNCTION hang()"
	start periodic d 2>err
	eventually answers "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'" 1
	kill "$pid"
	exits 143
	has "$(cat err)" "stopped by SIGTERM"
	eventually backends_of periodic 0
}

@test "TERM stops pp_sched while the database blocks a record" {
	PP_STORE_TIMEOUT=300 start pp_sched --store "$URL" --resume n sh -c "$HOLD" ::: a 2>err
	batch=$pid
	ready
	block table
	touch go
	eventually answers "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'" 1
	kill "$batch"
	exits 84 "$batch"
	eventually backends_of pp_sched 0
}

@test "after a standby's promotion the records hold, and only fencing the old primary ends its holders" {
	quietly 0 pp_every --store "$URL" run day before true
	standby=$(postgres standby)
	standby_url=$(cat "$standby/url")/${URL##*/}
	both="${URL%/*},${standby_url#*@}?target_session_attrs=primary"
	refuses 1 "the database is a standby" pp_lock --store "$standby_url" L true
	name_standby '*'
	quietly 0 pp_every --store "$both" run day streamed true
	start pp_lock --store "$both" L sh -c "$HOLD" 2>err
	ready
	CLUSTER=$standby postgres promote
	is_alive "$(cat ready)"
	postgres stop
	exits 1
	has "$(cat err)" "lost the database connection"
	quietly 0 pp_lock --store "$both" L test ! -e "/proc/$(cat ready)"
	for name in before streamed; do quietly 0 pp_every --store "$both" run day $name false; done
}
