#!/usr/bin/env bats
load helpers

outcomes() { python3 -c 'import json; print(*sorted("{id}:{outcome}".format(**json.loads(x)) for x in open("report")))'; }
ids() { printf '%s\n' "$@" >ids; }

@test "odd IDs arrive unchanged, as one argument, however the job is given" {
	ids "it's" 'two words' '$HOME' -n '*' '$(touch x)' $'\xff' "back\\"
	show() { printf '%s\n' "$1"; }
	export -f show
	pp_sched -j1 printf '%s\n' <ids | cmp - ids
	pp_sched -k -a ids show | cmp - ids
	pp_sched -k -a ids -c 'printf "%s\n" "$PP_JOB_ID"' | cmp - ids
	DO_JOB_CB=show SCHED_MAX_JOBS=1 pp_sched <ids | cmp - ids
	same "$(echo a | pp_sched echo {}.in -o {}.out)" "a.in -o a.out"
}

@test "input forms" {
	same "$(printf '\xef\xbb\xbfa\r\n\r\n \nb c\r\nd' | pp_sched -j1 printf '<%s>')" "<a><b c><d>"
	same "$(printf 'a\nb\0c\0' | pp_sched -0 -j1 printf '<%s>')" $'<a\nb><c>'
	same "$(printf ' a b\tc\n' | pp_sched -w -j1 printf '<%s>')" "<a><b><c>"
	quietly 0 pp_sched false </dev/null
	refuses 1 "use -0" pp_sched echo < <(printf 'a\0b')
	refuses 1 "128000 bytes at most" pp_sched echo < <(tr '\0' x </dev/zero)
}

@test "jobs start as their IDs arrive, and do not eat the input" {
	for id in a b c; do
		echo $id
		eventually test -e $id
	done | pp_sched -j1 sh -c 'cat >/dev/null; touch "$0"'
	same "$(echo ?)" "a b c"
}

@test "-j bounds the jobs, and each has a slot of its own" {
	seq 12 | pp_sched -j3 sh -c 'mkdir slot$PP_JOB_SLOT && sleep 0.05 && rmdir slot$PP_JOB_SLOT && echo $PP_JOB_SLOT' >slots
	same "$(words <(sort -u slots))" "1 2 3"
}

@test "shell jobs share a bash and no variables" {
	same "$(seq 3 | pp_sched -j1 -c 'echo "${seen-}$$"; seen=x; cd /; exit 0' | uniq | wc -l)" 1
	refuses 1 "syntax error" pp_sched -c 'if then' <<<a
	refuses 123 "a (status 137), b (status 143)" pp_sched -j1 -w -c 'case $1 in a) kill -9 $BASHPID;; b) kill $$; sleep 300;; esac' <<<"a b c"
	no_survivors
}

@test "--params exports to the job and its callback, and sets the timeout" {
	printf 'a\tx=1 $(y)\nb\ttimeout=0.1\nc\toops\n' >ids
	script after 'echo "$1 $2 ${x-}" >>calls'
	run -123 pp_sched -j1 --params -a ids --on-done ./after --report report -c 'echo "${x-none}"; [ $1 = a ] || sleep 300'
	has "$output" $'1 $(y)\nnone\npp_sched: job c: \'oops\' is not name=value'
	same "$(words calls) $(outcomes)" 'a 0 1 $(y) b 124  a:ok b:expired c:failed'
}

@test "a -j beyond the descriptor limit loses no job" {
	for job in echo '-c echo'; do
		same "$(ulimit -n 48; seq 200 | pp_sched -j 200 $job | wc -l)" 200
	done
}

@test "a nested pp_sched starts clean" {
	script after 'echo $1 >>calls'
	SCHED_FIFO=fifo JOB_DONE_CB=./after SCHED_MAX_JOBS=1 quietly 0 pp_sched sh -c 'echo inner | pp_sched echo; env | grep -c -e SCHED_ -e _CB; ls -l /proc/self/fd | grep -vc pp-job' <<<outer
	same "$output $(cat calls)" "inner"$'\n0\n'"$(sh -c 'ls -l /proc/self/fd' 3>&- | wc -l) outer"
}

