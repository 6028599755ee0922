#!/usr/bin/env bats
load helpers

setup() {
	common_setup
	echo 'PERIODIC_DIRS=(d)' >conf
}

# serve monitor|smtp: sets $port. What it hears goes to ./monitor or ./smtp, and ./answer sets its answer.
serve() {
	start python3 "$PROJECT/tests/tools/$1.py" "$1" answer >"$1.port"
	disown "$pid" # teardown ends it, which bash need not announce
	eventually test -s "$1.port"
	port=$(cat "$1.port")
}

heard() { python3 -c 'import json,sys; print(*(json.loads(line)[sys.argv[2]] for line in open(sys.argv[1])), sep="\n")' "$@"; }
pings() { words <(heard monitor path); }
subjects() { words <(grep -oE '^(ok|FAIL)' mail.args); }

@test "PERIODIC_PING tells of the start, and of the status with the output's end" {
	serve monitor
	echo "PERIODIC_PING='http://127.0.0.1:$port/id?create=1'" >>conf
	part d/a.sh 'seq 10000; [ -e fixed ] || exit 7'
	run -1 periodic conf
	heard monitor body | tail -c 10001 | cmp - <(seq 10000 | tail -c 10000 && echo)
	touch fixed
	echo 201 >answer
	quietly 0 periodic conf
	quietly 0 periodic conf
	same "$(pings)" "/id/start /id/7 /id/start /id/0"
	same "$(heard monitor query | uniq | grep -cxE 'create=1&rid=[0-9a-f-]{36}')" 2
}

@test "PERIODIC_PINGS gives each folder a monitor, which hears only of that folder" {
	serve monitor
	echo "PERIODIC_DIRS=(h:hour d/) PERIODIC_KEEP_GOING=folder" >conf
	echo "declare -A PERIODIC_PINGS=([h]=http://127.0.0.1:$port/h [d]=http://127.0.0.1:$port/d)" >>conf
	part h/a.sh 'exit 4'
	part d/b.sh
	run -1 periodic conf
	run -1 periodic conf
	same "$(words <(heard monitor path | sort))" "/d/0 /d/start /h/4 /h/4 /h/start /h/start"
	echo "PERIODIC_PINGS[typo]=http://127.0.0.1:$port/x" >>conf
	refuses 1 "PERIODIC_PINGS[typo] names no folder" periodic conf
}

@test "a monitor that hangs delays no part and holds no lock" {
	serve monitor
	echo hang >answer
	echo "PERIODIC_PING=http://127.0.0.1:$port/id" >>conf
	part d/a.sh
	start periodic conf 2>err
	eventually test -s monitor
	PATIENCE=4 eventually compgen -G 'times/per*'
	PATIENCE=4 eventually periodic conf
	is_alive "$pid"
	kill "$pid"
	exits 143
}

@test "a failing monitor is tried again and then logged, without its URL" {
	serve monitor
	echo 500 >answer
	echo "PERIODIC_PING=http://127.0.0.1:$port/s3cret" >>conf
	part d/a.sh
	run -0 periodic conf
	same "$(pings)" "/s3cret/start /s3cret/start /s3cret/0 /s3cret/0 /s3cret/0"
	has "$(cat log/*)" "cannot ping the monitor: it answered with HTTP status 500"
	lacks "$output$(cat log/* times/.periodic/history/*)$(periodic --status --json conf)" s3cret
	PERIODIC_PING=s3cret refuses 1 "PERIODIC_PING must be one URL" periodic d
	lacks "$stderr" s3cret
}

@test "no success is announced while another part stands failed or a folder is missing" {
	serve monitor
	fake_mail
	echo "PERIODIC_PING=http://127.0.0.1:$port PERIODIC_MAILTO=root PERIODIC_ON_SUCCESS='touch hooked'" >>conf
	part d/a.sh '[ -e fixed ] || exit 3'
	part d/b.sh
	run -1 periodic conf
	quietly 0 periodic --only b.sh conf
	touch fixed
	echo 'PERIODIC_DIRS+=(gone)' >>conf
	run -0 periodic conf
	same "$(pings): $(subjects)" "/start /3 /start /1 /start /1: FAIL FAIL"
	[ ! -e hooked ]
}

@test "later sends no alert and no ping" {
	serve monitor
	fake_mail
	echo "PERIODIC_PING=http://127.0.0.1:$port PERIODIC_MAILTO=root PERIODIC_LATER_STATUS=75" >>conf
	part d/a.sh
	part d/b.sh 'exit 75'
	quietly 0 periodic conf
	[ ! -s monitor ]
	[ ! -e mail.args ]
}

