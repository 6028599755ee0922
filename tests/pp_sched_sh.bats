#!/usr/bin/env bats
# Each test runs its script under bash and under BusyBox ash, with set -eu.
load helpers

SHELLS=(bash "busybox ash")

write_script() {
	cat >main <<-EOF
		set -eu
		. ${LIBRARY:-pp_sched.sh}
		job() { :; }
		note() { echo "\$*"; }
		lists() { local IFS='|'; echo "\$*" | sed -E 's/^([0-9]+\|)[0-9][0-9 ]*/\1PIDS/'; return "\$1"; }
		hold() { read -r me _ </proc/self/stat; echo "\$me" >>ready; until [ -e go ]; do sleep 0.02; done; }
		DO_JOB_CB=job SCHED_MAX_JOBS=1
		go() { schedule_jobs "\$@" & echo \$! >scheduler; wait \$! && echo status=0 || echo "status=\$?"; }
		$1
	EOF
}

# prints SCRIPT LINE...: all that it prints, on stdout and stderr.
prints() {
	write_script "$1"
	for shell in "${SHELLS[@]}"; do
		echo "under $shell:"
		$shell main >out 2>&1 3>&-
		same "$(cat out)" "$(printf '%s\n' "${@:2}")"
		same "$(ls tmp)" ""
	done
}

@test "a job sees PP_ATTEMPT, and not an outer job's" {
	PP_ATTEMPT=3 prints 'job() { printenv PP_ATTEMPT; }; go a' 1 status=0
}

@test "jobs are functions that see the script's variables and the extra arguments" {
	prints 'secret=s; job() { echo "$1 $# $2 $secret"; [ $1 != b ] || exit 3; [ $1 != c ] || return 4; }
		JOB_DONE_CB=note SCHED_FINALIZE_CB=lists; go "a	b
		c" "x *"; go ""' \
		'a 2 x * s' 'a 0' 'b 2 x * s' 'b 3' 'c 2 x * s' 'c 4' '0||a|b c||||' status=0 '0|||||||' status=0
}

@test "jobs run in parallel, up to the limit" {
	prints 'rm -f up.*; job() { : >up.$1; until [ -e up.a ] && [ -e up.b ]; do sleep 0.01; done; }
		tick() { n=$((n + 1)); [ $n -le 2 ] || echo too many; }; ended() { n=$((n - 1)); }; n=0
		SCHED_MAX_JOBS=02 SCHED_DISPATCH_TICK_CB=tick JOB_DONE_CB=ended; go "a b c d e"' status=0
}

@test "anything invalid is status 1, with one message and no job" {
	prints 'job() { echo ran; }; said() { echo said; job_set_params 2>/dev/null; }; SCHED_FAIL_MSG_CB=said SCHED_FINALIZE_CB=note
		try() { [ "$(eval "$1"; go "${ids-a}" | tr "\n" " ")" = "said status=1 " ] || echo "accepted $1"; }
		for bad in "ids=\"a a\"" "ids=\*" "ids=a-b" "ids=\"a \\\$(touch x)\"" "ids=$(printf %02021d 0)" DO_JOB_CB= DO_JOB_CB=nowhere \
			"JOB_DONE_CB=\"echo x\"" SCHED_MAX_JOBS= SCHED_MAX_JOBS=0 SCHED_TIMEOUT_S=1.5 SCHED_IDLE_TIMEOUT_S=-1 SCHED_JOB_TIMEOUT_S=x \
			SCHED_ID=a.b SCHED_FIFO=main SCHED_FIFO=absent; do try "$bad"; done
		SCHED_FAIL_MSG_CB=nowhere; go a' \
		"pp_sched: SCHED_FAIL_MSG_CB must name one function or command, not 'nowhere'" status=1
	[ -f main ] && [ ! -e x ]
}