@test "lines from different jobs never mix" {
	seq 4 | pp_sched -j4 sh -c 'printf "$0"; printf "$0" >&2; sleep 0.2; echo "$0"; echo "$0" >&2' >out 2>&1
	same "$(words <(sort out))" "11 11 22 22 33 33 44 44"
	seq 3 | pp_sched -j3 --tag sh -c 'head -c 3000000 /dev/zero | tr "\0" $0; echo' | tr -s 123 | sort >out
	same "$(words out)" $'1\t1 2\t2 3\t3'
}

@test "--tag, --group, --keep-order and --raw" {
	job='echo $1-1; sleep 0.$1; echo $1-2'
	same "$(words <(pp_sched -wj2 --group -c "$job" <<<'3 1'))" "1-1 1-2 3-1 3-2"
	same "$(words <(pp_sched -wj2 -k -c "$job" <<<'3 1'))" "3-1 3-2 1-1 1-2"
	same "$(pp_sched -wk --tag printf 'x\n%s' <<<'a b')" $'a\tx\na\ta\nb\tx\nb\tb'
	pp_sched --raw -c 'readlink /proc/self/fd/1; echo e >&2' <<<a >out 2>err
	same "$(cat out err)" "$T/out"$'\ne'
	for slots in 1 2 4 8; do same "$(seq 16 | pp_sched -j$slots --raw -c 'echo out; echo err >&2' 2>&1 | sort | uniq -c | xargs)" "16 err 16 out"; done
}

@test "large binary output is byte-exact in order, and spills leave no file" {
	head -c 5000000 /dev/urandom >blob
	seq 6 | pp_sched -j6 -k sh -c '[ $0 != 1 ] || sleep 0.2; cat blob' | cmp - <(cat blob blob blob blob blob blob)
	same "$(ls tmp)" ""
}

@test "a timeout leaves nothing, and shows the output so far" {
	script job "printf partial; $SPRAWL"
	refuses 123 "a (timed out)" pp_sched --job-timeout 0.3 --grace 0.2 --report report ./job <<<a
	same "$output $(outcomes)" "partial a:expired"
	no_survivors
}

@test "a timeout finds a shell job's forks, and spares an earlier job's daemon" {
	ids daemon stuck
	run -123 pp_sched -a ids -j1 --job-timeout 0.3 --grace 0.2 -c '
		(set -m; (while :; do sleep 0.01; done) >/dev/null 2>&1 & echo $! >$1.pid); [ $1 = daemon ] || sleep 300' 3>&-
	is_gone "$(cat stuck.pid)"
	is_alive "$(cat daemon.pid)"
}

@test "what a killed shell job leaves behind gets --grace" {
	script stubborn "trap '' TERM; $HOLD"
	for victim in '$BASHPID' '$$'; do
		rm -f ready
		began=$(milliseconds)
		run -123 pp_sched --grace 0.1 -c "./stubborn & until [ -s ready ]; do sleep 0.02; done; kill -KILL $victim; wait" ::: a
		(($(milliseconds) - began < 4500))
		no_survivors
	done
}

@test "a daemon holds up nothing, and may go on talking" {
	quietly 0 pp_sched sh -c '(until [ -e go ]; do sleep 0.02; done; echo late; echo later; touch survived) &' <<<a
	touch go
	eventually test -e survived
	eventually no_survivors
}

@test "what a daemon prints after we exit goes to stdout's file, or to stderr's if stdout is a pipe" {
	script talker '(until [ -e go ]; do sleep 0.02; done; echo late) & echo now'
	pp_sched ./talker ::: a 2>piped.err 3>&- | cat >piped.out
	pp_sched ./talker ::: a >file.out 2>file.err 3>&-
	pp_sched --tag ./talker ::: a >/dev/null 2>null.err 3>&-
	touch go
	eventually no_survivors
	same "$(cat piped.out):$(cat piped.err)" now:late
	same "$(cat file.out):$(cat file.err)" $'now\nlate:'
	same "$(cat null.err)" ''
}

@test "a stalled reader and a slow callback delay no timeout" {
	mkfifo stalled
	exec 8<>stalled
	head -c 65536 /dev/zero >&8
	script slow "$HOLD"
	ids quick noisy
	start pp_sched -j2 -a ids --job-timeout 0.5 --on-done ./slow -c '[ $1 = quick ] || { echo $BASHPID >noisy; echo x; exec sleep 300; }' >stalled
	ready
	eventually test -s noisy
	eventually is_gone "$(cat noisy)"
}