@test "a monitor hears of no start while one of its due parts may say later" {
	serve monitor
	url=http://127.0.0.1:$port
	echo "PERIODIC_DIRS=(d e) PERIODIC_PING=$url/run" >conf
	echo "declare -A PERIODIC_PINGS=([d]=$url/d [e]=$url/e) PERIODIC_LATER_STATUS=([c.sh]=75)" >>conf
	part d/a.sh
	part e/b.sh
	part e/c.sh
	quietly 0 periodic conf
	same "$(words <(heard monitor path | sort))" "/d/0 /d/start /e/0 /run/0"
	quietly 0 periodic --force b.sh conf
	same "$(words <(heard monitor path | tail -n +5 | sort))" "/e/0 /e/start /run/0 /run/start"
}

@test "a store, marker folder or log folder that cannot be had is a failure for hooks, mail and ping" {
	serve monitor
	fake_mail
	echo "PERIODIC_PING=http://127.0.0.1:$port PERIODIC_MAILTO=root PERIODIC_NAME=x PERIODIC_ALERT_ON=change" >>conf
	echo "PERIODIC_ON_FAILURE='echo \$PP_STATUS >>hooked'" >>conf
	part d/a.sh
	touch file
	refuses 1 "$T/nowhere" periodic --store "postgresql://u:s3cret@/x?host=$T/nowhere" conf
	rm log/.alerted.* # or the next would be the same alarm
	PERIODIC_TIMEDIR=file/times refuses 1 "$T/file" periodic conf
	PERIODIC_LOGDIR=file/log refuses 1 "$T/file" periodic conf
	refuses 1 "matches no part" periodic --only typo conf
	same "$(words hooked): $(subjects): $(pings)" "1 1 1: FAIL FAIL FAIL: /1 /1 /1"
	lacks "$(cat mail.* monitor log/*)" s3cret
}

@test "PERIODIC_ALERT_ON=change tells of the first failure, a reminder each day, and the recovery" {
	fake_mail
	export PERIODIC_MAILTO=root PERIODIC_ALERT_ON=change
	part d/a.sh '[ ! -e broken ]'
	at '2027-01-01 04:00' periodic conf
	touch broken
	for when in '02 04:00' '02 05:00' '03 03:00' '03 05:00'; do run -1 at "2027-01-$when" periodic conf; done
	rm broken
	for when in '03 06:00' '04 04:00'; do at "2027-01-$when" periodic conf; done
	same "$(subjects)" "FAIL FAIL ok"
}

@test "PERIODIC_ALERT_ON=change tells of another part's failure, and of one after --mark-done" {
	fake_mail
	export PERIODIC_MAILTO=root PERIODIC_ALERT_ON=change
	part d/a.sh '[ -e fixed ]'
	part d/b.sh false
	run -1 periodic conf
	touch fixed
	run -1 periodic conf
	run -1 periodic conf
	same "$(subjects)" "FAIL FAIL"
	periodic --mark-done b.sh conf
	run -1 periodic --force b.sh conf
	same "$(subjects)" "FAIL FAIL FAIL"
}

@test "PERIODIC_ALERT_ON=change tells once of a store that is out of use, and of its recovery" {
	fake_mail
	export PERIODIC_MAILTO=root PERIODIC_ALERT_ON=change PERIODIC_TIMEDIR=$T/obstacle/times
	part d/a.sh
	touch obstacle
	for _ in 1 2 3; do run -1 periodic conf; done
	rm obstacle
	for _ in 1 2; do quietly 0 periodic --force a.sh conf; done
	same "$(subjects)" "FAIL ok"
}

@test "a lost execute bit is told, whatever PERIODIC_ALERT_ON says" {
	fake_mail
	for setting in failure change; do part "d/$setting.sh"; done
	periodic conf
	for setting in failure change; do
		chmod -x "d/$setting.sh"
		PERIODIC_MAILTO=root PERIODIC_ALERT_ON=$setting refuses 0 "no longer executable" periodic conf
		has "$(cat mail.args)" "$setting.sh is no longer executable"
	done
}

