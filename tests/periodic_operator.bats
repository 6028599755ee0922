#!/usr/bin/env bats
load helpers

setup() {
	common_setup
	echo 'PERIODIC_DIRS=(d)' >conf
}

field() {
	# --status exits 1 when it shows a failure.
	{ periodic --status --json "${@:2}" conf || (($? == 1)); } | json "' '.join(str(p['$1']) for p in d['parts'])"
}

@test "--status shows done, failed and blocked, with the tail and the log" {
	part d/a.sh
	part d/b.sh 'echo no route to host; [ -e fixed ]'
	part d/c.sh
	same "$(field state)" "due due due"
	[ ! -e times ]
	run -1 periodic conf
	quietly 1 periodic --status conf
	has "$output" $'\n  no route to host\nlog: '"$T/log/periodic_"
	same "$(field state)" "done failed blocked"
	same "$(field state -k)" "done failed due"
	touch fixed
	periodic conf
	quietly 0 periodic --status conf
	same "$(field history)" "+ x+ +"
	same "$(field next_due | cut -d' ' -f1)" "$(date -d tomorrow +%F)T00:00:00+00:00"
}

@test "--status works during a run, and notices a run that died" {
	part d/a.sh "echo so far; $HOLD"
	start periodic conf
	ready
	same "$(field state)" running
	kill -9 "$pid"
	touch go
	eventually no_survivors
	quietly 1 periodic --status conf
	has "$output" $'(periodic died while it ran)\n  so far'
	periodic conf
	same "$(field history)" x+
	same "$(periodic --history --json conf | json '[run["duration"] is None for run in d]')" "[True, False]"
}

