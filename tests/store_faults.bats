#!/usr/bin/env bats
# What the commands do when a holder, the network or the database fails.
load helpers
load database

teardown() {
	[[ -e $CLUSTER/data/postmaster.pid ]] || postgres start
	unblock
	[[ -z ${standby-} ]] || CLUSTER=$standby postgres remove
	common_teardown
}

# start_pool MODE SIZE [SETTING]: sets $pool to pgbouncer's pid, and $POOL_URL to the database's address through it.
start_pool() {
	start "$PROJECT/tests/tools/postgres.sh" pool "$CLUSTER" "$@" 2>pool.log
	pool=$pid
	POOL_URL="postgresql://tester@/${URL##*/}?host=$CLUSTER&port=6432"
	eventually psql -XAtc 'SELECT 1' "$POOL_URL" 2>/dev/null
}

stop_pool() {
	kill "$pool"
	eventually is_gone "$pool"
}

# block table|standby: until `unblock`, writes hang.
block() {
	if [[ $1 == table ]]; then
		start psql -Xqc 'BEGIN' -c 'LOCK TABLE periodic_tools' -c 'SELECT pg_sleep(300)' "$URL" 2>/dev/null
		eventually answers "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'" 1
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

backends_of() { answers "SELECT count(*) FROM pg_stat_activity WHERE application_name = '$1'" "$2"; }

@test "after kill -9 or STOP of a holder, its job is gone before the lock is free" {
	for signal in KILL STOP; do
		rm -f ready
		start pp_lock --store "$URL" L bash -c "$SPRAWL"
		ready
		kill -s $signal "$pid"
		quietly 0 pp_lock --store "$URL" -w 30 L sh -c "! grep -qs '^State:.[^Z]' /proc/$(cat ready)/status"
	done
}

@test "a server restart ends the holder's job, with the reason" {
	start pp_lock --store "$URL" L sh -c "$HOLD" 2>err
	ready
	postgres restart
	exits 1
	has "$(cat err)" "ended sh: lost the database connection"
	no_survivors
}

@test "a silent network cut ends the job before another host gets the lock" {
	start_proxy
	start pp_lock --store "$CUT_URL" L sh -c "trap '' TERM; $HOLD" 2>err
	ready
	kill -STOP "$proxy"
	quietly 0 pp_lock --store "$URL" -w 30 L sh -c "test ! -e /proc/$(cat ready)"
	exits 1
	has "$(cat err)" "no answer for"
}

@test "pp_sched: a dead host's jobs are taken over, and a cut-off host ends its own" {
	start_proxy
	for fault in kill cut; do
		rm -f ready go
		echo a >ids
		start pp_sched -a ids --store "$CUT_URL" --resume $fault -c "echo \$BASHPID >job; $HOLD" 2>err
		ready
		first=$pid
		start pp_sched -a ids --store "$URL" --resume $fault sh -c "! grep -qs '^State:.[^Z]' /proc/$(cat job)/status && touch $fault"
		if [ $fault = kill ]; then kill -9 "$first"; else kill -STOP "$proxy"; fi
		exits 0
		[ -e $fault ]
	done
	exits 1 "$first"
	has "$(cat err)" "lost the database connection"
}

@test "pp_cron: while the database is down other jobs stay on time; then it reconnects" {
	cat >tab <<-EOF
		* * * * * * * echo x >>shared
		# pp_cron: every_host=yes
		* * * * * * * date +%s >>own
		# pp_cron: repeat=1 name=holder
		* * * * * * * $HOLD
	EOF
	start pp_cron --store "$URL" tab 2>log
	ready
	postgres stop
	eventually grep -q "gave up on its run" log
	count=$(wc -l <shared)
	postgres start
	is_gone "$(cat ready)"
	eventually has_lines $((count + 2)) shared
	awk 'NR > 1 && $1 != last + 1 { exit 1 } { last = $1 }' own
	lacks "$(cat log)" s3cret
}

@test "pp_sched: a database that hangs delays no timeout" {
	start_proxy
	mkfifo ids
	exec 8<>ids
	PP_STORE_TIMEOUT=60 start pp_sched -j2 -a ids --store "$CUT_URL" --resume n --job-timeout 1 sh -c "$HOLD"
	echo a >&8
	ready
	kill -STOP "$proxy"
	echo b >&8
	PATIENCE=4 eventually is_gone "$(cat ready)"
}

@test "pp_cron: a silent cut ends the shared job and spares the host's own" {
	start_proxy
	printf '%s\n' '# pp_cron: name=own every_host=yes repeat=1' "@every 2s $HOLD" '@every 1s true' \
		'# pp_cron: name=shared repeat=1' '@every 1s touch shared; sleep 300' >tab
	PP_STORE_TIMEOUT=3 start pp_cron --store "$CUT_URL" tab 2>log
	ready
	eventually test -e shared
	kill -STOP "$proxy"
	eventually grep -q 'shared: failed.*lost the database' log
	eventually grep -q 'timeout expired' log
	is_alive "$(cat ready)"
}

@test "a proxy that pools by transaction is refused before any work" {
	for settings in 'transaction 1' 'transaction 5' 'transaction '{2,5}' server_round_robin=1' 'statement 5'; do
		start_pool $settings
		seq 3 | xargs -P3 -I{} psql -XAtc 'SELECT pg_sleep(0.1)' "$POOL_URL" >/dev/null
		refuses 1 "pools its connections by transaction" pp_lock --store "$POOL_URL" L touch ran
		same "$(psql -XAtc 'SHOW idle_session_timeout' "$POOL_URL")" 0
		stop_pool
	done
	[ ! -e ran ]
}

@test "a proxy in session mode works, even with a pool of one" {
	start_pool session 5
	quietly 75 pp_lock --store "$POOL_URL" L pp_lock --store "$POOL_URL" -q L true
	stop_pool
	start_pool session 1
	quietly 75 pp_lock --store "$POOL_URL" L pp_lock --store "$URL" -q L true
	stop_pool
}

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
