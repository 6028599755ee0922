#!/usr/bin/env bats
# What the first release stored opens whole, and its hosts can work beside ours. `old COMMAND` runs that release.
load helpers
load database

FIRST_RELEASE=7059480

setup_file() {
	git -C "$PROJECT" cat-file -e $FIRST_RELEASE 2>/dev/null || skip "needs the project's git history"
	local python
	python=$("$PROJECT/tests/tools/full_python.sh") || skip "needs a Python on which the first release runs"
	git -C "$PROJECT" archive --prefix=source/ $FIRST_RELEASE | tar -xC "$BATS_FILE_TMPDIR"
	"$python" -m venv --without-pip "$BATS_FILE_TMPDIR/venv"
	pip -q --python "$BATS_FILE_TMPDIR/venv/bin/python" install "$BATS_FILE_TMPDIR/source[postgres]"
	script "$BATS_FILE_TMPDIR/path/old" "exec $BATS_FILE_TMPDIR/venv/bin/\"\$@\""
	export PATH=$BATS_FILE_TMPDIR/path:$PATH
	[[ $(old pp_lock --version) != "$(pp_lock --version)" ]]
	create_cluster
}

@test "both stores: markers and journals" {
	long=$(printf '%0600d' 7)
	for store in '' "--store=$URL"; do
		old pp_every $store --at 2027-01-02 run day k true
		quietly 0 pp_every $store --at 2027-01-02 run day k false
		pp_every $store --at 2027-01-03 run day k true
		quietly 0 old pp_every $store --at 2027-01-03 run day k false
		quietly 0 pp_every $store --at 2027-01-02 run day k false
		for every in '' --every=year; do
			printf '%s\0' a 'b\c' $'d\ne' "$long" >ids
			old pp_sched -0 -a ids $store --resume "j$every" $every true
			printf 'new\0' >>ids
			same "$(pp_sched -0 -a ids $store --resume "j$every" $every echo)" new
			quietly 0 old pp_sched -0 -a ids $store --resume "j$every" $every false
		done
	done
	run -0 --separate-stderr pp_sched --store "$URL" --resume j --done
	has "$output" 'b\c'
	has "$stderr" "1 more"
}

@test "both stores: periodic's markers, owners and history" {
	part a/b_c/x.sh
	part a/b/c_x.sh
	part "a/$(printf '%0240d' 0)/long.sh"
	part a/z/last.sh 'echo said so; test -e $T/mended'
	for store in '' "$URL"; do
		rm -f ran mended
		echo "PERIODIC_DIRS=(a/b_c a/b a/0* a/z) PERIODIC_NAME=n PERIODIC_STORE=$store" >conf
		run -1 old periodic conf
		has "$(periodic --logs last.sh conf)" "said so"
		touch mended
		quietly 0 periodic conf
		quietly 0 old periodic conf
		same "$(words ran)" "x c_x long last last"
		same "$(periodic --status --json conf | json '[p["history"] for p in d["parts"]]')" "['+', '+', '+', 'x+']"
	done
}

@test "periodic: markers written through a link count by the real path, and the reverse" {
	part real/d/a.sh
	echo 'PERIODIC_DIRS=(d)' >real/c
	ln -s real current
	old periodic current/c
	part real/d/b.sh
	old periodic --only b.sh real/c
	quietly 0 periodic real/c
	quietly 0 periodic current/c
	same "$(words ran)" "a b"
}

@test "pp_cron's state and spool, and that state carried into a store" {
	printf '%s\n' '# pp_cron: name=once repeat=1' '@every 1s echo once | tee -a ran' >tab
	run -0 old pp_cron --state state -o spool --until-done tab
	spooled=$(find spool -name '*.succeeded')
	printf '%s\n' '# pp_cron: name=other repeat=1' '@every 1s echo other | tee -a ran' >>tab
	run -0 pp_cron --state state -o spool --until-done tab
	run -0 pp_cron --state state --store "$URL" --until-done tab
	same "$(words ran) $(cat "$spooled")" "once other once"
}

@test "pp_cron catches up from the old state" {
	printf '# pp_cron: name=nightly catch_up=yes\n0 3 * * * echo $PP_SCHEDULED_AT >>ran\n' >tab
	export FAKETIME_DONT_FAKE_MONOTONIC=1
	start faketime '2027-01-02 02:00' old pp_cron --state state tab 2>log
	eventually test -s state/nightly.last
	end_survivors
	start faketime '2027-01-02 09:00' pp_cron --state state --socket new.sock tab 2>log
	eventually has_lines 1 ran
	has "$(cat ran)" 2027-01-02T03:00
}

@test "both stores: what the old release is running, the new one leaves alone" {
	part d/a.sh "$HOLD"
	for store in '' "--store=$URL"; do
		rm -f ready go
		export PERIODIC_NAME=n
		start old pp_lock $store --slots 1 L sh -c "$HOLD"
		start old pp_every $store run day k sh -c "$HOLD"
		start env ${store:+PERIODIC_STORE=$URL} old periodic d
		ready 3
		quietly 75 pp_lock $store -q --slots 1 L true
		refuses 75 "already being run by pid" pp_every $store run day k true
		run -75 periodic $store d
		touch go
		wait
	done
}

@test "a killed old run's job keeps its ID" {
	echo a >ids
	start old pp_sched -a ids --resume j sh -c "$HOLD; touch ended"
	ready
	kill -9 "$pid"
	echo b >>ids
	start pp_sched -j2 -a ids --resume j sh -c 'if [ $0 = a ]; then test -e ended; else touch go; fi' 2>err
	exits 0
}

@test "old and new hosts share a batch" {
	seq 200 >ids
	for every in '' --every=year; do
		rm -f ran ready go
		job=(-j2 -a ids --store "$URL" --resume "b$every" ${every:+"$every"} sh -c "echo \$0 >>ran; [ \$0 -gt 4 ] || { $HOLD; }")
		start old pp_sched "${job[@]}"
		first=$pid
		start pp_sched "${job[@]}"
		ready 4
		touch go
		exits 0 "$first"
		exits 0
		sort -n ran | cmp - ids
	done
}

@test "old and new replicas run each scheduled time once, and never overlap" {
	cat >tab <<-'END'
		* * * * * * * echo $PP_SCHEDULED_AT >>fired
		# pp_cron: name=long
		* * * * * * * mkdir busy || touch overlap; sleep 1.2; rmdir busy
	END
	start old pp_cron --store "$URL" --socket old.sock tab 2>old.log
	start pp_cron --store "$URL" --socket new.sock tab 2>new.log
	eventually grep -q started old.log
	eventually grep -q started new.log
	: >fired
	eventually has_lines 4 fired
	same "$(sort fired | uniq -d)" ""
	[ ! -e overlap ]
}
