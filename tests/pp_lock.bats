#!/usr/bin/env bats
load helpers

@test "passes on the command's status" {
	quietly 3 pp_lock L sh -c 'exit 3'
	quietly 143 pp_lock L sh -c 'kill $$'
	refuses 127 "cannot run nowhere: command not found" pp_lock L nowhere
	touch plain
	refuses 126 "Permission denied" pp_lock L ./plain
}

@test "passes on stdin and the command's own flags, with or without options" {
	same "$(echo in | pp_lock L cat -n)" "$(echo in | cat -n)"
	for options in "" -n "-n --" "-w 1"; do
		same "$(pp_lock $options L printf '%s,' --help -w '' -- $'\xff' {1..300})" "$(printf '%s,' --help -w '' -- $'\xff' {1..300})"
	done
	same "$(pp_lock L -- echo a)$(pp_lock L -c 'echo b')" ab
}

@test "the command gets the caller's environment and signals" {
	same "$(env -i A=$'\xff\n' "$(command -v pp_lock)" L env)" "$(env -i A=$'\xff\n' env)"
	mask=$(env --default-signal --ignore-signal=HUP pp_lock L sed -n 's/^SigIgn:.//p' /proc/self/status)
	same $((0x$mask & 0x7fffffff)) 1
	same "$(pp_lock L sed -n 's/^SigBlk:.//p' /proc/self/status)" 0000000000000000
	quietly 0 pp_lock L sh -c 'while :; do echo x; done | head -n 1'
	quietly 3 env --ignore-signal=CHLD pp_lock L sh -c 'exit 3'
}

@test "a script without #! runs under sh, and one with CRLF is explained" {
	echo 'echo "$1"' >bare
	printf '#!/bin/sh\r\ntrue\r\n' >dos
	chmod +x bare dos
	same "$(pp_lock L ./bare hi)" hi
	refuses 126 CRLF pp_lock L ./dos
}

@test "a held lock is 75, and the message names the holder" {
	start pp_lock L sh -c "$HOLD"
	ready
	refuses 75 "L is held by pid $pid (" pp_lock L touch ran
	quietly 9 pp_lock -q -E 9 L touch ran
	quietly 75 pp_lock --status L
	has "$output" "pid $pid"
	same "$(exits_with 75 pp_lock --status --json L | json 'd["holders"][0]["pid"]')" "$pid"
	[ ! -e ran ]
	touch go
	exits 0
	quietly 0 pp_lock --status L
	quietly 0 pp_lock --status absent
	[ ! -e absent ]
}

@test "excludes flock(1), and is excluded by it" {
	quietly 1 pp_lock L flock -n L true
	quietly 75 flock L pp_lock -q L true
	quietly 75 flock L pp_lock -q --slots 2 L true
	quietly 1 pp_lock --slots 2 L flock -n L true
}

@test "shared holders admit each other and no one else" {
	quietly 0 pp_lock -s L pp_lock -s L true
	quietly 75 pp_lock -s L pp_lock -q L true
	quietly 75 pp_lock L pp_lock -qs L true
}

@test "--slots admits N holders" {
	quietly 0 pp_lock --slots 2 L pp_lock --slots 2 L true
	quietly 75 pp_lock --slots 2 L pp_lock --slots 2 L pp_lock -q --slots 2 L true
}

@test "--wait gets the lock when it is freed, or gives up" {
	for mode in -q --slots=1; do
		rm -f go ready
		start pp_lock "$mode" L sh -c "$HOLD"
		ready
		began=$(milliseconds)
		refuses 75 "is held" pp_lock -w 200ms "${mode/-q/-s}" L true
		(($(milliseconds) - began >= 200))
		start pp_lock -w 1m "$mode" L true
		touch go
		exits 0
	done
}

@test "a waiter locks the file that is at the path now" {
	start pp_lock L sh -c "$HOLD"
	ready
	start pp_lock -w 30 L flock -n L true
	eventually grep -q -- "-> FLOCK.* $pid " /proc/locks
	rm L
	touch go
	exits 1
}

@test "a daemon left behind keeps no lock" {
	quietly 0 pp_lock L sh -c 'sleep 60 >&- 2>&- & echo $!'
	is_alive "$output"
	quietly 0 pp_lock L true
}

@test "the lock outlives kill -9 while the command runs" {
	start pp_lock L sh -c "$HOLD"
	ready
	kill -9 "$pid"
	exits 137
	refuses 75 "pid $(cat ready) " pp_lock L true
	has "$stderr" "left by a process that died"
	touch go
	eventually pp_lock L true
}

@test "TERM is forwarded, and the lock lasts through the clean-up" {
	script job "trap 'touch cleaning; until [ -e finish ]; do sleep 0.02; done; exit 7' TERM; $HOLD"
	start pp_lock L ./job
	ready
	kill "$pid"
	eventually test -e cleaning
	quietly 75 pp_lock -q L true
	touch finish
	exits 7
}

