#!/usr/bin/env bats
load helpers

setup() {
	common_setup
	echo 'PERIODIC_DIRS=(d)' >conf
}

runs() { periodic --history --json "$@" conf | json "' '.join(r['name'].rpartition('/')[2] + ':' + r['outcome'] for r in d)"; }
states() { json "' '.join(p['state'] for p in d['parts'])" <<<"$output"; }

@test "--history lists runs, newest last, with the skipped and the missed" {
	part d/a.sh '[ ! -e broken ] || exit 3'
	part d/b.sh
	at '2027-01-01 04:00' periodic conf
	touch broken
	run -1 at '2027-01-02 04:00' periodic conf
	rm broken
	at '2027-01-03 04:00' periodic conf
	at '2027-01-06 04:00' periodic conf
	same "$(runs --only a.sh)" "a.sh:ok a.sh:failed a.sh:ok a.sh:missed a.sh:ok"
	same "$(runs --only b.sh)" "b.sh:ok b.sh:skipped b.sh:ok b.sh:missed b.sh:ok"
	same "$(runs --last 1)" b.sh:ok
	quietly 0 periodic --history --json --only a.sh conf
	same "$(json '" ".join(d[1])' <<<"$output")" "name scheduled start duration outcome status attempts host"
	same "$(json '[d[1][key] for key in ("scheduled", "status", "attempts", "host")]' <<<"$output")" \
		"['2027-01-02T00:00:00+00:00', 3, 1, '$(uname -n)']"
	same "$(json 'd[3]["scheduled"]' <<<"$output")" 2027-01-05T00:00:00+00:00
	periodic --history conf | grep -E '/d/a\.sh +failed +01-02 00:00:00 +01-02 04:00:0. '
}

@test "a first run has missed nothing, and a deleted marker is only due" {
	part d/a.sh
	touch -d '2 years ago' d/a.sh
	periodic conf
	rm times/per*
	quietly 0 periodic --status --json conf
	same "$(states)" due
	periodic conf
	same "$(runs)" "a.sh:ok a.sh:ok"
}

@test "--logs prints the last run's output, or the last failure's" {
	part d/a.sh 'echo from a'
	part d/b.sh '[ -e fixed ] && printf "well \377" || { echo out; echo err >&2; false; }'
	refuses 1 "no run of 'b*' is on record" periodic --logs 'b*' conf
	run -1 periodic conf
	touch fixed
	periodic conf
	periodic --logs 'b*' conf | cmp - <(printf 'well \377')
	same "$(periodic --logs '*' --failed conf)" "==> $T/d/b.sh <=="$'\nout\nerr'
	refuses 1 "no failure of 'a.sh'" periodic --logs a.sh --failed conf
	refuses 1 "--logs 'z' matches no part" periodic --logs z conf
	refuses 1 "--follow needs --logs" periodic --follow conf
	rm log/*
	refuses 1 "cannot read $T/log/" periodic --logs a.sh conf
}

@test "--follow shows a running part to its end, alone or beside others" {
	part d/10-a.sh "echo early; $HOLD; echo late"
	part d/10-b.sh 'echo other'
	for jobs in 1 2; do
		rm -rf times ready go
		start periodic -j $jobs conf
		tick=$pid
		ready
		same "$(runs --only 10-a.sh)" 10-a.sh:running
		start periodic --logs 10-a.sh --follow conf >followed
		eventually grep -q early followed
		touch go
		exits 0
		exits 0 "$tick"
		same "$(words followed)" "early late"
	done
}

@test "a part that has missed a whole period is overdue, for --status and --check" {
	part d/a.sh
	at '2027-01-02 12:00' periodic conf
	quietly 0 at '2027-01-03 23:00' periodic --check conf
	same "$output" "OK: periodic: 1 part, none failed or overdue"
	quietly 1 at '2027-03-02 12:00' periodic --status --json conf
	same "$(states)" overdue
	quietly 2 at '2027-01-04 00:01' periodic --check conf
	same "$output" "CRITICAL: periodic: 1 overdue: d/a.sh"
}

@test "--check says 2 for a failure or a missing folder, and 3 whenever it cannot tell" {
	part d/a.sh false
	run -1 periodic conf
	echo 'PERIODIC_DIRS+=(gone)' >>conf
	quietly 2 periodic --check --json conf
	same "$(json 'd["state"], d["status"]' <<<"$output")" "('CRITICAL', 2)"
	quietly 3 periodic --check --json absent.conf
	same "$(json 'd["state"]' <<<"$output")" UNKNOWN
	quietly 2 periodic --check conf
	same "$output" "CRITICAL: periodic: 1 failed: d/a.sh; 1 missing: $T/gone"
	echo false >failing
	echo 'exit 0' >leaving
	for arguments in absent '--nonsense conf' '--follow conf' failing leaving "--store postgresql:///x?host=$T conf"; do
		PERIODIC_NAME=x run -3 --separate-stderr periodic --check $arguments
		same "${#lines[@]} ${output%%:*}" "1 UNKNOWN"
	done
}

@test "a part that hangs is an alarm once it has outlived periodic and its timeout, or a whole period" {
	part d/a.sh "$HOLD"
	start periodic conf
	ready
	quietly 0 periodic --check conf
	quietly 2 env FAKETIME_DONT_FAKE_MONOTONIC=0 faketime -f +3d periodic --check conf
	has "$output" "1 overdue"
	kill -9 "$pid"
	exits 137
	quietly 0 periodic --check conf
	PERIODIC_TIMEOUT=0.01 quietly 2 periodic --check conf
	has "$output" "1 failed"
	PERIODIC_TIMEOUT=0.01 quietly 1 periodic --status --json conf
	same "$(json 'd["parts"][0]["duration"]' <<<"$output")" None
}

@test "a dry run doubts a config's folder whose name says that it is not daily" {
	part weekly.d/a.sh
	echo 'PERIODIC_DIRS=(weekly.d)' >conf
	refuses 0 "weekly.d would run daily; write weekly.d:week" periodic -n conf
	quietly 0 periodic conf
}

@test "another user sees the states and the history, but no output" {
	((EUID == 0)) || skip "needs root"
	umask 022
	part d/10-a.sh 'echo secret; false'
	part d/10-b.sh "$HOLD"
	start periodic -j2 conf 2>err
	ready
	eventually grep -rq FAIL log
	for folder in "$BATS_RUN_TMPDIR" "${T%/*}" "$T"; do chmod o+x "$folder"; done
	stranger=(setpriv --reuid=65534 --regid=65534 --clear-groups)
	"${stranger[@]}" periodic --version || skip "other users cannot run this checkout"
	quietly 1 "${stranger[@]}" periodic --status --json conf
	same "$(states)" "failed running"
	lacks "$output" secret
}