@test "callbacks share variables, and see the caller's umask and glob setting, and the default IFS" {
	prints 'IFS=:; umask 027; set -f; seen=; look() { case $- in *f*) seen="$seen[${#IFS}$(umask)]" ;; esac; }
		last() { look; echo "$seen"; return 9; }
		SCHED_DISPATCH_TICK_CB=look JOB_DONE_CB=look SCHED_FINALIZE_CB=last; go a' '[30027][30027][30027]' status=9
}

@test "a failing or exiting done callback stops the batch, and finalize runs" {
	prints 'SCHED_FINALIZE_CB=lists; fails() { return 5; }; quits() { exit 6; }
		JOB_DONE_CB=fails; go "a b"; JOB_DONE_CB=quits; go "a b"' '5||a|||b||' status=5 '6||a|||b||' status=6
}

@test "a job killed by a signal fails at once; a job may use fd 3, exec and EXIT traps" {
	for inner in '' 1; do
		prints "SCHED_INNER_SUBSHELL=$inner"'
			job() { case $1 in
				a) exec 2>/dev/null; read -r me _ </proc/self/stat; kill -9 $me ;;
				b) exec 3>/dev/null; trap "exit 2" EXIT ;;
				c) exec sh -c "ls -l /proc/self/fd | grep -c /pp_sched\\\\." ;; esac; }
			JOB_DONE_CB=note; go "a b c" 2>/dev/null' 'a 137' 'b 2' 0 'c 1' status=0
	done
}

@test "idle and total timeouts; the total wins a tie; what still runs after the finalize callback is ended" {
	prints 'job() { hold; }; SCHED_FINALIZE_CB=lists SCHED_FAIL_MSG_CB=: SCHED_IDLE_TIMEOUT_S=1
		go "a b" >idle & SCHED_TIMEOUT_S=1; go "a b"; wait; cat idle' '82|PIDS|||a|b||' status=82 '81|PIDS|||a|b||' status=81
	no_survivors
}

@test "expiry frees the slot, and a late finish is ignored" {
	prints 'rm -f go ready; job() { if [ $1 = a ]; then hold; else : >go; sleep 0.2; fi; }
		ended() { echo $1 $2; [ $1 = b ] || [ $3 = "$(cat ready)" ]; }
		job_set_timeout a 01; SCHED_JOB_TIMEOUT_S=60 JOB_DONE_CB=ended SCHED_FINALIZE_CB=lists; go "a b"' \
		'a 124' 'b 0' '0||b||||a|' status=0
}