@test "idle and total timeouts, and signals, end the batch and account for every ID" {
	ids a b c
	run -81 pp_sched -a ids -j1 --idle-timeout 0.2 --report report -c 'sleep 300'
	same "$output" $'pp_sched: stopped: no job started or finished for 200ms\npp_sched: 2 never started'
	same "$(outcomes)" "a:unfinished b:undispatched c:undispatched"
	SCHED_TIMEOUT_S=0.2 run -82 pp_sched -a ids -j1 --idle-timeout 0.2 -c 'sleep 300'
	same "$(grep -v 'never started$' <<<"$output")" "pp_sched: stopped: the batch timed out after 200ms"
	for signal in USR1:83 INT:130 TERM:84; do
		rm -f ready
		start pp_sched -a ids -j2 --report report sh -c "$HOLD"
		ready 2
		kill -s "${signal%:*}" "$pid"
		exits "${signal#*:}"
		same "$(outcomes)" "a:unfinished b:unfinished c:undispatched"
	done
	no_survivors
}

@test "256 failures are 123, and a missing command is 127 at once" {
	refuses 123 "256 of 256 jobs failed: " pp_sched false < <(seq 256)
	has "$stderr" "and 246 more"
	refuses 127 "nowhere: command not found" pp_sched nowhere < <(seq 256)
}

@test "--halt starts nothing after a failure" {
	ids a b c
	run -123 pp_sched -j1 -a ids --halt --report report false
	same "$(outcomes)" "a:failed b:undispatched c:undispatched"
	run -123 pp_sched --halt false < <(yes)
}

@test "--retries backs off, and reports the attempts" {
	quietly 0 pp_sched --retries 3 --retry-delay 0.1 --report report -c 'echo $EPOCHREALTIME >>tries; [ $(wc -l <tries) = 3 ]' <<<a
	same "$(json 'd["attempts"], d["status"], sorted(d)' <report)" "(3, 0, ['attempts', 'duration', 'id', 'outcome', 'start', 'status'])"
	awk 'NR > 1 && $1 - last < 0.1 * (NR - 1) { exit 1 } { last = $1 }' tries
}

@test "--resume skips successes in any order, and ignores a torn record" {
	run -123 pp_sched -0 --resume journal -c '[ "$1" != bad ]' < <(printf 'a\0bad\0x\ny\\n\0')
	printf ab >>journal
	same "$(printf 'x\ny\\n\0ab\0bad\0a\0ab\0' | pp_sched -0j1 --resume journal printf '<%s>')" "<ab><bad>"
	same "$(pp_sched -w --resume journal --dry-run echo <<<"a ab it's")" "echo 'it'\"'\"'s'"
	ids a
	refuses 1 "not a pp_sched journal" pp_sched --resume ids true <ids
	refuses 1 "would overwrite" pp_sched -a ids --report ids true
	same "$(cat ids)" a
}

@test "--resume admits one run, and waits for a job that outlived kill -9" {
	ids a b
	code='echo $1 >>ran; [ $1 = a ] || { mkdir busy || exit; '"$HOLD"'; rmdir busy; }'
	script job "$code"
	for how in ./job -c; do
		rm -f go ready ran journal
		words=("$how")
		[ $how = ./job ] || words+=("$code")
		start pp_sched -j1 -a ids --resume journal "${words[@]}"
		ready
		refuses 75 "in use by pid $pid" pp_sched -a ids --resume journal true
		kill -9 "$pid"
		exits 137
		start pp_sched -a ids --resume journal "${words[@]}" 2>err
		eventually grep -q "b is still running" err
		touch go
		exits 0
		same "$(words ran)" "a b b"
	done
}

@test "--every counts successes for one period, and the journal does not grow" {
	for day in 01 01 02; do at 2027-01-$day pp_sched --resume journal --every daily echo <<<a >>ran; done
	same "$(words ran) $(wc -l <journal)" "a a 2"
	refuses 1 "written with --every day" pp_sched --resume journal true <<<a
}

