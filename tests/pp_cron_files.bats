#!/usr/bin/env bats
# What pp_cron makes of its files, without running the daemon for long.
load helpers

# coming COUNT FROM ARGUMENT...: the times, on one line.
coming() { pp_cron --next "$1" --from "$2" "${@:3}" | cut -f1 | words /dev/stdin; }
days() { coming "$@" | sed -E 's/[0-9]+-[0-9]+-([0-9]+)T[^ ]*/\1/g'; }

# bad FILE TEXT CAUSE [OPTION...]: a file with this text is refused, in one line that names it and a line.
bad() {
	printf '%b\n' "$2" >"$1"
	refuses 1 "$3" pp_cron --test "${@:4}" "$1"
	has "$stderr" "$1: line "
}

# warns TEXT WARNING: this crontab passes the check, with one warning.
warns() {
	printf '%b\n' "$1" >tab
	refuses 0 "warning: tab: $2" pp_cron --test tab
}

passes() {
	printf '%b\n' "$1" >tab
	quietly 0 pp_cron --test tab
}

# once ARGUMENT...: the output of jobs that run at the start.
once() { pp_cron --until-done --passthrough-logs "$@" 2>daemon.log; }

need_root() { ((EUID == 0)) || skip "needs root"; }

@test "at a clock change a fixed time runs once, and the others follow real time" {
	zone=CRON_TZ=America/New_York
	same "$(coming 2 2027-03-14 --schedule "$zone 15 2 * * *")" "2027-03-14T03:00:00-04:00 2027-03-15T02:15:00-04:00"
	same "$(coming 2 2027-11-07 --schedule "$zone 15 1 * * *")" "2027-11-07T01:15:00-04:00 2027-11-08T01:15:00-05:00"
	echo '*/20 * * * * true' >tab
	same "$(TZ=America/New_York coming 3 2027-11-07T01:30-04:00 tab)" \
		"2027-11-07T01:40:00-04:00 2027-11-07T01:00:00-05:00 2027-11-07T01:20:00-05:00"
}

@test "day fields" {
	for pair in '5-7=04 05 06 11' 'fri-sun=04 05 06 11' '0-7=01 02 03 04' '5L=25 30 27 24' '5#3=18 16 20 17'; do
		same "$(days 4 2027-06-01 --schedule "0 6 ? * ${pair%=*}")" "${pair#*=}"
	done
	same "$(days 2 2027-07-01 --schedule '0 6 L * *') $(days 1 2027-07-01 --schedule '0 6 LW * *')" "31 31 30"
	echo '0 6 10 * 5 true' >tab
	same "$(days 5 2027-06-01 tab)" "04 10 11 18 25"
	echo '0 6 */2 * 5 true' >tab
	same "$(days 2 2027-06-01 tab 2>/dev/null)" "11 25"
	same "$(days 3 2027-06-01 --schedule '0 6 */2 * 5')" "01 03 04"
}

@test "steps, years, @at and jitter" {
	same "$(coming 1 '2027-01-01 00:10' --schedule '*/60 * * * *')" 2027-01-01T01:00:00+00:00
	printf '%s\n' '30 0 12 1 1 * 2029 true' '@at 2028-05-06 07:08 true' >tab
	same "$(coming 9 2027-01-01 tab)" "2028-05-06T07:08:00+00:00 2029-01-01T12:00:30+00:00"
	printf '%s\n' '# pp_cron: name=j jitter=1h repeat=2' '0 3 * * * true' >tab
	[[ $(coming 9 2027-01-01 tab) =~ ^2027-01-01T03:([0-9:]+)\+00:00\ 2027-01-02T03:([0-9:]+)\+00:00$ ]]
	same "${BASH_REMATCH[1]}" "${BASH_REMATCH[2]}"
}

@test "a crontab with a BOM, CRLF and no last newline is the same as a clean one" {
	mkdir clean dos
	printf 'A=1\n\n0 6 * * MON echo secret\n@daily true\n' >clean/tab
	printf '\xef\xbb\xbfA=1\r\n\r\n0 6 * * MON echo secret\r\n@daily true' >dos/tab
	quietly 0 pp_cron --next 9 dos/tab
	same "$output" "$(pp_cron --next 9 clean/tab)"
	[[ ${lines[0]} =~ [[:blank:]]tab-[0-9a-f]+$ ]]
}

