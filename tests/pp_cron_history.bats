#!/usr/bin/env bats
# Did it run? Looking back, and acting on a running daemon.
load helpers
load pp_cron

@test "--history, --logs, --status and --check need no set-up" {
	table '' '@yearly echo out $PP_ATTEMPT; echo err >&2; [ -e fixed ] || { echo no route; exit 3; }'
	daemon --listen 127.0.0.1:0 tab
	quietly 0 pp_cron --check
	refuses 1 "no finished run" pp_cron --logs j
	run -3 --separate-stderr pp_cron --run j --wait
	same "$output|$stderr" $'out 1\nno route|err'
	quietly 2 pp_cron --check --json
	same "$(json 'd["state"]' <<<"$output")" CRITICAL
	quietly 2 pp_cron --check
	same "$output" "CRITICAL: pp_cron: 1 failed: j"
	has "$(pp_cron --status)" $'@yearly   echo out $PP_ATTEMPT;'
	has "$(pp_cron --status)" $'j failed (exit status 3)\n  '
	lacks "$(get /status)$(get /metrics)" "no route"
	touch fixed
	run -0 pp_cron --run j --wait
	quietly 0 pp_cron --check
	same "$(pp_cron --logs j | sort | xargs)" "err out 1"
	has "$(pp_cron --logs j --failed)" "no route"
	same "$(pp_cron --history j --json | json 'list(d[0]), [(r["outcome"], r["status"], r["attempts"]) for r in d]')" \
		"(['name', 'scheduled', 'start', 'duration', 'outcome', 'status', 'attempts', 'host'], [('failed', 3, 1), ('ok', 0, 1)])"
	history_is ok --last 1
	has "$(pp_cron --history)" "j     failed "
	refuses 1 "no job called 'x'" pp_cron --history x
}

@test "--check is 3 when it cannot tell" {
	for options in "--socket absent" "--state empty" --bogus; do
		quietly 3 pp_cron --check $options
		has "$output" "UNKNOWN: pp_cron: "
	done
}

@test "with --state, results, output and metrics outlast a restart, and need no daemon" {
	table '' '@yearly echo secret; [ -e fixed ]'
	daemon --state state tab
	run -1 pp_cron --run j --wait
	touch fixed
	run -0 pp_cron --run j --wait
	before=$(field last_success)
	stop_daemon
	history_is "failed ok" --state state
	same "$(pp_cron --logs j --state state) $(field state --state state)" "secret ok"
	quietly 0 pp_cron --check --state state
	same "$(grep -rl secret state | xargs stat -c %a | sort -u)" 600
	daemon --state state --listen 127.0.0.1:0 tab
	same "$(field last_success) $(field failures)" "$before 1"
	has "$(get /metrics)" 'pp_cron_executions_total{job_name="j",status="failure"} 1.0'
	lacks "$(get /metrics)" 'pp_cron_last_success_timestamp_seconds{job_name="j"} 0.0'
}

@test "the history is bounded, and the counts go on" {
	table '' '@yearly [ -e fixed ]'
	daemon --state state tab
	run -1 pp_cron --run j --wait
	touch fixed
	for _ in {1..45}; do pp_cron --run j --wait; done
	same "$(field successes) $(field failures)" "45 1"
	(($(wc -c <state/history/j) < 4300))
	has "$(outcomes)" "failed ok ok"
}

@test "a run that the daemon was down for is missed, alerted and overdue; one under five minutes old runs" {
	fake_mail
	table "mailto=ops alert_on=failure on_failure='echo \$PP_STATUS >hook'" '0 3 * * * echo $PP_SCHEDULED_AT >>ran'
	daemon_at '2027-01-01 12:00' --state state tab
	stop_daemon
	quietly 0 at '2027-01-02 03:04' pp_cron --check --state state
	quietly 2 at '2027-01-02 03:06' pp_cron --check --state state
	same "$output" "CRITICAL: pp_cron: 1 overdue: j"
	daemon_at '2027-01-02 08:00' --state state tab
	logged 'j: missed its runs from 2027-01-02T03:00:00'
	eventually test -s mail.body -a -s hook
	has "$(words mail.args)" "FAIL $(uname -n) pp_cron: j (missed"
	quietly 2 pp_cron --check --json
	same "$(json 'd["state"]' <<<"$output")" CRITICAL
	quietly 2 pp_cron --check
	stop_daemon
	for when in 03:04 03:04:30; do
		daemon_at "2027-01-03 $when" --state state tab
		eventually history_is "missed ok"
		stop_daemon
	done
	same "$(cat ran)" 2027-01-03T03:00:00+00:00
}