@test "the FIFO aborts, pauses and resizes, survives a bad line, and idles without CPU" {
	ids a b c 'd e' f
	start pp_sched -j1 -a ids --fifo fifo --report report sh -c "$HOLD" 2>err
	ready
	same "$(stat -c %a fifo)" 600
	printf 'pause\nnonsense\n\2abort a b\3\nabort d e\nabort unknown\n' >fifo
	eventually is_gone "$(cat ready)"
	eventually has_lines 2 err
	idles() {
		ticks=$(cut -d' ' -f14,15 "/proc/$pid/stat")
		sleep 0.3
		same "$(cut -d' ' -f14,15 "/proc/$pid/stat")" "$ticks"
	}
	eventually idles
	same "$(wc -l <ready)" 1
	printf 'jobs 2\nresume\n' >fifo
	ready 3
	touch go
	exits 0
	same "$(outcomes)" "a:aborted b:undispatched c:ok d e:undispatched f:ok"
	has "$(cat err)" "cannot obey 'nonsense'"
	[ ! -e fifo ]
}

@test "callbacks get their arguments, can stop the batch, and cannot hide a failure" {
	finish() { (IFS='|' && echo "$*"); }
	stop_at_b() { [ "$1" != b ] || return 7; }
	complain() { echo "said: $1"; }
	export -f finish stop_at_b complain
	ids a b c
	quietly 7 pp_sched -j1 -a ids --on-done stop_at_b --on-finish finish true
	same "$output" "7||a b|||c||"
	quietly 123 pp_sched -j1 -a ids --on-finish finish --on-error complain test a =
	same "$output" $'said: 2 of 3 jobs failed: b (status 1), c (status 1)\n123||a|b c||||'
	quietly 1 pp_sched -a ids --on-finish false true
}

@test "a long list reaches --on-finish as a file" {
	script finish 'wc -l <"${6#@}"'
	seq 50000 >ids
	run -123 --separate-stderr pp_sched -j1 -a ids --halt --on-finish ./finish false
	same "$output" 49999
}

@test "a closed stdout ends it quietly, and a full one loudly" {
	same "$(exits_with 141 pp_sched -a <(seq 1000) yes 2>errors | head -n 1 | wc -l)" 1
	same "$(cat errors)" ""
	no_survivors
	refuses 1 "No space left" sh -c 'echo a | pp_sched echo >/dev/full'
}

@test "on a terminal: says what it waits for, and shows a bar that garbles nothing" {
	script job "echo from \$1; $HOLD; echo end \$1"
	terminal
	keys 'pp_sched -j1 ./job; echo status=$?' Enter
	eventually shows "waiting for job IDs"
	keys a Enter b Enter C-d
	eventually shows "0/2 ["
	touch go
	eventually shows status=0
	same "$(words <(screen | grep -E 'from|end [ab]|job/s'))" "from a end a from b end b"
}

@test "Ctrl-Z stops the jobs and their clocks" {
	script job "$HOLD"
	terminal
	keys 'echo a | pp_sched --job-timeout 1.5 ./job' Enter
	ready
	keys C-z
	eventually is_stopped "$(cat ready)"
	keys 'sleep 1.6; touch go; fg; echo status=$?' Enter
	eventually shows status=0
}

@test "habits from other tools get a hint" {
	refuses 1 'write "$1"' pp_sched -c 'echo {}' <<<a
	refuses 127 "for shell code" pp_sched 'echo {} | cat' <<<a
}

@test "--ok-status counts as success, and each attempt knows its number" {
	quietly 0 pp_sched --ok-status 1,24 --retries 2 --retry-delay 0.01 --resume j --report report \
		-c 'echo $PP_ATTEMPT; exit $((PP_ATTEMPT + 22))' ::: a
	same "$output $(json 'd["outcome"], d["status"]' <report) $(pp_sched --resume j --done)" $'1\n2 (\'ok\', 24) a'
}

@test "under -k and --group, stdout is the last attempt's" {
	for mode in -k --group; do
		rm -f once
		run -0 --separate-stderr pp_sched $mode --retries 1 --retry-delay 0.01 \
			-c 'echo 1; [ -e once ] || { touch once; exit 1; }; echo 2' <<<a
		same "$output" $'1\n2'
	done
}

@test "under --halt, a job whose retry is called off still reaches --on-done" {
	run -123 --separate-stderr pp_sched -j2 --halt --retries 1 --retry-delay 0.5 --on-done echo \
		-c '[ $1 = a ] || sleep 0.2; false' ::: a b
	same "$(sort <<<"$output")" $'a 1\nb 1'
}