@test "history is bounded, keeps the last success, and never decides what is due" {
	part d/a.sh '[ ! -e broken ]'
	periodic conf
	success=$(field last_success)
	touch broken
	for _ in {1..40}; do periodic --force a.sh conf 2>/dev/null || true; done
	same "$(field history) $(field last_success)" "xxxxxxxxxxxxxx $success"
	(($(cat times/.periodic/history/* | wc -c) < 5000))
	rm broken
	periodic conf
	rm times/per*
	same "$(field state)" due
	echo $'junk\n\n+\tbroken' | tee times/.periodic/history/*
	quietly 0 periodic --status conf
	quietly 0 periodic conf
}

@test "--status fits 80 columns with long paths" {
	folder=$(printf 'long-folder-name/%.0s' {1..8})d
	part "$folder/10-$(printf 'very-%.0s' {1..15})long.sh"
	echo "PERIODIC_DIRS=($folder)" >conf
	periodic conf
	terminal
	keys 'periodic --status conf; echo finished=$?' Enter
	eventually shows $'finished=0\n$' # with the next prompt, which counts as a line
	same "$(screen | grep -c .)" 6
	screen | grep -E '^  10-.*\.\..*long\.sh  done .* \+$'
}

@test "--force, --only and --mark-done" {
	for name in a b c; do part d/$name.sh; done
	quietly 0 periodic --only 'b*' conf
	quietly 0 periodic --mark-done d/c.sh conf
	quietly 0 periodic conf
	quietly 0 periodic --force '[ab].sh' --only a.sh --only c.sh conf
	same "$(words ran)" "b a a"
	for option in --force --only --mark-done; do refuses 1 "$option 'z*' matches no part" periodic $option 'z*' conf; done
}

@test "--dry-run -v gives a reason for every file" {
	part d/a.sh
	periodic conf
	part d/b.sh
	touch d/c.sh d/notes
	ln -s nowhere d/e.sh
	mkdir d/f.sh
	same "$(periodic -nv conf | sed "s,$T/d/,,")" "skip a.sh (done for $(date +%Y%m%d))
run  b.sh
skip c.sh (not executable)
skip e.sh (a broken link)
skip f.sh (not a regular file)
skip notes (its name does not count)"
}

@test "folders need no config, and a misleading name is refused" {
	for name in apt b.sh c~ d.dpkg-old e.sh.bak '#f.sh' .g.sh; do part "cron.daily/$name"; done
	part cron.weekly/w
	refuses 1 "write cron.weekly:week" periodic cron.daily cron.weekly
	quietly 0 periodic cron.daily cron.weekly:week
	quietly 0 periodic "$T/cron.daily/" ./cron.weekly:weekly
	same "$(words ran)" "apt b w"
}

@test "folders do not block each other, and a part never runs twice at once" {
	unset PERIODIC_LOCKFILE
	part one/a "$HOLD"
	part two/b
	mkdir three
	ln -s ../one/a three/alias
	ln -s one link
	start periodic one
	ready
	quietly 0 periodic two
	for source in one link; do quietly 75 periodic $source; done
	for source in one:week three; do refuses 75 "pid $pid" periodic $source; done
	same "$(words ran)" "a b"
}

@test "agrees with run-parts" {
	for name in 10-a 20_b Z x.dpkg-old 'old~'; do script "d/$name" 'echo "${0##*/}" "$@" "$(umask)"'; done
	script d/30-quiet true
	script d/40-stderr 'echo complaint >&2'
	touch d/not-executable
	for options in --test --list '--list --reverse' '--test --regex=^[[:digit:]]+-|d$' '--report -u 027 -a one --arg=two'; do
		run-parts $options d >theirs 2>theirs.err
		periodic $options d >ours 2>ours.err
		diff theirs ours
		diff theirs.err ours.err
	done
	rm -r times
	same "$(periodic -v d 2>&1 | cut -d: -f2)" "$(run-parts -v d 2>&1 | grep ^run-parts: | cut -d: -f2)"
}

@test "--keep-going runs the later parts and exits 1; --exit-on-error overrides it" {
	part d/a.sh false
	part d/b.sh
	export PERIODIC_KEEP_GOING=yes
	refuses 1 "FAIL $T/d/a.sh" periodic --exit-on-error conf
	refuses 1 "FAIL $T/d/a.sh" periodic conf
	same "$(words ran)" "a a b"
}

@test "PERIODIC_REGEX sets the name rule" {
	part d/a.sh
	part d/b.py
	PERIODIC_REGEX='\.py$' periodic conf
	same "$(cat ran)" b.py
	PERIODIC_REGEX='(' refuses 1 "cannot use the regex" periodic conf
}

@test "a stage runs together, keeps output together, and finishes after a failure" {
	part d/10-a.sh "echo a1; $HOLD; echo a2"
	part d/10-b.sh "echo b1; until [ -e ready ]; do sleep 0.02; done; echo b2; exit 1"
	part d/10-c.sh
	part d/20-d.sh
	start periodic -j 2 conf 2>err
	eventually grep -rq FAIL log
	touch go
	exits 1
	same "$(words <(sort ran)) $(ls log | wc -l)" "10-a 10-b 1"
	has "$(cat log/*)" $'a1\na2\n'
	has "$(cat log/*)" $'b1\nb2\n'
	same "$(field state)" "done failed blocked blocked"
}

@test "the next prefix waits for the whole stage, and links to one script take turns" {
	script d/10-a.sh 'mkdir busy && sleep 0.1 && rmdir busy && echo a >>ran'
	ln -s 10-a.sh d/10-b.sh
	part d/20-c.sh
	PERIODIC_JOBS=8 quietly 0 periodic conf
	same "$(words ran)" "a a 20-c"
}

@test "a timeout is a failure and leaves nothing running" {
	part d/a.sh 'sleep 0.4'
	part d/b.sh "$SPRAWL"
	echo 'PERIODIC_TIMEOUT=200ms; declare -A PERIODIC_TIMEOUTS=([a.sh]=1m)' >>conf
	refuses 1 "b.sh (timed out after 200ms)" periodic conf
	no_survivors
	same "$(field status)" "0 124"
}

@test "PERIODIC_NOT_BEFORE holds daily parts, but not forced, hourly or overdue ones" {
	echo 'PERIODIC_DIRS=(d h:hour) PERIODIC_NOT_BEFORE=03:00' >conf
	part d/a.sh
	part h/h.sh
	touch -d '2027-01-01 12:00' d/a.sh
	for when in '02 00:10' '02 03:00' '03 02:59'; do at "2027-01-$when" periodic conf; done
	same "$(words ran)" "h a h h"
	same "$(at '2027-01-03 02:59' periodic --status --json conf | json 'd["parts"][0]["next_due"]')" 2027-01-03T03:00:00+00:00
	at '2027-01-04 00:10' periodic conf
	at '2027-01-05 00:10' periodic --force a.sh conf
	same "$(words ran)" "h a h h a h a h"
}

@test "hooks see the config's functions and variables, and run only when something does" {
	cat >>conf <<-'EOF'
		secret="a'b"
		note() { echo "$1 ${PP_PART##*/} $PP_STATUS $secret" >>hooks; test -f "$PP_LOG"; }
		PERIODIC_ON_START='note start' PERIODIC_ON_SUCCESS='note success' PERIODIC_ON_FAILURE='note failure'
	EOF
	part d/a.sh '[ -e fixed ] || exit 4'
	run -1 periodic conf
	touch fixed
	quietly 0 periodic conf
	quietly 0 periodic conf
	echo 'PERIODIC_DIRS+=(unmounted)' >>conf
	run -0 periodic --force a.sh conf
	same "$(tr '\n' , <hooks)" "start a.sh 0 a'b,failure a.sh 4 a'b,start a.sh 0 a'b,success a.sh 0 a'b,start a.sh 0 a'b,"
	quietly 1 periodic --status conf
	has "$output" "missing: the folder $T/unmounted"
}

@test "a hung or failing hook is reported and changes no marker" {
	part d/a.sh
	PERIODIC_HOOK_TIMEOUT=0.2 PERIODIC_ON_START='sleep 300' PERIODIC_ON_SUCCESS='exit 9' run -0 periodic conf
	has "$output" "PERIODIC_ON_START was cut off"
	has "$output" "PERIODIC_ON_SUCCESS failed: exit status 9"
	same "$(field state)" "done"
	no_survivors
}

@test "the metrics file passes promtool" {
	script $'d/a"\\\n\xff.sh' true
	part d/b.sh 'exit 3'
	PERIODIC_METRICS_FILE=out/periodic.prom run -1 periodic conf
	promtool check metrics <out/periodic.prom
	has "$(cat out/periodic.prom)" "periodic_part_last_exit_status{frequency=\"day\",part=\"$T/d/b.sh\"} 3.0"
	same "$(ls -A out)" periodic.prom
}

@test "PERIODIC_LOG_DAYS deletes periodic's old logs and nothing else" {
	mkdir d log
	touch -d '9 days ago' log/{periodic_20200101_000000.log{,.gz},periodic_notes.log,other.log}
	touch -d '2 days ago' log/periodic_20200102_000000.log
	periodic conf
	[ -e log/periodic_20200101_000000.log ]
	PERIODIC_LOG_DAYS=7 periodic conf
	same "$(words <(LC_ALL=C ls -I "periodic_$(date +%Y)*" log))" \
		"other.log periodic_20200101_000000.log.gz periodic_20200102_000000.log periodic_notes.log"
}

@test "slips of the hand are named, and run nothing" {
	part d/a.sh
	part d/b
	refuses 1 "looks like a part" periodic --dry-run d/a.sh
	refuses 1 "did you mean --status?" periodic status d
	refuses 1 "did you mean DIR:week?" periodic d week
	PERIODIC_TIMOUT=1 PERIODIC_OWN=1 refuses 0 "did you mean PERIODIC_TIMEOUT?" periodic -n conf
	has "$(periodic --status conf)" "$T/d/b does not run: its name does not count"
	echo 'declare -A PERIODIC_TIMEOUTS=([z.sh]=1)' >>conf
	refuses 0 "names no part" periodic -n conf
	[ ! -e ran ]
}

@test "PERIODIC_NOT_BEFORE never lets a part start before an earlier one that is due" {
	echo 'PERIODIC_NOT_BEFORE=03:00' >>conf
	part d/10-dump.sh
	part d/20-upload.sh '[ ! -e broken ]'
	at '2027-01-01 03:00' periodic conf
	touch broken
	run -1 at '2027-01-02 03:00' periodic conf
	rm broken ran
	quietly 0 at '2027-01-03 00:00' periodic conf
	[ ! -e ran ]
	quietly 0 at '2027-01-03 03:00' periodic conf
	same "$(words ran)" "10-dump 20-upload"
}

@test "--from forces the rest of a folder, and the next tick resumes all of it" {
	echo 'PERIODIC_DIRS=(d e)' >conf
	for name in d/a d/c e/z; do part $name.sh; done
	part d/b.sh '[ ! -e broken ]'
	periodic conf
	rm ran
	quietly 0 periodic --from 'b*' conf
	touch broken
	run -1 periodic --from b.sh conf
	rm broken
	periodic conf
	same "$(words ran)" "b c b b c"
	refuses 1 "--from 'y*' matches no part" periodic --from 'y*' conf
}

@test "PERIODIC_KEEP_GOING=folder stops a folder at its failure, and goes on to the next" {
	echo 'PERIODIC_DIRS=(d e) PERIODIC_KEEP_GOING=Folder' >conf
	part d/a.sh false
	part d/b.sh
	part e/c.sh
	refuses 1 "FAIL $T/d/a.sh" periodic conf
	part e/d.sh
	same "$(words ran): $(field state)" "a c: failed blocked done due"
	PERIODIC_KEEP_GOING=maybe refuses 1 "must be yes, no or folder" periodic d
}

@test "statuses and retries are set for all parts, or by part" {
	part d/a.sh 'exit 24'
	part d/b.sh 'echo "try $PP_ATTEMPT"; [ "$PP_ATTEMPT" = 3 ] || exit 3'
	part d/c.sh 'exit 24'
	cat >>conf <<-EOF
		PERIODIC_OK_STATUS=1,24 PERIODIC_RETRY_DELAY=10ms
		declare -A PERIODIC_OK_STATUS+=([$T/d/c.sh]=2) PERIODIC_RETRIES=([b.sh]=2)
	EOF
	refuses 1 "FAIL $T/d/c.sh (exit status 24)" periodic conf
	same "$(words ran): $(field history)" "a b b b c: + + x"
	has "$(periodic --logs b.sh conf)" $'try 2\n'"periodic: retry $T/d/b.sh (exit status 3; attempt 3 in 20ms)"$'\ntry 3'
	echo 'PERIODIC_RETRIES[a.sh]=many' >>conf
	refuses 1 "PERIODIC_RETRIES[a.sh] must be a whole number" periodic conf
	echo 'PERIODIC_DIRS=(d) PERIODIC_OK_STATUS=(1 24)' >conf
	refuses 1 "PERIODIC_OK_STATUS must be associative" periodic conf
}

@test "a part that says later is silent, and the parts after it wait" {
	echo 'PERIODIC_DIRS=(d e) PERIODIC_LATER_STATUS=75' >conf
	part d/a.sh 'exit "$(cat code)"'
	part d/b.sh
	part e/c.sh
	echo 75 >code
	quietly 0 periodic conf
	quietly 0 periodic --check conf
	same "$(words ran): $(field state)" "a: later due due"
	quietly 0 periodic -k conf
	same "$(words ran)" "a a c"
	echo 1 >code
	run -1 periodic conf
	echo 75 >code
	quietly 0 periodic conf
	same "$(field state)" "failed blocked done"
}

@test "--regex knows GNU's word anchors" {
	for name in a-ok broke okay; do part d/$name; done
	same "$(periodic --test --regex '\<ok\>' d)" d/a-ok
	quietly 0 periodic --test --regex '[[a]-ok' d
	same "$output" d/a-ok
	refuses 1 "cannot use the regex" periodic --test --regex '[[:<:]]ok' d
}

@test "a program whose name does not count is named by --status, --test and the log" {
	for name in a.sh backup.py a.sh~ a.sh.dpkg-old; do part d/$name; done
	refuses 0 "d/backup.py: its name does not count" periodic --test d
	quietly 0 periodic conf
	same "$(grep -h 'does not count' log/*)" "periodic: skip $T/d/backup.py (its name does not count)"
	has "$(periodic --status conf)" "$T/d/backup.py does not run: its name does not count"
	same "$(periodic --status --json conf | json 'len(d["passed_over"])')" 1
}

@test "a failed --force of a part that has a marker and no history keeps its last success in the metrics" {
	part d/a.sh '[ ! -e broken ]'
	periodic conf
	rm times/.periodic/history/*
	touch broken
	touch -d @1700000000 times/per*a.sh
	PERIODIC_METRICS_FILE=metrics refuses 1 "FAIL $T/d/a.sh" periodic --force a.sh conf
	has "$(grep ^periodic_part_last_exit metrics)" "a.sh\"} 1.0"
	has "$(grep ^periodic_part_last_success metrics)" "a.sh\"} 1.7e+09"
}