@test "@every keeps its timing across restarts" {
	table '' '@every 6h echo $PP_SCHEDULED_AT >>ran'
	for when in 00:00 05:00; do
		daemon_at "2027-01-01 $when" --state state tab
		has "$(field next_run)" 2027-01-01T06:00:0
		stop_daemon
	done
	daemon_at '2027-01-01 06:01' --state state tab
	eventually test -s ran
	has "$(field next_run)" 2027-01-01T12:00:0
}

@test "catch_up that a reload added covers the next stop" {
	table '' '0 3 * * * echo $PP_SCHEDULED_AT >>ran'
	daemon_at '2027-01-01 12:00' --state state tab
	table catch_up=yes '0 3 * * * echo $PP_SCHEDULED_AT >>ran'
	kill -HUP "$(cat pid)"
	logged reloaded
	stop_daemon
	daemon_at '2027-01-02 12:00' --state state tab
	eventually test -s ran
	same "$(cat ran)" 2027-01-02T03:00:00+00:00
}

@test "progress never moves back: not by a slow older run, nor by a restart after the clock stepped back" {
	table 'catch_up=yes allow_overlap=yes' "$EACH_SECOND echo \$PP_SCHEDULED_AT >>times; mkdir first || exit 0; $HOLD"
	daemon --state state tab
	eventually has_lines 3 times
	touch go
	eventually is_gone "$(cat ready)"
	stop_daemon
	count=$(wc -l <"times")
	daemon_at "@$(($(date +%s) - 2))" --state state tab
	eventually has_lines $((count + 1)) times
	same "$(sort times | uniq -d)" ""
}

@test "a run that died with its daemon is a failure at the next start" {
	table '' "@yearly $HOLD"
	daemon --state state tab
	pp_cron --run j
	ready
	eventually history_is running --state state
	sleep 1 # starts are recorded to the second
	kill -9 "$pid"
	touch go
	eventually history_is unfinished --state state
	daemon --state state tab
	logged 'pp_cron died while it ran'
	history_is unfinished
	same "$(pp_cron --history --json | json 'd[0]["duration"]') $(field last_duration)" "None None"
	quietly 2 pp_cron --check --json
	same "$(json 'd["state"]' <<<"$output")" CRITICAL
	quietly 2 pp_cron --check
}

@test "a job that outlives its daemon is told of once, with its pid, and its hook runs" {
	table "on_failure='echo \$PP_STATUS >>hooked'" "@yearly $HOLD"
	daemon --state state tab
	pp_cron --run j
	ready
	eventually history_is running --state state
	kill -9 "$pid"
	exits 137
	quietly 2 pp_cron --check --state state
	daemon --state state tab
	logged "pp_cron died while it ran; it goes on as pid $(cat ready)"
	eventually test -s hooked
	stop_daemon
	daemon --state state tab
	history_is unfinished
	stop_daemon
	same "$(cat hooked)" 1
}

@test "--state chooses among daemons, and never reaches another" {
	table '' '@yearly touch ran'
	daemon --state one tab
	refuses 1 "no pp_cron is running with --state other" pp_cron --state other --run j
	refuses 1 "no pp_cron is running with that --store" pp_cron --store postgresql://127.0.0.1:1/ --run j
	[ ! -e ran ]
	daemon --state other tab
	quietly 0 pp_cron --state other --run j --wait
	history_is ok --state other
	history_is "" --state one
	echo nonsense >>tab
	logged "last good version"
	has "$(pp_cron --state other --status)" "A changed file was refused"
	stop_daemon
	has "$(pp_cron --state other --status)" "No running pp_cron was found"
}

@test "--logs --follow shows a running job, and --stop ends it" {
	table "on_failure='cat \$PP_OUTPUT >seen'" "@yearly echo first; $HOLD; echo second; sleep 300"
	daemon tab
	refuses 1 "not running" pp_cron --stop j
	pp_cron --run j
	ready
	start pp_cron --logs j --follow >followed 2>&1
	eventually grep -q first followed
	touch go
	eventually grep -q second followed
	quietly 0 pp_cron --stop j
	is_gone "$(cat ready)"
	exits 0
	history_is aborted
	eventually has_lines 2 seen
}

