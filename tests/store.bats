#!/usr/bin/env bats
load helpers
load database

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

@test "8 first uses at once make one table, and run the command once" {
	seq 8 | xargs -P8 -I{} sh -c 'pp_every --store "$URL" run day k sh -c "echo x >>ran" 2>/dev/null; echo $? >>statuses'
	same "$(cat ran) $(grep -cxE '0|75' statuses)" "x 8"
	sql "UPDATE periodic_tools SET value = '2' WHERE kind = 'version'"
	refuses 1 "newer release" pp_every --store "$URL" read day k
}

@test "both stores: callers that disagree about the day do its work once, until it is forgotten" {
	for store in '' "$URL"; do
		every() { pp_every --store "$store" --at "$1" "$2" day k "${@:3}"; }
		same "$(for day in 03 02 03 02; do every 2027-01-$day run echo $day; done | xargs)" "03 02"
		every 2027-01-03 forget
		same "$(for day in 02 03; do every 2027-01-$day run echo $day; done)" 03
	done
	same "$(cat k)" 20270103,periodic_v1
	rm k
	same "$(pp_every --at 2027-01-02 run day k echo again)" again
}

@test "an unreachable database is an error, and no message shows the password" {
	mkdir d
	for url in "$URL-absent" "postgresql://a:s3cret%zz@127.0.0.1/" s3cret; do
		refuses 1 "cannot re" pp_lock --store "$url" L true
		lacks "$output$stderr" s3cret
	done
	for url in "${URL/s3cret/s3cret-wrong}" "postgresql://a:s3cret@x@127.0.0.1/"; do
		for command in "pp_lock --store $url L true" "pp_lock --status --store $url L" "pp_every --store $url read day k" \
			"env PERIODIC_STORE=$url PERIODIC_NAME=n periodic d" "pp_sched --store $url --resume n true"; do
			refuses 1 "cannot re" $command </dev/null
			lacks "$output$stderr" s3cret
		done
	done
	PGPASSWORD=s3cret quietly 0 pp_lock --store "${URL/:s3cret/}" L true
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

@test "pp_sched: with --every, old periods are pruned" {
	for day in 01 01 02 03; do
		at "2027-01-$day 12:00" pp_sched --store "$URL" --resume n --every day echo <<<a >>ran
		sql "UPDATE periodic_tools SET at = at - interval '1 day'"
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
	eventually has_lines 2 everywhere # both are up
	eventually has_lines 9 slots
	same "$(sort slots even | uniq -d)$(awk '$1 % 2' even) $(wc -l <everywhere)" " 2"
	[ ! -e overlap ]
	has "$(cat log)" "long: skipped"
}

@test "pp_cron: old claims are pruned, except each job's last" {
	pp_every --store "$URL" read day k
	sql "INSERT INTO periodic_tools SELECT 'claim', 'j', lpad(n::text, 12, '0')::bytea, '', now() - interval '2 days' FROM generate_series(1, 5) n"
	printf '# pp_cron: repeat=1\n@every 1s true\n' >tab
	run -0 pp_cron --store "$URL" --until-done tab
	same "$(sql "SELECT encode(key, 'escape') FROM periodic_tools WHERE name = 'j'")" 000000000005
}

@test "a URL in the wrong place is not repeated with its password" {
	refuses 1 "options go before" pp_lock L "--store=$URL" true
	lacks "$stderr" s3cret
	refuses 1 "options go before" pp_every read day "--store=$URL"
}

@test "the variable works in all five commands, stays out of jobs, and gives way to --store ''" {
	show='echo ${PERIODIC_STORE-unset} >>$T/seen'
	script d/a "$show"
	printf '# pp_cron: repeat=1\n@every 1s %s\n' "$show" >tab
	export PERIODIC_STORE=$URL PERIODIC_NAME=n
	quietly 0 pp_lock L test ! -e L
	quietly 0 pp_every run day k true
	quietly 0 pp_sched --resume j -c "$show" <<<a
	quietly 0 periodic d
	run -0 pp_cron --until-done tab
	same "$(words seen) $(echo [Lkj] times*)" "unset unset unset [Lkj] times*"
	answers "SELECT count(*) FROM periodic_tools WHERE kind IN ('done', 'job', 'claim')" 4
	PERIODIC_STORE='' quietly 0 periodic --store "$URL" d
	same "$(wc -l <seen)" 3

	export PERIODIC_STORE=$URL-absent
	quietly 0 pp_lock --store '' L test -e L
	quietly 0 pp_every --store '' run day k true
	quietly 0 pp_sched --store '' --resume j true <<<a
	quietly 0 periodic --store '' d
	run -0 pp_cron --store '' --until-done tab
	ls k j times
}

@test "both stores: a batch's IDs can be listed and forgotten" {
	long=$(printf '%0600d' 7)
	for store in '' "$URL"; do
		batch() { pp_sched --store "$store" --resume j "$@"; }
		printf '%s\n' a b "$long" | batch true
		batch --forget <<<a
		same "$(batch --done | sort | xargs)" "$long b"
		same "$(printf '%s\n' a b "$long" | batch echo)" a
	done
}

@test "roles with schemas of their own share one table, or are refused with the cause" {
	as() { pp_every --store "${URL/tester/$1}${2-}" run day x echo "$1"; }
	for role in ann bob; do sql "CREATE ROLE $role LOGIN PASSWORD 's3cret'; CREATE SCHEMA AUTHORIZATION $role"; done
	same "$(as ann)" ann
	refuses 1 "the role bob may not use the table ann.periodic_tools" as bob
	sql "${stderr#*run: }"
	same "$(as bob)" ""
	same "$(as bob '?options=-csearch_path%3Dbob')" bob
	refuses 1 "the schemas ann and bob each have a table" as ann
}

@test "pp_sched: an ID does not run beside itself when a new period begins" {
	job="mkdir busy; $HOLD; rmdir busy"
	echo a >ids
	batch=(pp_sched -a ids --store "$URL" --resume b --every hour sh -ec "$job")
	FAKETIME_DONT_FAKE_MONOTONIC=1 start faketime '2027-01-02 12:30' "${batch[@]}"
	first=$pid
	ready
	FAKETIME_DONT_FAKE_MONOTONIC=1 start faketime '2027-01-02 13:00:00' "${batch[@]}"
	eventually answers "SELECT count(*) FROM pg_stat_activity WHERE query ~ '^SELECT set_config..periodic_tools.won'" 1
	touch go
	exits 0 "$first"
	exits 0
	same "$(wc -l <ready)" 2
}

@test "pp_cron: repeat is counted in the store, whichever replica comes back" {
	printf '# pp_cron: name=once repeat=1\n@every 1s echo x >>ran\n' >tab
	for state in one two one; do run -0 pp_cron --store "$URL" --state $state --until-done tab; done
	same "$(cat ran)" x
}

@test "pp_cron: a replica that never won a claim catches up on the run that all missed" {
	printf '# pp_cron: name=nightly catch_up=yes\n0 3 * * * echo $PP_SCHEDULED_AT >>ran\n' >tab
	replica() { FAKETIME_DONT_FAKE_MONOTONIC=1 start faketime "$2" pp_cron --store "$URL" --state "$1" --socket "$1.sock" tab 2>"$1.log"; }
	replica one '2027-01-02 02:00'
	eventually answers "SELECT count(*) FROM periodic_tools WHERE name LIKE 'catalog/%'" 1 2>/dev/null
	end_survivors
	replica two '2027-01-02 09:00'
	eventually has_lines 1 ran
	has "$(cat ran)" 2027-01-02T03:00
}

@test "periodic: a config that is reached through links has the same parts and markers" {
	part real/d/a.sh
	echo 'PERIODIC_DIRS=(d)' >real/c
	ln -s real current
	ln -s real/c linked
	for config in current/c real/c linked; do quietly 0 periodic $config; done
	quietly 0 periodic --force a.sh real/c
	quietly 0 periodic current/c
	same "$(words ran)" "a a"
	same "$(periodic --status --json linked | json '[p["history"] for p in d["parts"]]')" "['++']"
}

@test "other users cannot open our internal locks, and a lock that the user named is left alone" {
	umask 022
	part d/a.sh
	mkdir -p times/.periodic/locks state
	touch state/k.lock named "$PERIODIC_LOCKFILE"
	quietly 0 periodic d
	quietly 0 pp_every run day state/k true
	quietly 0 pp_sched --resume state/j true <<<a
	quietly 0 pp_lock named true
	same "$(find times/.periodic/locks state/{k.lock,j.lock,j.running} -perm /077)" ""
	same "$(stat -c %a named "$PERIODIC_LOCKFILE" | xargs)" "644 644"
	mkdir -m 770 team
	quietly 0 pp_every run day team/k true
	same "$(stat -c %a team/k.lock)" 660
}

@test "root's lock in a user's folder stays open to that user, and a folder with contents is not given away" {
	((EUID == 0)) || skip "needs root"
	part d/a.sh
	mkdir -p home times/.periodic/locks
	touch times/.periodic/locks/secret
	chown 65534 home times times/.periodic
	quietly 0 pp_every run day home/k true
	quietly 0 periodic d
	same "$(stat -c %u:%a home/k.lock times/.periodic/locks | xargs)" "65534:600 0:700"
}
