#!/usr/bin/env bats
# What the commands do when a holder, the network or the database fails.
load helpers
load database

export STORE_TIMEOUT=6

teardown() {
	[[ -e $CLUSTER/data/postmaster.pid ]] || postgres start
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
		# pp_cron: every_host=yes allow_overlap=yes
		* * * * * * * date -d "\$PP_SCHEDULED_AT" +%s >>own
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
	has_lines 3 own
	sort own | awk 'NR > 1 && $1 != last + 1 { exit 1 } { last = $1 }'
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
		run -1 timeout 60 pp_cron --store "$POOL_URL" <(echo '@daily touch ran')
		has "$output" "pools its connections by transaction"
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
