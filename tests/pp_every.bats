#!/usr/bin/env bats
load helpers

@test "read, write, read" {
	key=$(date +%Y%m%d)
	quietly 0 pp_every read day new/folder/k
	same "$output" "$key ok"
	quietly 0 pp_every write "$key" new/folder/k
	cmp new/folder/k <(echo "$key,periodic_v1")
	same "$(ls -A new/folder)" k
	same "$(pp_every read Daily new/folder/k)" "$key notyet"
	same "$(pp_every --at now read day new/folder/k)" "$key notyet"
	same "$(pp_every --json read day new/folder/k | json 'd["due"]')" False
}

@test "each frequency has its key" {
	for pair in hour:20270102T15+0000 day:20270102 Weekly:2026w53 month:202701 quarter:2027q1 yearly:2027; do
		same "$(pp_every --at '2027-01-02 15:30' read "${pair%:*}" k)" "${pair#*:} ok"
	done
	refuses 1 "unknown frequency 'fortnight'" pp_every read fortnight k
}

@test "the repeated hour is a period of its own" {
	export TZ=America/New_York
	pp_every --at 2027-11-07T01:30-04:00 run hour k true
	same "$(pp_every --at 2027-11-07T01:45-04:00 next hour k)" 2027-11-07T01:00:00-05:00
	same "$(pp_every --at 2027-11-07T01:30-05:00 read hour k)" "20271107T01-0500 ok"
}

@test "--at reads what people type, and refuses what has two readings" {
	for date in 2027-03-14 20270314 2027/03/14 14.03.2027 3/14/2027 '14 March 2027' 'Mar 14, 2027 3pm' @1805000000 \
		'Sun, 14 Mar 2027 10:00:00 +0000' '2027-03-15 01:00 UTC+3'; do
		same "$(pp_every --at "$date" read day k)" "20270314 ok"
	done
	same "$(pp_every --at yesterday read day k)" "$(date -d yesterday +%Y%m%d) ok"
	refuses 1 "ambiguous; write 2027-03-04 or 2027-04-03" pp_every --at 03/04/2027 read day k
	refuses 1 "unknown zone" pp_every --at '2027-03-14 10:00 IST' read day k
	for date in soon 2027-02-30 '' 202703; do refuses 1 "cannot read the date" pp_every --at "$date" read day k; done
}

@test "write refuses the usual slips" {
	refuses 1 "the key is empty" pp_every write '' k
	refuses 1 "is a frequency" pp_every write daily k
	refuses 1 "pass the first word" pp_every write '20270102 ok' k
	refuses 1 "pass the first word" pp_every write 20270102 ok k
	[ ! -e k ]
}

@test "write follows a link and replaces no special file" {
	ln -s real link
	pp_every write 1 link
	same "$(cat real)" 1,periodic_v1
	mkfifo fifo
	refuses 1 "not a regular file" pp_every write 1 fifo
}

@test "a damaged marker is due; one saved by an editor is not" {
	for text in '' 2027 20270102 20270102,periodic_v '\0\0\0\0' '20280102,periodic_v1\n' '\xff\xfe'; do
		printf %b "$text" >k
		same "$(pp_every --at 2027-01-02 read day k)" "20270102 ok"
	done
	printf '\xef\xbb\xbf20270102,periodic_v1\r\n\r\n' >k
	same "$(pp_every --at 2027-01-02 read day k)" "20270102 notyet"
}

@test "a marker that cannot be read is an error" {
	touch k
	chmod 0 k
	refuses 1 "cannot read k: Permission denied" as_user pp_every read day k
	refuses 1 "Is a directory" pp_every read day tmp
}

@test "run records only a success" {
	quietly 3 pp_every run day k sh -c 'echo failed >>ran; exit 3'
	echo ok | pp_every run day k sh -c 'cat >>ran'
	quietly 0 pp_every run day k sh -c 'echo again >>ran'
	same "$(words ran)" "failed ok"
}

@test "run does not start work that it could not record" {
	mkdir -m 555 frozen
	refuses 1 "not writable" as_user pp_every run day frozen/k touch ran
	[ ! -e ran ]
}

@test "run is 75 while it is running" {
	start pp_every run day k sh -c "$HOLD"
	ready
	refuses 75 "already being run by pid $pid" pp_every run day k true
}

