#!/usr/bin/env bats
# What pp_cron makes of its files, without running the daemon for long.
load helpers

# coming COUNT FROM ARGUMENT...: the times, on one line.
coming() { pp_cron --next "$1" --from "$2" "${@:3}" | cut -f1 | words /dev/stdin; }
days() { coming "$@" | sed -E 's/[0-9]+-[0-9]+-([0-9]+)T[^ ]*/\1/g'; }

@test "agrees with the public schedule cases" {
	cases=$PROJECT/../shared/cases/schedules.tsv
	[ -f "$cases" ] || skip "the cases are not beside this checkout"
	while IFS=$'\t' read -r schedule from expected; do
		got=$(pp_cron --next 1 --from "$from" --schedule "$schedule" 2>/dev/null) || got=ERROR
		[[ $expected == [EN]* ]] || got=$(date -d "${got%%$'\t'*}" +%s) expected=$(date -d "$expected" +%s)
		same "$schedule: ${got:-NEVER}" "$schedule: $expected"
	done < <(grep -v '^#' "$cases")
}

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
	same "$(days 2 2027-06-01 tab)" "11 25"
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
	bad() { printf '\n%b\n' "$1" >tab && refuses 1 "$2" pp_cron --test tab && has "$stderr" "tab: line "; }
	bad '*/0 * * * * true' "line 2: bad minute '*/0'"
	bad '0 5 * * * * true' "write '0 5 * * * * *' if the first is seconds, or '0 0 5 * * * *' if the last is a year"
	bad '* * * * *' "expected a schedule, and a command"
	bad 'TZ=Europe/Nowhere' Europe/Nowhere
	bad 'CRON_TZ=Europe/Nowhere' Europe/Nowhere
	bad '# pp_cron: timout=5\n@daily true' "did you mean 'timeout'?"
	bad '# pp_cron: name=../x\n@daily true' "cannot name a spool folder"
	bad '# pp_cron: name=x' "no job follows"
	bad '# pp_cron: name=x\n@daily a\n# pp_cron: name=x\n@daily b' "'x' is also used in tab, line 3"
	TZ=Europe/Nowhere refuses 1 Europe/Nowhere pp_cron --test /dev/null
	refuses 1 "absent: No such file" pp_cron absent
	refuses 1 "yields no job" pp_cron --test tmp
}

@test "a bad YAML file is refused with file, line and cause" {
	bad() { printf '%b\n' "$1" >t.yml && refuses 1 "$2" pp_cron --test t.yml && has "$stderr" "t.yml: "; }
	bad 'command: x\nschedle: "@daily"' "line 2: unknown key 'schedle'; did you mean 'schedule'?"
	bad 'command: x' "has no schedule"
	bad 'command: x\nschedule: @daily' "quote a value"
	bad 'command: x\nschedule: */5 * * * *' "quote a value"
	bad 'command: x\ncommand: y' "given twice"
	bad 'command: [a, b]' "must be text"
	bad 'cron:\n  timezone: Europe/Nowhere' "line 2: unknown time zone"
	bad 'cron:\n  jobs:\n    - {name: a, command: x, schedule: "@daily", timeout: soon}' "line 3: timeout must be a duration"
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
