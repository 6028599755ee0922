#!/usr/bin/env bats
load helpers

postgres() { "$PROJECT/tests/tools/postgres.sh" "$1" "$CLUSTER" "${@:2}"; }

setup_file() {
	CLUSTER=$("$BATS_TEST_DIRNAME/tools/postgres.sh" create)
	export CLUSTER
}

teardown_file() { postgres remove; }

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

@test "both stores: exclusive, shared and slotted locks, waiting and status" {
	for store in -n "--store=$URL"; do
		store=${store#-n} && rm -f go ready
		quietly 75 pp_lock $store L pp_lock $store -q L true
		quietly 0 pp_lock $store -s L pp_lock $store -s L true
		quietly 75 pp_lock $store -s L pp_lock $store -q -w 0.3 L true
		quietly 0 pp_lock $store --slots 2 L pp_lock $store --slots 2 L true
		quietly 75 pp_lock $store --slots 1 L pp_lock $store -q --slots 1 L true
		start pp_lock $store L sh -c "$HOLD"
		ready
		quietly 75 pp_lock --status $store L
		has "$output" "pid $pid ${store:+on $(uname -n) }(pp_lock"
		lacks "$output" s3cret
		start pp_lock $store -w 30 L true
		touch go
		exits 0
		quietly 0 pp_lock --status $store L
	done
	no_survivors
}

@test "both stores: read, write, run and next" {
	for store in '' "--store=$URL"; do
		every() { pp_every $store --at 2027-01-02 "$@"; }
		name=$'k\xff\';--'
		same "$(every read day "$name")" "20270102 ok"
		quietly 3 every run day "$name" sh -c 'exit 3'
		same "$(every run day "$name" echo ran)$(every run day "$name" echo again)" ran
		same "$(every next day "$name")" 2027-01-03T00:00:00+00:00
		every write 202701 monthly
		same "$(every read month monthly)" "202701 notyet"
	done
}

@test "both stores: 8 contenders over 1,000 rounds, with no overlap and no repeat" {
	for url in '' "$URL"; do
		rm -f rounds
		seq 8 | xargs -P8 -I{} python3 "$PROJECT/tests/tools/contend.py" "$url" 1000
		seq 0 999 | cmp - rounds
	done
}

@test "8 first uses at once make one table, and run the command once" {
	seq 8 | xargs -P8 -I{} sh -c 'pp_every --store "$URL" run day k sh -c "echo x >>ran" 2>/dev/null; echo $? >>statuses'
	same "$(cat ran) $(grep -cxE '0|75' statuses)" "x 8"
	sql "UPDATE periodic_tools SET value = '2' WHERE kind = 'version'"
	refuses 1 "newer release" pp_every --store "$URL" read day k
}

@test "hosts that disagree about midnight cannot undo each other" {
	for _ in 1 2; do
		for when in '2027-01-03 00:00:01' '2027-01-02 23:59:58'; do pp_every --store "$URL" --at "$when" run day k echo "$when" >>ran; done
	done
	same "$(wc -l <ran)" 2
}

@test "an unreachable database is an error, and no message shows the password" {
	mkdir d
	for url in "${URL/s3cret/s3cret-wrong}" "$URL-absent" "postgresql://a:s3cret@x@127.0.0.1/" "postgresql://a:s3cret%zz@127.0.0.1/" "s3cret"; do
		for command in "pp_lock --store $url L true" "pp_lock --status --store $url L" "pp_every --store $url read day k" \
			"env PERIODIC_STORE=$url PERIODIC_NAME=n periodic d" "pp_sched --store $url --resume n true"; do
			refuses 1 "cannot re" $command </dev/null
			lacks "$output$stderr" s3cret
		done
	done
	PGPASSWORD=s3cret quietly 0 pp_lock --store "${URL/:s3cret/}" L true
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

@test "periodic: another host resumes at the unfinished part; --status and --force work anywhere" {
	for host in one two; do
		part $host/d/a.sh
		part $host/d/b.sh "exec env -i T=$T sh -c '$HOLD'"
		echo "PERIODIC_DIRS=(d) PERIODIC_STORE=$URL PERIODIC_NAME=nightly" >$host/conf
	done
	start periodic one/conf
	ready
	quietly 75 periodic two/conf
	has "$(periodic --status two/conf)" running
	kill -9 "$pid"
	eventually is_gone "$(cat ready)"
	touch go
	eventually periodic two/conf
	quietly 0 periodic one/conf
	quietly 0 periodic --force a.sh two/conf
	same "$(words ran)" "a b b a"
	same "$(periodic --status --json one/conf | json '[p["history"] for p in d["parts"]]')" "['++', 'x+']"
	[ ! -e times ]
}

@test "pp_sched: hosts share a batch, each ID succeeds once, and a failure stands" {
	seq 300 >ids
	hosts=()
	for host in 1 2 3; do
		start pp_sched -j2 -a ids --store "$URL" --resume batch sh -c "echo \$0 $host >>ran; [ \$0 -gt 6 ] || { $HOLD; }; [ \$0 != 7 ]" 2>/dev/null
		hosts+=("$pid")
	done
	ready 6
	touch go
	for host in "${hosts[@]}"; do exits 123 "$host"; done
	cut -d' ' -f1 ran | sort -n | cmp - ids
	same "$(pp_sched -a ids --store "$URL" --resume batch echo)" 7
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

@test "pp_sched: with --every, old periods are pruned" {
	for day in 01 01 02 03; do
		at "2027-01-$day 12:00" pp_sched --store "$URL" --resume n --every day echo <<<a >>ran
		sql "UPDATE periodic_tools SET at = '2027-01-$day 12:00Z' WHERE name = '\\x6e00'::bytea || 'day 202701$day'::bytea"
	done
	same "$(words ran) $(sql "SELECT count(*) FROM periodic_tools WHERE kind = 'job'")" "a a a 2"
}

@test "pp_cron: replicas whose clocks are 3 s apart run each slot once; every_host opts out" {
	cat >tab <<-'EOF'
		* * * * * * * echo $PP_SCHEDULED_AT >>slots
		@every 2s date -d $PP_SCHEDULED_AT +%s >>even
		# pp_cron: every_host=yes repeat=1
		* * * * * * * echo x >>everywhere
		# pp_cron: name=long
		* * * * * * * mkdir busy || touch overlap; sleep 1.5; rmdir busy
	EOF
	start pp_cron --store "$URL" tab 2>>log
	start env FAKETIME_DONT_FAKE_MONOTONIC=1 faketime -m -f -3s pp_cron --store "$URL" tab 2>>log
	eventually has_lines 9 slots
	same "$(sort slots even | uniq -d)$(awk '$1 % 2' even) $(wc -l <everywhere)" " 2"
	[ ! -e overlap ]
	has "$(cat log)" "long: skipped"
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
	eventually grep -q "gave up on its run" log || { postgres start && false; }
	count=$(wc -l <shared)
	postgres start
	is_gone "$(cat ready)"
	eventually has_lines $((count + 2)) shared
	awk 'NR > 1 && $1 != last + 1 { exit 1 } { last = $1 }' own
	lacks "$(cat log)" s3cret
}

@test "pp_cron: old claims are pruned, except each job's last" {
	pp_every --store "$URL" read day k
	sql "INSERT INTO periodic_tools SELECT 'claim', 'j', n::text::bytea, '', now() - interval '2 days' FROM generate_series(1, 5) n"
	printf '# pp_cron: repeat=1\n@every 1s true\n' >tab
	run -0 pp_cron --store "$URL" --until-done tab
	same "$(sql "SELECT encode(key, 'escape') FROM periodic_tools WHERE name = 'j'")" 5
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
		'# pp_cron: name=shared repeat=1' '@every 1s sleep 300' >tab
	PP_STORE_TIMEOUT=3 start pp_cron --store "$CUT_URL" tab 2>log
	ready
	kill -STOP "$proxy"
	eventually grep -q 'shared: failed.*lost the database' log
	eventually grep -q 'timeout expired' log
	is_alive "$(cat ready)"
}

@test "a URL in the wrong place is not repeated with its password" {
	refuses 1 "options go before" pp_lock L "--store=$URL" true
	lacks "$stderr" s3cret
	refuses 1 "options go before" pp_every read day "--store=$URL"
}
