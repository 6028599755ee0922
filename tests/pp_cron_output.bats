#!/usr/bin/env bats
# The daemon's output under strain, and runs that meet a stop, a kill or an edit.
load helpers
load pp_cron

# slowly BYTES-PER-SECOND: copies its input.
slowly() {
	python3 -c 'import os, sys, time
while data := os.read(0, int(sys.argv[1]) // 20):
    os.write(1, data)
    time.sleep(0.05)' "$1"
}

@test "a reader that makes progress loses nothing, at exit either" {
	table '' '@reboot seq 12000'
	pp_cron --until-done tab 2>&1 | slowly 150000 >log
	same "$(grep -c '\[j\] [0-9]*$' log)" 12000
}

@test "what a stalled reader loses at a stop is counted" {
	table '' "@reboot seq 20000; $HOLD"
	mkfifo stalled
	exec 8<>stalled
	start pp_cron tab 2>stalled
	ready
	stop_daemon
	exec 9<stalled 8>&-
	cat <&9 >log
	lost=$(sed -n 's/.*dropped \([0-9]*\) lines.*/\1/p' log)
	same $((lost + $(grep -vc dropped log))) 20003
}

@test "a log_file that no one drains harms no other job, and its lines go to the log" {
	mkfifo stuck
	exec 8<>stuck
	printf '%s\n' '# pp_cron: name=noisy log_file=stuck repeat=1' '@every 1s seq 100000; echo x >>ran' \
		'# pp_cron: name=quiet log_file=quiet.log' '@every 1s echo tick' >tab
	daemon --state state tab
	logged 'noisy: cannot write .*stuck: it is not being read'
	logged '\[noisy\] 100000'
	(($(grep -c tick quiet.log) >= 2))
	kill -9 "$pid"
	daemon --state state tab
	eventually same "$(field next_run)" None
	same "$(cat ran)" x
}

@test "a spool file that a full disk cut short is no success" {
	need_namespaces -rm
	table '' '@reboot seq 100000'
	mkdir spool
	run -0 unshare -rm sh -c 'mount -t tmpfs -o size=64k none spool; pp_cron --until-done -o spool tab; echo status=$?; ls spool/j'
	has "$output" "No space left"
	has "$output" status=1
	has "$output" Z.failed
	lacks "$output" succeeded
}

@test "a long line is cut between characters" {
	once '' "python3 -c 'print(\"x\" + \"\\u20ac\" * 200000)'" --json
	same "$(grep '"output"' <<<"$stderr" | python3 -c 'import json, sys
print("".join(json.loads(x)["message"] for x in sys.stdin) == "x" + "\u20ac" * 200000)')" True
}

@test "another user's job can reopen its output, and its log_file is written with its rights" {
	((EUID == 0)) || skip "needs root"
	app=$(mktemp -d /tmp/pp-app.XXXXXX)
	chown nobody "$app"
	install -m 600 /dev/null "$app/roots"
	echo '@reboot nobody echo hello >/dev/stderr' >tab
	for file in log roots; do printf '# pp_cron: log_file=%s\n@reboot nobody echo to %s\n' "$app/$file" $file; done >>tab
	run -0 pp_cron --system --until-done tab
	seen="$(stat -c %U "$app/log") $(grep -v === "$app/log") $(wc -c <"$app/roots")"
	rm -r "$app"
	same "$seen" "nobody to log 0"
	has "$output" "] hello"
	has "$output" "roots: Permission denied"
	has "$output" "] to roots"
}

@test "editing the schedule of a job without a name does not let it overlap" {
	echo "@every 1s $HOLD" >tab
	daemon tab
	ready
	echo "$EACH_SECOND $HOLD" >tab
	kill -HUP "$pid"
	eventually sh -c 'sed -n "/reloaded/,\$p" log | grep -q skipped'
	same "$(wc -l <ready)" 1
	touch go
	ready 2
}

@test "a job that is out of its file for a moment keeps its count and its timing" {
	printf '%s\n' '# pp_cron: name=slow' '@every 1h true' '# pp_cron: name=once repeat=1' '@every 1s echo x >>ran' >full
	cp full tab
	daemon tab
	before=$(field next_run)
	eventually test -e ran
	echo '@daily true' >tab
	kill -HUP "$pid"
	logged 'reloaded with 1 job'
	cp full tab
	kill -HUP "$pid"
	logged 'reloaded with 2 jobs'
	same "$(pp_cron --status --json | json '[job["next_run"] for job in d["jobs"]]')" "['$before', None]"
}

@test "on_stop=finish lets a job run on at a stop, for the grace time" {
	table on_stop=finish "@reboot trap 'echo term >>got' TERM; $HOLD; echo end >>got"
	daemon --state state tab
	ready
	kill "$pid"
	logged stopping
	touch go
	exits 0
	same "$(cat got) $(outcomes --state state)" "end ok"
	rm go got
	table '' "@reboot trap 'echo term >>got; exit 0' TERM; $HOLD"
	daemon --state state --on-stop finish --grace 0.5 tab
	ready 2
	began=$(milliseconds)
	stop_daemon
	(($(milliseconds) - began >= 500))
	same "$(cat got) $(outcomes --state state)" "term ok unfinished"
}

@test "run_at_start runs a job at the start, and then on its schedule" {
	table run_at_start=yes '@yearly echo x >>ran'
	daemon tab
	eventually test -e ran
	has "$(field next_run)" -01-01T00:00:00
	kill -HUP "$pid"
	logged reloaded
	history_is ok
}

@test "more jobs at once than the descriptor limit allows all run, and keep that limit" {
	for number in {1..60}; do echo "@reboot ulimit -n >>limits; $HOLD # $number"; done >tab
	start bash -c 'ulimit -Sn 64; exec pp_cron --until-done tab' 2>log
	ready 60
	touch go
	exits 0
	same "$(sort -u limits)" 64
}