@test "a pause shows, and outlasts a reload and a restart" {
	table '' "$EACH_SECOND echo x >>ran"
	daemon --state state tab
	quietly 0 pp_cron --pause j
	logged 'j: skipped, since it is paused'
	rm -f ran
	has "$(pp_cron --status)" paused
	kill -HUP "$pid"
	logged reloaded
	stop_daemon
	daemon --state state tab
	logged 'j: skipped, since it is paused'
	[ ! -e ran ]
	same "$(field state)" paused
	quietly 0 pp_cron --unpause j
	eventually test -e ran
	refuses 1 "no job called 'x'" pp_cron --pause x
}

@test "--run with a file needs no daemon, has the daemon's environment, and shares its lock" {
	echo 'TOKEN=one' >secrets
	table 'env=A=b workdir=tmp env_file=secrets' "@yearly env | grep -E '^(A|TOKEN|PWD|PATH|PP_JOB_NAME|PP_ATTEMPT)=' | sort; [ -e ../go ] || { $HOLD; }; exit 5"
	touch go
	quietly 5 pp_cron --run j tab
	alone=$output
	has "$alone" TOKEN=one
	daemon tab
	quietly 5 pp_cron --run j --wait
	same "$output" "$alone"
	rm go
	echo 'TOKEN=two' >secrets
	pp_cron --run j
	ready
	logged TOKEN=two
	refuses 75 "running already" pp_cron --run j tab
	lacks "$(pp_cron --status --json)" TOKEN=two
}

@test "the JSON log has fields for each event" {
	once 'retries=1 retry_delay=0' 'echo out; [ $PP_ATTEMPT = 2 ]' --json
	same "$(grep run_id <<<"$stderr" | python3 -c 'import json, sys
lines = list(map(json.loads, sys.stdin))
print(*(f"{x['"'event'"']}:{x.get('"'status'"')}" for x in lines), len({(x["job"], x["run_id"]) for x in lines}), lines[-1]["duration"] >= 0)')" \
		"output:None retrying:1 output:None completed:0 1 True"
}

@test "on a terminal the history has bars, and the status fits" {
	table '' '@yearly sleep 0.05 # a long command, with a remark that goes on and on and on past the edge of the screen'
	daemon tab
	pp_cron --run j --wait
	terminal
	keys 'export LC_ALL=C.UTF-8; clear; pp_cron --history | wc -l; pp_cron --status; echo finished=$?' Enter
	eventually shows finished=0
	same "$(screen | grep -c '@yearly  sleep.*\.\..*screen$')" 1
	python3 -c 'import pty; pty.spawn(["pp_cron", "--history"])' </dev/null | grep -q ████████
}

@test "a file that is passed over is named in the log and the status" {
	mkdir cron.d
	echo "@yearly $(id -un) true" | tee cron.d/good >cron.d/app.cron
	daemon --system cron.d
	logged 'app.cron is passed over'
	has "$(pp_cron --status)" 'app.cron is passed over'
}

@test "a second daemon with the same --state stands by, and takes over while the first one's job still ends" {
	table on_stop=finish "@every 1s $HOLD"
	daemon --state state tab
	first=$pid
	ready
	start pp_cron --state state tab 2>second
	eventually grep -q 'standing by' second
	kill "$first"
	eventually grep -q 'skipped, since its previous run is still going: pid' second
	same "$(wc -l <ready)" 1
	touch go
	exits 0 "$first"
	ready 2
}

@test "a run counts for repeat even if the daemon is killed during it" {
	table repeat=1 "@every 1s $HOLD"
	daemon --state state tab
	ready
	kill -9 "$pid"
	touch go
	eventually is_gone "$(cat ready)"
	run pp_cron --state state --until-done tab
	same "$(wc -l <ready)" 1
}

@test "a new schedule owes no run for the past, unless the old one did" {
	table catch_up=yes '0 3 * * * echo $PP_SCHEDULED_AT >>ran'
	for when in '01 12:00' '02 03:00:30'; do
		daemon_at "2027-01-$when" --state state tab
		[[ $when == 01* ]] || eventually history_is ok
		stop_daemon
	done
	table catch_up=yes '0 4 * * * echo $PP_SCHEDULED_AT >>ran'
	daemon_at '2027-01-02 12:00' --state state tab
	table catch_up=yes '0 5 * * * echo $PP_SCHEDULED_AT >>ran'
	kill -HUP "$(cat pid)"
	logged reloaded
	has "$(field next_run)" 2027-01-03T05:00
	stop_daemon
	table catch_up=yes '0 23 * * * echo $PP_SCHEDULED_AT >>ran'
	daemon_at '2027-01-03 12:00' --state state tab
	eventually has_lines 2 ran
	same "$(words ran)" "2027-01-02T03:00:00+00:00 2027-01-03T05:00:00+00:00"
}