@test "a bad crontab line is refused with file, line and cause" {
	bad tab '\n*/0 * * * * true' "line 2: bad minute '*/0'"
	bad tab '\n0 5 * * * * true' "write '0 5 * * * * *' if the first is seconds, or '0 0 5 * * * *' if the last is a year"
	bad tab '\n* * * * *' "expected a schedule, and a command"
	bad tab '\nTZ=Europe/Nowhere' Europe/Nowhere
	bad tab '\nCRON_TZ=Europe/Nowhere' Europe/Nowhere
	bad tab '\n# pp_cron: timout=5\n@daily true' "did you mean 'timeout'?"
	bad tab '\n# pp_cron: name=../x\n@daily true' "cannot name a spool folder"
	bad tab '\n# pp_cron: name=x' "no job follows"
	bad tab '\n# pp_cron: name=x\n@daily a\n# pp_cron: name=x\n@daily b' "'x' is also used in tab, line 3"
	TZ=Europe/Nowhere refuses 1 Europe/Nowhere pp_cron --test /dev/null
	refuses 1 "absent: No such file" pp_cron absent
	refuses 1 "yields no job" pp_cron --test tmp
}

@test "a bad YAML file is refused with file, line and cause" {
	bad t.yml 'command: x\nschedle: "@daily"' "line 2: unknown key 'schedle'; did you mean 'schedule'?"
	bad t.yml 'command: x' "has no schedule"
	bad t.yml 'command: x\nschedule: @daily' "quote a value"
	bad t.yml 'command: x\nschedule: */5 * * * *' "quote a value"
	bad t.yml 'command: x\ncommand: y' "given twice"
	bad t.yml 'command: [a, b]' "must be text"
	bad t.yml 'cron:\n  timezone: Europe/Nowhere' "line 2: unknown time zone"
	bad t.yml 'cron:\n  jobs:\n    - {name: a, command: x, schedule: "@daily", timeout: soon}' "line 3: timeout must be a duration"
}

@test "files past a limit are refused quickly" {
	head -c 9000000 /dev/zero | tr '\0' '#' >big
	refuses 1 "8 MiB at most" timeout 20 pp_cron --test big
	seq 50001 | sed 's/^/@reboot echo /' >many
	refuses 1 "50000 jobs at most" timeout 20 pp_cron --test many
	printf '[%.0s' {1..100000} >deep.yml
	refuses 1 "nest" timeout 20 pp_cron --test deep.yml
	printf '%.0s- ' {1..30} >deep.yml
	refuses 1 "nest 20 deep" pp_cron --test deep.yml
	echo 'a0: &a0 [x, x]' >bomb.yml
	for n in {1..40}; do echo "a$n: &a$n [*a$((n - 1)), *a$((n - 1))]"; done >>bomb.yml
	refuses 1 "aliases included" timeout 20 pp_cron --test bomb.yml
}

@test "a folder is searched recursively, and a ConfigMap loads once" {
	mkdir -p map/..2027 map/sub
	printf 'schedule: "@yearly"\ncommand: true\n' | tee map/..2027/007.yaml map/notes.txt >map/sub/b.yml
	printf 'task_name: off\nschedule: "@daily"\ncommand: true\nenabled: no\n' >map/off.yml
	ln -s ..2027 map/..data
	ln -s ..data/007.yaml map/007.yaml
	ln -s .. map/sub/loop
	same "$(TZ=Asia/Tokyo pp_cron --next 2 --from 2027-06-01 -c=map)" $'2028-01-01T00:00:00+00:00\t007\n2028-01-01T00:00:00+00:00\tb'
}

@test ".rr.yaml: other sections are ignored, and variables, anchors and zones work" {
	cat >.rr.yaml <<-'EOF'
		version: "3"
		http: {address: "127.0.0.1:8080"}
		base: &base {command: "true", schedule: "${WHEN:-30 0 6 * * *}"}
		cron:
		  timezone: ${ZONE:-UTC}
		  jobs:
		    - {<<: *base, name: a}
		    - {<<: *base, name: b, timezone: europe/berlin}
	EOF
	same "$(ZONE=Asia/Tokyo coming 2 2027-01-01T00:00Z .rr.yaml)" "2027-01-01T06:00:30+01:00 2027-01-02T06:00:30+09:00"
}