@test "JOB_TERM_CB gets init, setup, term and cleanup" {
	prints 'job() { exec sleep 300; }; SCHED_JOB_TIMEOUT_S=1 SCHED_FINALIZE_CB=lists JOB_TERM_CB=term
		term() { echo $1 $#; case $1 in setup) echo $3 >pid ;; term) [ $3 = "$(cat pid)" ] && kill $3 && eval "$2=\$3" ;; esac; }
		go a' 'init 1' 'setup 3' 'term 3' 'cleanup 2' '0||||||a|' status=0
	no_survivors
}

@test "the built-in killer ends forks and orphans; auto also what finished jobs left" {
	prints 'job() { ( (trap "" TERM; while :; do sleep 0.05; done) & ); setsid sleep 300 & [ $1 = quick ] || wait; }
		SCHED_JOB_TIMEOUT_S=1 SCHED_FINALIZE_CB=lists
		sched_use_job_term ppid; go slow & sched_use_job_term auto; go quick >quick; wait; cat quick
		sched_use_job_term -q bogus || echo "refused $JOB_TERM_CB."' \
		'0||||||slow|' status=0 '0||quick|||||' status=0 'refused .'
	no_survivors
}

@test "USR1 and TERM stop it promptly" {
	write_script 'job() { hold; }; sched_use_job_term children; SCHED_FINALIZE_CB=lists; go "a b"'
	for shell in "${SHELLS[@]}"; do
		for signal in USR1:83 TERM:84; do
			rm -f ready
			start $shell main >out 2>&1
			ready
			kill -s "${signal%:*}" "$(cat scheduler)"
			exits 0
			same "$(words out)" "${signal#*:}||||a|b|| status=${signal#*:}"
			no_survivors
		done
	done
}

@test "if either side dies the other ends, and nothing is left" {
	write_script 'job() { hold; }; sched_use_job_term auto; go a'
	for shell in "${SHELLS[@]}"; do
		rm -f ready
		start $shell main >out 2>&1
		ready
		kill -9 "$(cat scheduler)"
		eventually no_survivors
		rm ready
		start $shell main >out 2>&1
		ready
		for each in $(survivors); do
			if grep -qs -e --serve-shell "/proc/$each/cmdline"; then kill -9 "$each"; fi
		done
		exits 0
		has "$(words out)" "pp_sched has died, so the jobs' outcomes are lost status=1"
		same "$(ls tmp)" ""
		end_survivors
	done
}

@test "parameters hold any text, and are never evaluated" {
	prints 'evil="\$(touch x) \`touch x\` ; * \" '"'"' \\
		a=b"; job_set_params a_b c=1 v=old v="$evil" 9=nine; job_set_params a b_c=2
		job() { job_get_params $1 got=v c none; [ "$got" = "$evil" ] && echo "$c[$none]"; job_get_params -export $1 n=9; sh -c "echo \$n"; }
		go a_b; job_get_params a sch_all; echo $b_c
		(SCHED_ID=other; job_get_params a b_c; echo "[$b_c]"); jobs_init "a  a_b" z; job_get_params a b_c; echo "[$b_c]"' \
		'1[]' nine status=0 2 '[]' '[]'
	[ ! -e x ]
}

@test "the helpers refuse bad input" {
	prints 'SCHED_FAIL_MSG_CB=said; said() { echo said; }; no() { [ "$("$@" || echo $?)" = "said
1" ] || echo "accepted $*"; }
		no job_set_params a; no job_set_params "a;touch x" b=1; no job_set_params a b; no job_set_params a "\$(touch x)=1"; no job_set_params a =1
		no job_get_params a; no job_get_params a 9; no job_get_params a "v=b;touch x"
		for name in IFS DO_JOB_CB sch_x _sch_x SCH_X SCHED_X "a[0]"; do no job_get_params a "$name=v"; done
		no job_set_timeout a 00; no job_set_timeout a 99999999999999999999; no job_set_timeout a "1;touch x"; no job_set_timeout a; no jobs_init "a *"; no jobs_abort a
		job() { no jobs_abort a; }; go a' status=0
	[ ! -e x ]
}

@test "SCHED_AUTO_PARAMS exports to the job, and to the done callback for that call only" {
	prints 'v=outer; job_set_params a v="in a"; job() { sh -c "echo \${v-unexported}"; }; last() { echo $v; }
		SCHED_AUTO_PARAMS=1 JOB_DONE_CB=job SCHED_FINALIZE_CB=last; go "a b"' \
		'in a' 'in a' unexported unexported outer status=0
}

@test "jobs_abort takes effect before the next start" {
	prints 'job() { [ $1 != slow ] || hold; }; ended() { [ $1 != a ] || jobs_abort slow b a unknown; }
		sched_use_job_term ppid; SCHED_MAX_JOBS=2 JOB_DONE_CB=ended SCHED_FINALIZE_CB=lists; go "slow a b c"' \
		'pp_sched: cannot abort unknown: no such job' '0||a c|||b||slow' status=0
}

@test "SCHED_FIFO takes abort records, and is removed" {
	prints 'mkfifo fifo; job() { printf "\002abort a b\003\n" >fifo; hold; }; sched_use_job_term auto
		SCHED_FIFO=fifo SCHED_FINALIZE_CB=lists; go "a b"; [ ! -e fifo ]' '0|||||b||a' status=0
}

@test "instances nest" {
	prints 'inner() { echo $2$1; }; job() { (DO_JOB_CB=inner JOB_DONE_CB= schedule_jobs "1 2" $1); }
		sched_use_job_term auto; JOB_DONE_CB=note; go "a b"' a1 a2 'a 0' b1 b2 'b 0' status=0
}

@test "the mini variant exports parameters, passes just the pid, and kills on request" {
	LIBRARY=pp_sched_mini.sh prints 'rm -f ready; job_set_params a v=1; job() { sh -c "echo \$v"; hold; }
		term() { [ "$*" = "$(cat ready)" ] && echo pid; }
		JOB_TERM_CB=term SCHED_AUTO_JOB_TERM=1 SCHED_JOB_TIMEOUT_S=1; go a' 1 pid 'pp_sched: 1 of 1 jobs failed: a (timed out)' status=123
	no_survivors
}

@test "the downloader example works against a local server" {
	mkdir site
	seq 1000 | tee site/one >site/two
	start python3 -u -m http.server -b 127.0.0.1 -d site 0 >server 2>&1
	eventually grep -q port server
	url=http://127.0.0.1:$(sed -n 's/.*port \([0-9]*\).*/\1/p' server)
	for shell in "${SHELLS[@]}"; do
		rm -rf got
		no_proxy=127.0.0.1 run -1 $shell "$PROJECT/docs/download.sh" got "$url"/{one,absent,two}
		has "$output" "could not fetch $url/absent (status 22)"
		diff -r site got
	done
}

@test "jobs that finished during a slow callback keep their outcomes when the batch stops" {
	prints 'job() { [ $1 = a ] || sleep 0.1; [ $1 != c ]; }; slow() { sleep 0.6; return 5; }
		SCHED_MAX_JOBS=3 JOB_DONE_CB=slow SCHED_FINALIZE_CB=lists; go "b c a"' '5||b a|c||||' status=5
}

@test "a failure that no callback hears of is status 123, with a message" {
	prints 'job() { [ $1 = a ]; }; go "a b"; JOB_DONE_CB=:; go "a b"' \
		'pp_sched: 1 of 2 jobs failed: b (status 1)' status=123 status=0
}

@test "without JOB_TERM_CB an expired job lasts through the finalize callback, and a finished job's daemon lives on" {
	prints 'rm -f ready; job() { if [ $1 = a ]; then hold; else sleep 300 & echo $! >>daemons; fi; }
		last() { kill -0 $2 && echo running; exit 3; }; alive() { grep -qs "^State:.[^Z]" /proc/$1/status && echo alive || echo gone; }
		SCHED_MAX_JOBS=2 SCHED_JOB_TIMEOUT_S=1 SCHED_FINALIZE_CB=last; go "a b"; alive $(cat ready); alive $(tail -n 1 daemons)' \
		running status=3 gone alive
}

@test "jobs see the default IFS" {
	prints 'IFS=:; job() { echo "$*"; }; go a b' 'a b' status=0
}

@test "a SCHED_ID that a callback spoils is refused before the next start" {
	prints 'tick() { SCHED_ID="\$(touch x)"; }; said() { echo said; }; job() { hold; }
		SCHED_MAX_JOBS=2 SCHED_FAIL_MSG_CB=said SCHED_DISPATCH_TICK_CB=tick SCHED_FINALIZE_CB=lists; go "a b"' \
		said '1|PIDS|||a|b||' status=1
	[ ! -e x ]
}

@test "a bare wait in a callback waits for its own children, and leaves the jobs alone" {
	prints 'rm -f go; job() { [ $1 = a ] || hold; }; ended() { (sleep 0.1; echo own $1) & wait; echo $1 $2; : >go; }
		SCHED_MAX_JOBS=2 JOB_DONE_CB=ended SCHED_FINALIZE_CB=lists; go "a b"' 'own a' 'a 0' 'own b' 'b 0' '0||a b|||||' status=0
}