@test "with a state folder that cannot be written, jobs run, and still under their locks" {
	table '' "@every 1s $HOLD"
	daemon --state state tab
	ready
	kill -9 "$pid"
	start bash -c 'set -o pipefail; (ulimit -Sf 0; exec pp_cron --state state tab) 2>&1 | cat >log'
	logged 'File too large'
	logged skipped
	same "$(wc -l <ready)" 1
}

@test "one job's unreadable files cost no other job its past" {
	printf '%s\n' '# pp_cron: name=bad' '0 3 * * * true' '# pp_cron: name=good catch_up=yes' '0 3 * * * touch ran' >tab
	daemon_at '2027-01-01 12:00' --state state tab
	stop_daemon
	mkdir -p state/history/bad state/bad.last
	daemon_at '2027-01-02 12:00' --state state tab
	eventually test -e ran
	logged 'Is a directory'
}

@test "hooks run at a stop too, and the daemon outlives its working folder" {
	table "on_stop=finish on_success='touch $T/hook'" "@every 1s $HOLD"
	mkdir gone
	start env -C gone pp_cron ../tab 2>log
	logged 'started with'
	rmdir gone
	ready
	kill "$pid"
	logged stopping
	touch go
	exits 0
	[ -e hook ]
}

@test "--status gives a line number only for a job without a name" {
	printf '%s\n' '# pp_cron: name=crontab-backup' '@reboot true' '@reboot :' >./crontab
	pp_cron --until-done --state state crontab 3>&-
	lacks "$(pp_cron --status --state state)" "(line 2)"
	has "$(pp_cron --status --state state)" "(line 3)"
}

@test "a result that cannot be stored is logged, and stays a success" {
	mkdir -p state/history/j
	once "" true --state state
	has "$stderr" "j: its result is not stored: "
	lacks "$stderr" "failed after"
	same "$status" 0
}

@test "--run with a file, and --check with --state, find the daemon that has that file or folder" {
	table '' "@yearly $HOLD"
	daemon --state state tab
	pp_cron --run j
	ready
	refuses 75 "running already" timeout 5 pp_cron --run j tab
	echo nonsense >>tab
	logged "last good version"
	run -2 pp_cron --state state --check
	has "$output" refused
}

@test "a client prefers the daemon that is not stopping" {
	table on_stop=finish "@reboot $HOLD"
	daemon --state state tab
	ready
	kill "$pid"
	logged stopping
	daemon --state state tab
	has "$(pp_cron --status --json)" "\"pid\": $pid,"
}

@test "a job without a name stays paused when its schedule is edited" {
	echo '@yearly touch ran' >tab
	daemon tab
	pp_cron --pause "$(pp_cron --status | awk 'NR == 2 { print $1 }')"
	echo "$EACH_SECOND touch ran" >tab
	logged reloaded
	skipped() { pp_cron --history | grep skipped; }
	eventually skipped
	[ ! -e ran ]
}

@test "--test warns of a PATH with \$, a comma between keys and an alert_on with no one to tell" {
	printf '%s\n' 'PATH=$PATH:/app' '# pp_cron: name=a, alert_on=change' '@daily true' >tab
	run -0 pp_cron --test tab
	has "$output" "does not expand"
	has "$output" "ends in a comma"
	has "$output" "alert_on has no effect"
}

@test "a run that lacks a descriptor for its lock waits for one" {
	with_fault <<-'EOF'
		from periodic_tools.core.store.local import locks
		real, calls = locks.open_lock, []
		def short_at_first(*arguments):
		    calls.append(arguments)
		    if len(calls) == 2:  # the first is the daemon's own
		        raise OSError(24, "Too many open files")
		    return real(*arguments)
		locks.open_lock = short_at_first
	EOF
	table repeat=1 '@reboot cat /proc/$$/fdinfo/* 2>/dev/null | grep FLOCK >locks'
	run -0 ./faulty.py --until-done --state state tab
	has "$output" "j: cannot start yet"
	[ -s locks ]
}