@test "names, nearest weekdays, ranges that wrap, and a leading dash" {
	for pair in '0 6 * June fri-monday=04 05 06 07' '0 6 5W * *=04 05 05 06' '-0 6 30-1 * *=01 30 01 30' \
		'0 0 5 * * monday *=07 14 21 28' '0 22-1 1 * *=01 01 01 01'; do
		echo "${pair%=*} true" >tab
		same "$pair: $(days 4 2027-05-31T23:00 tab)" "$pair: ${pair#*=}"
	done
	bad tab '0 0 5 * * monday job' "six fields are ambiguous"
	bad tab '0 5 * * * -q job' "the only option before a command is -n"
	passes '0 5 * * * monit validate\n0 5 * * * ~/bin/job\n0 5 * * * 7z a'
}

@test "keys go with the next job, even one that is commented out, and prose changes nothing" {
	for comment in '@alice owns this' '@every so often it fails' '* one\n# * two' '2024 10 12 changed by us' \
		'm h dom mon dow command' '@daily was too rare,\n# so it runs more often' '0 3 * * * is the old schedule'; do
		printf '# pp_cron: name=kept\n# %b\n@daily true\n' "$comment" >tab
		quietly 0 pp_cron --next 1 tab
		has "$output" kept
	done
	for job in '@daily old' '0 3 * jan mon-fri old' '@every 1h 30m old'; do
		passes "# pp_cron: name=gone\n#$job\n\n@daily true"
		lacks "$(pp_cron --next 1 tab)" gone
	done
	warns '# pp_cron: name=gone\n# @daily old\n# why\n@daily true' "line 4: the pp_cron keys above go with the commented"
	warns "# pp_cron: user=$(id -un)\n# @daily old\n\n# pp_cron: name=a\n@daily true" "line 5: the pp_cron keys above"
	passes "## pp_cron: user=$(id -un)\n# @daily old\n@daily true"
	warns '@daily true # pp_cron: timeout=5' "line 1: a pp_cron comment has no effect after a command"
	bad tab '# pp_cron name=a\n@daily true' "line 1: a colon is missing"
	bad tab '# pp_cron: description=a\n@daily true' "unknown key 'description'; pp_cron(5) lists the keys"
	passes '# pp_cron runs this\n@daily true'
}

@test "--test names every bad line of every file" {
	printf '%s\n' '61 * * * * a' '@daily fine' '# pp_cron: retries=x' '@dayly b' 'CRON_TZ=Mars' >tab
	printf '%s\n' 'schedule: "0 25 * * *"' 'command: x' 'timeout: soon' 'colour: red' >t.yml
	run -1 --separate-stderr pp_cron --test tab t.yml
	same "$(cut -d: -f2,3 <<<"$stderr" | sort | tr -d '\n')" \
		" t.yml: line 1 t.yml: line 3 t.yml: line 4 tab: line 1 tab: line 3 tab: line 4 tab: line 5"
}

@test "--test passes, with a warning, a line that may not do what was meant" {
	warns '@daily date +%F' "line 1: % is a percent sign here"
	warns '0 6 */2 * 5 true' "line 1: a day must match both"
	warns '0 6 */2 * * true' "line 1: '*/2' counts days from the 1st here"
	warns '0 6 1,* * 5 true' "line 1: a day may match either"
	warns '*/90 * * * * true' "line 1: the step in '*/90' is longer than the minute field"
	warns '@reboot root echo hi' "line 1: 'root' is a user, not a command; a crontab with users needs --system"
	warns '@daily true\nA=1' "line 2: A has no effect below the last job"
	warns '# pp_cron: name=x\n5 5 31 11 * true' "line 2: x never runs"
	warns '# pp_cron: env_file=absent\n@daily true' "line 2: env_file: cannot read $T/absent"
	passes '@daily date +\\%F\n0 6 1-31/2 * * sync -f .\n*/60 * * * * true\nCRON_TZ=UTC\n#@daily true'
	bad tab '@daily true\nCRON_TZ=Asia/Tokyo' "line 2: CRON_TZ has no effect below the last job"
	refuses 0 "never runs" pp_cron --next 2 --schedule '0 0 30 2 *'
	refuses 0 "the step in '*/30' is longer than the hour field" pp_cron --test --schedule '0 */30 * * *'
	seq -f '@daily echo %g%%' 1000 >tab
	run -0 --separate-stderr pp_cron --test tab
	same "${#stderr_lines[@]}" 10
	has "${stderr_lines[9]}" "later lines like this are not named"
	echo '@reboot echo 5%' >tab
	same "$(once tab)" 5%
	has "$(cat daemon.log)" "% is a percent sign here"
}