@test "a missing folder is told, and so is a new part that is put off for a whole period" {
	fake_mail
	export PERIODIC_MAILTO=root PERIODIC_ALERT_ON=failure PERIODIC_LATER_STATUS=75
	part d/a.sh 'exit 75'
	touch -d '2027-01-01 00:30' d/a.sh
	for when in '01 04:00' '02 04:00' '02 05:00'; do quietly 0 at "2027-01-$when" periodic conf; done
	[ ! -e mail.args ]
	for when in '03 04:00' '03 05:00'; do quietly 0 at "2027-01-$when" periodic conf; done
	same "$(subjects)" FAIL
	rm -r d
	refuses 0 "the folder is missing" periodic conf
	has "$(cat mail.args)" "$T/d (the folder is missing)"
}

@test "--dry-run names a far typo, and a mail(1) that is missing" {
	part d/a.sh
	echo 'PERIODIC_RETRY=3' >>conf
	refuses 0 "did you mean PERIODIC_RETRIES" periodic -n conf
	quietly 0 periodic conf
	echo 'PERIODIC_DIRS=(d) PERIODIC_MAILTO=root PATH=/nowhere' >conf
	refuses 0 "PERIODIC_MAILTO: cannot run mail" periodic -n conf
}

@test "PERIODIC_ALERT_ON=failure tells of a missed period, and of no success" {
	fake_mail
	export PERIODIC_MAILTO=root PERIODIC_ALERT_ON=failure
	part d/a.sh
	for day in 01 02 05 06; do quietly 0 at "2027-01-$day 04:00" periodic conf; done
	same "$(subjects)" FAIL
	has "$(cat mail.args)" "$T/d/a.sh (missed its period of Jan 04 00:00)"
}

@test "a part that loses its execute bit is named once, and keeps its row" {
	fake_mail
	part d/a.sh
	part d/b.sh
	periodic conf
	chmod -x d/a.sh
	touch d/never.sh
	export PERIODIC_MAILTO=root
	refuses 0 "$T/d/a.sh has run before, but is no longer executable" periodic --force b.sh conf
	has "$(cat mail.args)" "ok periodic $(uname -n): $T/d/a.sh is no longer executable"
	quietly 0 periodic conf
	same "$(periodic --status --json conf | json '[p["state"] for p in d["parts"]]')" "['disabled', 'done']"
	chmod -x d/b.sh
	refuses 0 "b.sh has run before" periodic conf
	same "$(subjects): $(words ran)" "ok ok: a b b"
}

@test "hooks get the output's end, and neither they nor parts get the store" {
	cat >>conf <<-'EOF'
		export PERIODIC_STORE=postgresql:///unused
		PERIODIC_ON_FAILURE='cat "$PP_OUTPUT" >seen; echo "${PERIODIC_STORE-unset}" >>seen; echo from the hook'
	EOF
	part d/a.sh 'echo "${PERIODIC_STORE-unset}"; echo broke >&2; false'
	refuses 1 FAIL periodic --store '' conf
	same "$(words seen)" "unset broke unset"
	has "$(cat log/*)" "from the hook"
}

@test "a stop ends the start hook, runs no part, and is told as a failure" {
	part d/a.sh
	PERIODIC_ON_START=$HOLD PERIODIC_ON_FAILURE='echo $PP_STATUS >hooked' start periodic conf 2>err
	ready
	kill "$pid"
	exits 143
	no_survivors
	same "$(cat hooked)" 143
	[ ! -e ran ]
}

@test "PERIODIC_NOTIFY reaches an SMTP server, and --dry-run checks its URLs" {
	serve smtp
	echo "PERIODIC_NOTIFY=('mailto://127.0.0.1:$port?from=a@example.org&to=b@example.org')" >>conf
	part d/a.sh 'echo café is closed; false'
	refuses 1 FAIL periodic conf
	same "$(heard smtp subject)" "FAIL $(uname -n) periodic: $T/d/a.sh (exit status 1)"
	has "$(heard smtp body)" "café is closed"
	PERIODIC_NOTIFY=nosuch://s3cret refuses 1 "PERIODIC_NOTIFY: apprise does not understand URL 1" periodic -n d
}

@test "s-nail sends the mail, with no locale and any bytes in the log" {
	serve smtp
	mkdir bin
	ln -s "$(command -v s-nail)" bin/mail
	echo "set v15-compat mta=smtp://127.0.0.1:$port smtp-auth=none" >mailrc
	part d/a.sh 'printf "caf\303\251 \377\n"; false'
	refuses 1 FAIL env -u LANG -u LC_ALL -u LC_CTYPE PATH="$T/bin:$PATH" HOME="$T" MAILRC="$T/mailrc" \
		PERIODIC_MAILTO=b@example.org PERIODIC_MAILFROM=a@example.org periodic conf
	has "$(heard smtp body)" "café"
	same "$(heard smtp from)" a@example.org
}