@test "jobs that wait for a retry leave the slots to new IDs" {
	start pp_sched --retries 1 --retry-delay 1h -c 'echo $1 >>ran; false' ::: {1..1100}
	PATIENCE=60 eventually has_lines 1100 ran
}

@test "the IDs before a bad byte run" {
	refuses 1 "NUL byte" pp_sched -k --report report echo < <(printf '1\n2\nx\0y\n')
	same "$output $(outcomes)" $'1\n2 1:ok 2:ok'
}

@test "--done lists a journal, --forget edits it, and another command is pointed out" {
	quietly 0 pp_sched -j1 --resume j true ::: a $'b\nc' d
	refuses 0 "1 of 2 IDs were not recorded, such as 'unknown'" pp_sched --resume j --forget <<<$'a\nunknown'
	refuses 0 "typo records no ID" pp_sched --resume typo --forget <<<a
	same "$(echo typo*)" 'typo*'
	same "$(pp_sched -0 --resume j --done | tr '\0' ,)" $'b\nc,d,'
	quietly 0 pp_sched --resume j true ::: d
	refuses 0 "written by another command" pp_sched --resume j echo ::: a d
	same "$output" a
	rm j
	quietly 0 pp_sched -j1 --resume j env true ::: a a
	refuses 1 "--done needs --resume" pp_sched --done
}

@test "under --resume, one ID with two sets of parameters is a clash" {
	run -123 --separate-stderr pp_sched -j1 --params --resume j -c 'echo $n' <<<$'i\tn=1\ni\tn=2\ni\tn=1'
	same "$output" 1
	has "$stderr" "job i came before with other parameters"
}

@test "a failing ID that comes many times runs once at a time, in order" {
	run -123 --separate-stderr pp_sched -k -j4 --resume j -c 'mkdir $1 && rmdir $1 && echo $1; false' ::: a a a b a
	same "$output" $'a\na\na\nb\na'
}

@test "PERIODIC_STORE is used only with --resume, and reaches no job or callback" {
	export PERIODIC_STORE="postgresql:///none?host=$T/nowhere"
	script show 'echo "${PERIODIC_STORE-unset}"'
	quietly 0 pp_sched --on-done ./show ./show ::: a
	same "$output" $'unset\nunset'
	refuses 1 "cannot re" pp_sched --resume j true ::: a
	quietly 0 pp_sched --store '' --resume j true ::: a
	[ -f j ]
}

@test "--every takes an interval or a schedule, and refuses an unknown zone" {
	for hour in 01 05 07; do at "2027-01-04 $hour:00" pp_sched --resume j --every 6h echo ::: a >>ran; done
	for day in 08 09 11; do at "2027-01-$day 12:00" pp_sched --resume k --every '0 3 * * mon-fri' echo ::: b >>ran; done
	same "$(words ran)" "a a b b"
	TZ=Europe/Berlim refuses 1 "Europe/Berlim" pp_sched --resume j --every day true ::: a
}

@test "a slow reader is not idleness, and the total timeout is wall time" {
	pp_sched -j1 --idle-timeout 1 -c 'seq 500000' ::: a b | { sleep 1.5 && wc -l >lines; }
	same "${PIPESTATUS[0]} $(cat lines)" "0 1000000"
	{ pp_sched --timeout 0.3 yes ::: a 2>err || echo $? >status; } | { eventually grep -q "timed out" err && cat >/dev/null; }
	same "$(cat status)" 82
}

@test "grouped and tagged output takes little memory" {
	peak() { { python3 -c 'import os, sys; print(os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)[2].ru_maxrss < 40000, file=sys.stderr)' "$@" >/dev/null; } 2>&1; }
	same "$(peak pp_sched --group -c 'for ((i = 0; i < 100000; i++)); do echo o; echo e >&2; done' ::: a | tail -n 1)" True
	same "$(peak pp_sched --tag -c 'yes "" | head -n 20000' ::: "$(printf %010000d 0)")" True
}

@test "when the journal cannot be written, nothing more starts, and running jobs finish" {
	long=$(printf %02000d 0)
	start prlimit --fsize=1000 pp_sched -j2 --resume j \
		sh -c 'case $0 in slow) '"$HOLD"'; touch ended ;; late) touch late ;; esac' ::: slow "$long" late 2> >(cat >err)
	ready
	eventually grep -qs "cannot write j: File too large" err
	touch go
	exits 1
	same "$(echo ended* late*)" "ended late*"
}