@test "any file can be the lock, and is left as it was" {
	echo 1 >text
	echo 1 >frozen
	chmod 444 frozen
	mkdir folder
	for lock in text frozen folder; do quietly 75 as_user pp_lock "$lock" pp_lock -q "$lock" true; done
	same "$(cat text frozen)" $'1\n1'
	script self '[ "$1" ] || exec pp_lock "$0" "$0" locked; echo "$1"'
	same "$(./self)" locked
}

@test "a file that cannot be opened is 1, never busy" {
	refuses 1 "cannot open no/L: No such file" pp_lock no/L true
	touch secret
	chmod 0 secret
	refuses 1 "Permission denied" as_user pp_lock secret true
	refuses 1 "Permission denied" as_user pp_lock --status secret
}

@test "--max-time ends all that the command started" {
	refuses 124 "still running after 300ms" pp_lock --max-time 300ms L bash -c "(env -i setsid sleep 300 & echo \$! >bare); $SPRAWL"
	no_survivors
	is_gone "$(cat bare)"
	quietly 4 pp_lock --max-time 1m L sh -c 'exit 4'
}

@test "bad usage names the cause" {
	refuses 1 "use --wait" pp_lock --timeout 5 L true
	refuses 1 "unknown option --bogus" pp_lock --bogus L true
	refuses 1 "--wait must be a duration" pp_lock -w soon L true
	refuses 1 "--slots must be a whole number" pp_lock --slots 0 L true
	refuses 1 "options go before" pp_lock L -w 5 true
	refuses 1 "missing" pp_lock L
}

@test "one Ctrl-C stops a shell loop, and reaches the command once" {
	script loop "for i in 1 2; do pp_lock L ./job; done; touch finished"
	script job "trap 'echo int >>ints; sleep 0.2; trap - INT; kill -INT \$\$' INT; touch reading; read -r line; echo \$line >typed; $HOLD"
	terminal
	keys ./loop Enter
	eventually test -e reading
	keys hello Enter
	ready
	keys C-c
	eventually test -e ints
	keys 'echo status=$?' Enter
	eventually shows status=130
	same "$(cat typed) $(words ints) $(wc -l <ready)" "hello int 1"
}

@test "takes flock(1)'s flags, or names ours" {
	quietly 0 pp_lock -xn L true
	quietly 75 pp_lock -x -w forever L pp_lock -qxn L true
	refuses 0 "getting the lock took" pp_lock --verbose L true
	same "$(pp_lock -o L sh -c 'ls -l /proc/$$/fd' | grep -c "$T/L" || true)" 0
	same "$(pp_lock L --command 'echo a')" a
	refuses 1 "use -n" pp_lock --nb L true
	refuses 1 "leave this out" pp_lock -F L true
	refuses 1 "did you mean --wait?" pp_lock --wai 5 L true
	refuses 1 "exactly one argument" pp_lock L -c echo a
}

@test "-c runs the code with SHELL" {
	SHELL=/bin/bash quietly 0 pp_lock L -c 'flock -n L true &>/dev/null; [ $? = 1 ] && echo "$0"'
	same "$output" /bin/bash
}

@test "the descriptor form locks the caller's file, waits by default, and unlocks" {
	exec 9>L
	quietly 0 pp_lock -n 9
	quietly 1 flock -n L true
	refuses 75 "$T/L is held by" bash -c 'pp_lock -n 8 8>L'
	start bash -c 'exec 9>&- 8>L; pp_lock 8; touch got'
	eventually grep -q -- "-> FLOCK.*:$(stat -c %i L) " /proc/locks
	[ ! -e got ]
	quietly 0 pp_lock -u 9
	exits 0
	[ -e got ]
	refuses 1 "cannot lock the descriptor 77" pp_lock 77
	PERIODIC_STORE=postgresql://127.0.0.1:1/ refuses 1 "cannot be kept in a store" pp_lock 9
}

@test "the man page's script guards itself under sh, and after it is edited" {
	sed -n '/^\$ cat sync.sh/,/^\$ /p' "$PROJECT/man/pp_lock.1" | sed '1d; $d; s/\\e/\\/g' >sync.sh
	echo "$HOLD" >>sync.sh
	start sh sync.sh >out
	ready
	sed -i 's/syncing/edited/' sync.sh
	refuses 75 "is held by" sh sync.sh
	touch go
	exits 0
	same "$(sh sync.sh)" edited
}

@test "a signal that is no stop is only passed on" {
	script job "trap 'touch got' USR1; $HOLD"
	start pp_lock L ./job
	ready
	kill -USR1 "$pid"
	eventually test -e got
	touch go
	exits 0
}

@test "flock(1)'s -e is an exclusive lock" {
	quietly 75 pp_lock -en L pp_lock -sq L true
}