@test "no message repeats a URL" {
	url='https://hc.example/s3cret?create=1'
	for keys in "notify=json://a $url" "$url" "ping= ${url#*//}" "ping:$url" "timeout=$url" "'name=a $url'" \
		"pnig=$url" "ping=x$url" "ping='$url"; do
		printf '# pp_cron: %s\n@daily true\n' "$keys" >tab
		run -1 pp_cron --test tab
		lacks "$output" s3cret
	done
	for line in "$url: x" "ping:$url" "ping: {$url}" "retries: 1\n  $url" "ping: \"$url" "$url: a\n$url: b"; do
		printf 'command: x\nschedule: "@daily"\n%b\n' "$line" >t.yml
		run -1 pp_cron --test t.yml
		lacks "$output" s3cret
	done
}

@test "jitter, RANDOM_DELAY and a random minute differ by host, unless a store shares the job" {
	need_namespaces -ru
	on() { unshare -ru sh -c 'hostname "$0" && exec "$@"' "$1" pp_cron --next 4 --from 2027-01-01 "${@:2}" tab; }
	for text in '# pp_cron: jitter=1h\n0 3 * * * true' 'RANDOM_DELAY=59\n0 3 * * * true' '15~45 3 * * * true'; do
		printf '%b\n' "$text" >tab
		first=$(on one)
		has "$first" 2027-01-01T03:
		same "$(on one)" "$first"
		lacks "$(on other)" "$first"
		same "$(on one --store postgresql://)" "$(on other --store postgresql://)"
	done
	printf '# pp_cron: jitter=1h every_host=yes\n@daily true\n' >tab
	lacks "$(on one --store postgresql://)" "$(on other --store postgresql://)"
	bad tab 'RANDOM_DELAY=soon' "RANDOM_DELAY, in minutes, must be a whole number"
}

@test "HOME= and .rr.yaml choose the working folder" {
	mkdir home app other
	printf 'HOME=%s\n@reboot pwd\n' "$T/home" >tab
	same "$(once tab)" "$T/home"
	printf 'HOME=%s\n# pp_cron: workdir=other\n@reboot pwd\n' "$T/home" >tab
	same "$(once tab)" "$T/other"
	echo 'cron: {jobs: [{name: a, schedule: "@reboot", command: pwd >where}]}' >app/.rr.yaml
	once app/.rr.yaml
	same "$(cat app/where)" "$T/app"
}

@test "--system refuses a file that anyone but root could have written" {
	need_root
	mkdir cron.d
	echo '@reboot root true' | tee real >cron.d/job
	chmod 664 cron.d/job
	refuses 1 "its group may write to it" pp_cron --system --until-done cron.d
	chmod 644 cron.d/job real
	chown nobody cron.d/job
	refuses 1 "it belongs to uid" pp_cron --system --until-done cron.d
	ln -sf ../real cron.d/job
	quietly 0 pp_cron --system --test cron.d
	chown -h nobody cron.d/job
	refuses 1 "a link made by user" pp_cron --system --until-done cron.d
	quietly 0 pp_cron --system --test <(cat real)
}

@test "--system --test works for an ordinary user, and for accounts that are absent here" {
	printf '@daily root true\n@daily no-such-account true\n' >tab
	chmod 664 tab
	run -0 --separate-stderr as_user pp_cron --system --test tab
	has "$stderr" "its group may write"
	has "$stderr" "warning: tab: line 1: only root can run a job as 'root'"
	has "$stderr" "warning: tab: line 2: there is no user 'no-such-account'"
	echo '@reboot no-such-account true' >tab
	chmod 644 tab
	refuses 1 "line 1: there is no user" pp_cron --system --until-done tab
	bad tab '@daily /usr/bin/backup --all' "a user's name stands before the command" --system
}

