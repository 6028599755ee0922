#!/usr/bin/env bats
# Being told: pings, mail, notifications and hooks.
load helpers
load pp_cron

# serve monitor|smtp: sets $address. The file ./answer says how it answers.
serve() {
	start python3 "$PROJECT/tests/tools/$1.py" "$1.record" answer >"$1.port"
	eventually test -s "$1.port"
	address=127.0.0.1:$(cat "$1.port")
}

recorded() { python3 -c 'import json, sys; print(*(eval(sys.argv[2], {"d": json.loads(x)}) for x in open(sys.argv[1])), sep="\n")' "$1.record" "$2"; }

@test "ping tells of the start and of the end, with the output's tail" {
	serve monitor
	once "ping=http://$address/ping/uuid/?create=1 retries=1 retry_delay=0" 'seq 5000; exit 3'
	same "$(recorded monitor 'd["method"], d["path"], d["query"][:13], len(d["body"]), d["body"][-5:]' | xargs -d '\n')" \
		"('POST', '/ping/uuid/start', 'create=1&rid=', 0, '') ('POST', '/ping/uuid/3', 'create=1&rid=', 10000, '5000\\n')"
	same "$(recorded monitor '__import__("uuid").UUID(d["query"][13:])' | uniq | wc -l)" 1
	rm monitor.record
	echo 201 >answer
	once "ping=http://$address/u ok_status=24" 'exit 24'
	same "$status $(recorded monitor 'd["path"]' | xargs)" "0 /u/start /u/0"
	lacks "$stderr" error
}

@test "a failing monitor is tried again and then logged, without its URL" {
	serve monitor
	echo 503 >answer
	once "ping=http://$address/s3cret" true --json -v
	same "$status $(recorded monitor 'd["path"]' | xargs)" "0 /s3cret/start /s3cret/start /s3cret/0 /s3cret/0 /s3cret/0"
	has "$stderr" "cannot ping the monitor: it answered with HTTP status 503"
	lacks "$stderr" s3cret
	for keys in "ping=htp://s3cret" "ping 'http://a/s3cret'" "notify=s3cret"; do
		table "$keys" '@daily true'
		refuses 1 "line 1" pp_cron --test tab
		lacks "$stderr" s3cret
	done
	table notify=bogus://s3cret '@daily true'
	refuses 1 "apprise does not understand URL 1" pp_cron --test tab
}

@test "a monitor that hangs delays no job and no stop" {
	serve monitor
	echo hang >answer
	table "ping=http://$address/s3cret" "$EACH_SECOND date +%s >>ticks"
	daemon --listen 127.0.0.1:0 tab
	eventually has_lines 3 ticks
	no_gaps ticks
	lacks "$(pp_cron --status --json)$(get /status)$(get /metrics)$(ps -ww -o args= --pid "$pid" --ppid "$pid")" s3cret
	stop_daemon
}

@test "notify reaches a real SMTP server; alert_on=change tells of the first failure, a reminder and the recovery" {
	serve smtp
	table "alert_on=change notify='mailto://$address?from=a@example.org&to=b@example.org'" '@reboot echo café; [ -e fixed ]'
	for when in '01 12:00' '01 13:00' '02 12:30'; do
		run -1 at "2027-01-$when" pp_cron --until-done --state state tab
	done
	touch fixed
	for _ in 1 2; do run -0 pp_cron --until-done --state state tab; done
	same "$(recorded smtp 'd["subject"].split()[0], "café" in d["body"]' | xargs -d '\n')" "('FAIL', True) ('FAIL', True) ('ok', True)"
}

@test "a failure that no one heard of is told again" {
	fake_mail '[ -e mta ]'
	table "alert_on=change mailto=ops" '@reboot false'
	run -1 pp_cron --until-done --state state tab
	has "$output" "cannot mail ops"
	touch mta
	for _ in 1 2; do run -1 pp_cron --until-done --state state tab; done
	same "$(grep -c FAIL mail.args)" 2
}

@test "alert_on=failure and -n mail only failures; MAILFROM is the sender" {
	fake_mail
	printf '%s\n' MAILTO=ops MAILFROM=cron@example.org '@reboot -n echo fine' '# pp_cron: name=bad alert_on=failure' '@reboot false' >tab
	run -1 pp_cron --until-done tab
	same "$(words mail.args)" "-s FAIL $(uname -n) pp_cron: bad (exit status 1) -r cron@example.org ops"
}

@test "later_status is neither done nor an alarm" {
	fake_mail
	table "later_status=75 repeat=1 retries=3 mailto=ops on_failure='touch hook' on_success='touch hook'" \
		'@every 1s echo x >>ran; mkdir once 2>/dev/null && exit 75; exec >/dev/null; test ! -e hook'
	run -0 pp_cron --until-done --state state tab
	history_is "later ok" --state state
	same "$(words ran)" "x x"
	[ ! -e mail.args ]
}

@test "slow hooks do not pile up" {
	table "on_failure='$HOLD'" '@yearly false'
	daemon tab
	for _ in {1..11}; do run -1 pp_cron --run j --wait; done
	logged 'on_failure: dropped one'
	same "$(wc -l <ready)" 1
	stop_daemon
	no_survivors
}

@test "a job that succeeds on its third attempt is one successful run" {
	table 'retries=2 retry_delay=0' '@yearly [ $PP_ATTEMPT = 3 ]'
	daemon tab
	quietly 0 pp_cron --run j --wait
	same "$(field successes) $(field failures) $(pp_cron --history --json | json '[run["attempts"] for run in d]')" "1 0 [3]"
}