@test "fifty at once run the command once" {
	seq 50 | xargs -P 50 -I{} sh -c 'pp_every run day k sh -c "echo x >>ran; sleep 0.2" 2>/dev/null; echo $? >>statuses'
	same "$(cat ran)" x
	same "$(grep -cxE '0|75' statuses)" 50
}

@test "next is now while due, then the start of the next period" {
	same "$(pp_every --at '2027-01-02 10:00' next week k)" 2027-01-02T10:00:00+00:00
	pp_every write 2026w53 k
	same "$(pp_every --at '2027-01-02 10:00' next week k)" 2027-01-04T00:00:00+00:00
}

@test "a script or data file named as the marker is left alone" {
	script precious 'echo precious'
	seq 3 >data
	for file in precious data; do refuses 1 "is not a marker" pp_every run day $file true; done
	same "$(./precious) $(words data)" "precious 1 2 3"
}

@test "due answers with its status; forget and --force make the work due again" {
	quietly 0 pp_every due day k
	pp_every run day k sh -c 'echo "$PP_PERIOD" >>ran'
	quietly 2 pp_every due day k
	refuses 1 "Is a directory" pp_every due day tmp
	quietly 0 pp_every forget day k
	quietly 0 pp_every due day k
	pp_every run day k sh -c 'echo again >>ran'
	quietly 3 pp_every --force run day k sh -c 'echo forced >>ran; exit 3'
	quietly 0 pp_every due day k
	same "$(words ran)" "$(date +%Y%m%d) again forced"
}

@test "--ok-status counts other statuses as success" {
	quietly 2 pp_every --ok-status 1,24 run day k sh -c 'exit 2'
	quietly 0 pp_every due day k
	quietly 0 pp_every --ok-status 1,24 run day k sh -c 'exit 24'
	quietly 2 pp_every due day k
	refuses 1 "--ok-status must list exit statuses" pp_every --ok-status 256 run day j true
}

@test "a schedule runs once for each of its times, and once for all that were missed" {
	for when in '01-04 02:00' '01-04 02:59' '01-04 03:00' '01-04 23:00' '01-08 12:00' '01-10 12:00' '01-11 03:01'; do
		pp_every --at "2027-$when" run '0 3 * * mon-fri' k echo "$when" >>ran
	done
	same "$(words ran)" "01-04 02:00 01-04 03:00 01-08 12:00 01-11 03:01"
	same "$(pp_every --at '2027-01-11 04:00' next '0 3 * * mon-fri' k)" 2027-01-12T03:00:00+00:00
}

@test "an interval is a fixed window, and another FREQ is due once" {
	for when in 00:10 05:59 06:00 11:00; do pp_every --at "2027-01-04 $when" run 6h k echo "$when" >>ran; done
	for _ in 1 2; do pp_every --at '2027-01-04 11:00' run 3h k echo changed >>ran; done
	same "$(words ran)" "00:10 06:00 changed"
}

@test "slips of the hand are named" {
	refuses 1 "did you mean 'pp_every run'?" pp_every day k echo hi
	refuses 1 "unknown action 'rn'" pp_every rn day k true
	refuses 1 "options go before 'day'" pp_every run day k --force true
	refuses 1 "options go before 'day'" pp_every run day --force k true
	refuses 1 "@every 90m" pp_every run '*/90 * * * *' k touch ran
	refuses 1 "write year" pp_every run 1y k touch ran
	TZ=Europe/Berlim refuses 1 "unknown time zone" pp_every run day k touch ran
	printf 'José\nZoë\n' >names
	refuses 1 "is not a marker" pp_every run day names touch ran
	refuses 1 "is not a marker" pp_every forget day names
	[ ! -e ran ]
}

@test "options may follow the action, and those after the marker are the command's" {
	quietly 0 pp_every run --ok-status 1,24 day k sh -c 'exit 24'
	quietly 2 pp_every due --at now day k
	quietly 0 pp_every --at now run --force day k echo --force run --at
	same "$output" "--force run --at"
	quietly 0 pp_every read --json day k
	same "$(json 'd["due"]' <<<"$output")" False
	quietly 0 pp_every run --help
	has "$output" Usage:
	refuses 1 "did you mean --force?" pp_every run --forc day k true
	refuses 1 "missing or misplaced arguments" pp_every run --force day k
	refuses 1 "--at requires argument" pp_every run --at
}