@test "a file that a folder's rule leaves out is named" {
	mkdir cron.d tasks
	echo "@daily $(id -un) true" | tee cron.d/{job,app.cron,job.dpkg-old,.placeholder} >tasks/crontab
	chmod 644 cron.d/job
	refuses 0 "warning: cron.d/app.cron is passed over: in a --system folder" pp_cron --system --test cron.d
	printf 'schedule: "@daily"\ncommand: true\n' >tasks/a.yml
	refuses 0 "tasks/crontab is passed over" pp_cron --test tasks
	rm tasks/crontab
	ln -s absent tasks/b.yml
	refuses 0 "tasks/b.yml is passed over: it is a link that leads nowhere" pp_cron --test tasks
}

@test "catch_up needs somewhere to remember" {
	passes '# pp_cron: catch_up=yes\n@reboot true'
	refuses 1 "line 2: catch_up needs --state DIR or --store URL" pp_cron --until-done tab
}

@test "supercronic's flags work, or name ours" {
	echo '@daily true' >tab
	quietly 0 pp_cron -test -debug -json -inotify -no-reap -overlapping=false -passthrough-logs \
		-prometheus-listen-address 127.0.0.1 tab
	refuses 1 "--passthrough-logs" pp_cron -test -split-logs tab
	refuses 1 "--verbose" pp_cron -test -quiet tab
	refuses 1 "notify, ping or on_failure" pp_cron -test -sentry-dsn=https://s3cret@sentry.example/1 tab
	lacks "$stderr" s3cret
	quietly 0 pp_cron -test -config tab
	has "$(pp_cron -version)" periodic-tools
	echo "@every 1s $HOLD" >tab
	start pp_cron -overlapping tab
	ready 2
	[ ! -e verlapping ]
	kill "$pid"
	exits 0
}

@test "a file that is rewritten in place is not read until it is whole" {
	printf '# pp_cron: name=once repeat=1\n@every 1s echo >>once\n@every 1s echo >>ticks\n' >whole
	cp whole tab
	start pp_cron tab 2>log
	eventually has_lines 1 once
	{
		eventually has_lines 2 ticks
		printf '@every 1s touch half'
		eventually has_lines 5 ticks
		echo .never.mind
		cat whole
	} >tab
	eventually test -e half.never.mind
	[ ! -e half ]
	same "$(wc -l <once)" 1
	kill "$pid"
	exits 0
}

@test "env_file is read at each run, between the crontab's variables and env, and stays out of the log" {
	printf 'A=file\nB=file\nTOKEN=s3cret\n' >secrets
	cat >tab <<-'EOF'
		A=tab
		# pp_cron: env_file=secrets env=B=key
		@every 1s echo "$A $B $TOKEN" >>seen
	EOF
	start pp_cron --verbose tab 2>log
	eventually grep -x 'file key s3cret' seen
	echo TOKEN=rotated >new
	mv new secrets
	eventually grep -x 'tab key rotated' seen
	echo "TOKEN='s3cret" >new
	mv new secrets
	eventually grep 'secrets: line 1: expected NAME=value' log
	lacks "$(cat log)" s3cret
	kill "$pid"
	exits 0
}

@test "--test warns of a shell or a working folder that is not there" {
	warns 'SHELL=/bin/nosh\n@daily true\n@hourly true' "line 2: cannot run /bin/nosh"
	warns 'HOME=/nonexistent\n@daily true' "line 2: there is no folder /nonexistent"
	warns '# pp_cron: workdir=nope\n@daily true' "line 2: there is no folder"
	passes 'HOME=/\nSHELL=sh\n@daily true'
}

@test "an option is not taken for the value of the one before it" {
	refuses 1 "--logs needs its value right after it, before --failed" pp_cron --logs --failed name
	refuses 1 "--logs needs its value right after it, before --follow" periodic --logs --follow a.sh
}
