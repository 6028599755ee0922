#!/usr/bin/env bats
load helpers

setup() {
	common_setup
	echo 'PERIODIC_DIRS=(d)' >conf
}

marker() { echo "times/per${2:-day}.${T//\//_}_${1//\//_}"; }

@test "runs parts in C order, once, in silence" {
	part d/b.sh
	part d/B.sh
	part d/10-a.sh 'echo out; printf err >&2'
	part d/no-suffix
	part d/.hidden.sh
	part d/off.sh
	chmod -x d/off.sh
	quietly 0 periodic conf
	same "$output$(words ran)" "10-a B b"
	cmp "$(marker d/b.sh)" <(date +%Y%m%d,periodic_v1)
	has "$(cat log/*)" "periodic: run $T/d/10-a.sh"$'\nout\nerr\n'"periodic: ok $T/d/10-a.sh ("
	has "$(cat log/*)" "periodic: skip $T/d/off.sh (not executable)"
	same "$(stat -c %a log/periodic_"$(date +%Y%m%d)"_??????.log)" 600
	quietly 0 periodic conf
	same "$(words ran)" "10-a B b"
	has "$(cat log/*)" "periodic: skip $T/d/b.sh (done for"
	rm "$(marker d/B.sh)"
	periodic conf
	same "$(words ran)" "10-a B b B"
}

@test "stops at a failure, and resumes there" {
	part d/a.sh
	part d/b.sh 'seq 5; [ -e fixed ] || exit 3'
	part d/c.sh
	PERIODIC_FAIL_TAIL=2 refuses 1 "FAIL $T/d/b.sh (exit status 3); see $T/log/periodic_" periodic conf
	has "$(cat log/*)" "periodic: FAIL $T/d/b.sh (exit status 3, "
	same "$(tail -n 3 log/*)" "periodic: the last lines of $T/d/b.sh:"$'\n4\n5'
	touch fixed
	quietly 0 periodic conf
	same "$(words ran)" "a b b c"
}

@test "a part that is killed, or cannot start, is a failure with its reason" {
	part d/a.sh 'kill -9 $$'
	refuses 1 "killed by SIGKILL" periodic conf
	printf '#!/bin/sh\r\n' >d/a.sh
	refuses 1 "CRLF" periodic conf
}

@test "honours the markers of the shell periodic, whatever the trailing slash" {
	echo 'PERIODIC_DIRS=(d/:day w:week m/:month)' >conf
	for name in d/a d/new w/b m/c; do part $name.sh; done
	mkdir times
	date +%Y%m%d,periodic_v1 >"$(marker d/a.sh)"
	date +%Gw%V,periodic_v1 >"$(marker w/b.sh week)"
	date +%Y%m,periodic_v1 >"$(marker m//c.sh month)"
	same "$(periodic --dry-run conf)" "$T/d/new.sh"
	quietly 0 periodic conf
	sed -i 's,/:,:,g' conf
	quietly 0 periodic conf
	same "$(words ran)" new
}

@test "parts whose markers would share a name each run once, across configs too" {
	part a/b_c/x.sh
	part a/b/c_x.sh
	part a_b/c/x.sh
	echo 'PERIODIC_DIRS=(a/b_c a/b)' >conf
	echo 'PERIODIC_DIRS=(a_b/c)' >other
	for config in conf other conf other; do quietly 0 periodic $config; done
	echo 'PERIODIC_DIRS=(a/b a/b_c)' >conf
	periodic conf
	same "$(words ran)" "x c_x x"
}

@test "long, spaced and non-UTF-8 names work" {
	long=$(printf 'x%.0s' {1..200})
	script "$long/$long"1.sh 'echo 1 >>ran'
	script "$long/$long"2.sh 'echo 2 >>ran'
	script "$long/"$'y \xff\n$(z).sh' 'echo 3 >>ran'
	echo "PERIODIC_DIRS=($long)" >conf
	quietly 0 periodic conf
	quietly 0 periodic conf
	quietly 0 periodic --status conf
	same "$(words ran)" "1 2 3"
}

@test "a daemon left by a part holds up nothing" {
	part d/a.sh 'sleep 60 & echo $! >daemon'
	quietly 0 periodic conf
	rm times/per*
	first=$(cat daemon)
	quietly 0 periodic conf
	is_alive "$first"
	same "$(words ran)" "a a"
}

@test "after kill -9, the running part blocks the next tick until it ends" {
	part d/a.sh 'sleep 60 &'
	part d/b.sh "$HOLD"
	part d/c.sh
	start periodic conf
	ready
	quietly 75 periodic conf
	kill -9 "$pid"
	exits 137
	refuses 75 "b.sh is still being run by pid $(cat ready) " periodic conf
	touch go
	eventually is_gone "$(cat ready)"
	quietly 0 periodic conf
	same "$(words ran)" "a b b c"
}

@test "a lock held by another config or program is reported" {
	part d/a.sh "$HOLD"
	cp conf other
	start periodic other
	ready
	refuses 75 "held by another config or program: pid $pid" periodic conf
}

@test "a holder that is over a day old is reported" {
	part d/a.sh "$HOLD"
	start periodic conf
	ready
	refuses 75 "already running: pid $pid" env FAKETIME_DONT_FAKE_MONOTONIC=0 faketime -f +2d periodic conf
}

@test "a run over midnight keeps the first day's key" {
	part d/a.sh "$HOLD"
	part d/b.sh
	set_clock '2027-01-02 23:00'
	start "${ON_OUR_CLOCK[@]}" periodic conf
	ready
	set_clock '2027-01-03 00:00:01'
	touch go
	exits 0
	same "$(sort -u times/per*)" 20270102,periodic_v1
	at '2027-01-03 00:00:05' periodic conf
	same "$(words ran)" "a b a b"
}

@test "a read-only or full marker folder stops the run" {
	part d/a.sh
	part d/b.sh
	periodic conf
	rm ran times/per*
	chmod 555 times
	refuses 1 "$T/times" as_user periodic conf
	[ ! -e ran ]
	need_namespaces -rm
	script d/z.sh true
	refuses 1 "No space left" unshare -rm sh -c 'mount -t tmpfs -o size=64k none times && periodic -k --only z.sh conf
		cat /dev/zero >times/fill 2>/dev/null; periodic -k conf'
	has "$stderr" "$T/times"
	[ ! -e ran ]
}

@test "parts inherit exports, functions, umask, folder, limits and zone" {
	cat >conf <<-'EOF'
		echo chatter
		PERIODIC_DIRS=($'d\n'":day") PERIODIC_NICE=3 private=1
		umask 077; cd tmp; ulimit -n 99; set -u; IFS=:
		export TZ=Pacific/Kiritimati TEXT=$'two\nlines'
		export KEY=host-$PP_DATE
		greet() { echo hello; }; export -f greet
		[ -d /nowhere ] && X=1
	EOF
	script $'d\n/a.sh' 'echo "$(umask) $PWD $(ulimit -n) $PP_DATE $KEY $PERIODIC_DAY ${private-} $TEXT $(greet) $(nice) $(cat)" >$T/seen'
	quietly 0 at '2027-01-02 12:00' periodic conf <<<"not for the part"
	same "$output" chatter
	same "$(cat seen)" "0077 $T/tmp 99 20270103 host-20270103 Sun  two"$'\n'"lines hello $(($(nice) + 3)) "
	same "$(cat times/per*)" 20270103,periodic_v1
}

@test "the config may pin the dates, and its EXIT trap runs after the parts" {
	echo 'PP_DATE=pinned PP_DATETIME=fixed; export TZ=Asia/Tokyo; trap "echo trap >>ran" EXIT' >>conf
	script d/a.sh 'echo $PP_DATE $PERIODIC_LOGDIR >>ran'
	quietly 0 periodic conf
	same "$(words ran) $(ls log)" "pinned $T/log trap periodic_fixed.log"
}

@test "a broken config stops the run with file and line" {
	part d/a.sh
	printf 'PERIODIC_DIRS=(d)\nDEST=$(false)\nB=1\n' >conf
	refuses 1 "$T/conf: line 2: a command failed" periodic conf
	printf 'PERIODIC_DIRS=(d)\nA="open\n' >conf
	run -1 periodic conf
	has "$output" "$T/conf: line 2"
	printf 'PERIODIC_DIRS=(d)\r\n' >conf
	refuses 1 "line 1: CRLF" periodic conf
	echo 'PERIODIC_DIRS=(d d:fortnight)' >conf
	refuses 1 "unknown frequency 'fortnight'" periodic conf
	echo 'A=1' >conf
	refuses 1 "PERIODIC_DIRS is not set" periodic conf
	refuses 1 "cannot read $T/absent" periodic absent
	echo 'PERIODIC_DIRS=(d); exit 0' >conf
	quietly 0 periodic conf
	[ ! -e ran ]
}

@test "a config with a BOM, from a pipe, or under set +e works" {
	part d/a.sh
	printf '\xef\xbb\xbfPERIODIC_DIRS=(d)\nset +e\nfalse\nA=$(false; echo 1)\n' >conf
	same "$(periodic -n conf)" "$T/d/a.sh"
	same "$(periodic -n <(echo "PERIODIC_DIRS=($T/d)"))" "$T/d/a.sh"
}

@test "finds the config beside its name, then in the XDG folder; or uses the environment" {
	part opt/d/beside.sh
	part xdg/d/xdg.sh
	part d/env.sh
	ln -s "$(command -v periodic)" opt/periodic.sh
	cp conf opt/periodic.conf
	cp conf xdg/periodic.conf
	XDG_CONFIG_HOME=$T/xdg opt/periodic.sh
	XDG_CONFIG_HOME=$T/xdg periodic
	PERIODIC_DIRS=$T/d periodic /dev/null
	same "$(words ran)" "beside xdg env"
}

@test "an ordinary user needs no set-up" {
	part d/a.sh
	unset PERIODIC_LOGDIR PERIODIC_TIMEDIR PERIODIC_LOCKFILE XDG_STATE_HOME
	HOME=$T/home quietly 0 as_user periodic conf
	same "$(words <(ls home/.local/state/periodic))" "log periodic.lock times"
}

@test "root's default lock is refused if it is a symlink" {
	need_namespaces -rm
	part d/a.sh
	unset PERIODIC_LOCKFILE
	# A /tmp of its own, which still shows the project and this test's folder.
	script private 'new=$(mktemp -d) && mount -t tmpfs none "$new" && ln -s victim "$new/periodic.lock" || exit 9
		for folder; do
			[[ $folder != /tmp/* ]] || { mkdir -p "$new${folder#/tmp}" && mount --bind "$folder" "$new${folder#/tmp}"; }
		done
		mount --rbind "$new" /tmp && periodic "$T/conf"'
	refuses 1 "it is a symlink" unshare -rm ./private "$PROJECT" "$T"
}

@test "a missing folder is a warning, and is mailed as a failure" {
	fake_mail
	part d/a.sh
	echo 'PERIODIC_DIRS=(unmounted d) PERIODIC_MAILTO=root' >conf
	refuses 0 "$T/unmounted: the folder is missing" periodic conf
	same "$(cat ran)" a
	has "$(cat mail.args)" "FAIL $(uname -n) periodic: $T/unmounted"
}

@test "mails failure and success, and nothing when idle" {
	fake_mail
	part d/a.sh 'echo "~!touch escaped"; echo .; [ -e fixed ]'
	export PERIODIC_MAILTO='a@example.org, b@example.org'
	run -1 periodic conf
	same "$(words mail.args)" "-s FAIL $(uname -n) periodic: $T/d/a.sh (exit status 1) a@example.org b@example.org"
	same "$(head -n 2 mail.body)" $' ~!touch escaped\n .'
	run -1 grep '^~' mail.body
	rm mail.*
	touch fixed
	periodic conf
	periodic conf
	same "$(grep periodic mail.args)" "ok periodic $(uname -n)"
	lacks "$(cat mail.body)" FAIL
}

@test "a huge log is cut in the middle, and a failing mail changes no marker" {
	fake_mail 'echo no MTA >&2; exit 1'
	part d/a.sh 'seq 1000000'
	PERIODIC_MAILTO=root refuses 0 "cannot mail root: mail ended with exit status 1: no MTA" periodic conf
	(($(wc -c <mail.body) < 600000))
	same "$(grep -cxE '1|1000000|\[\.\.\. [0-9]+ bytes left out \.\.\.\]' mail.body)" 3
	[ -e "$(marker d/a.sh)" ]
}

@test "TERM, INT and HUP end the part and leave it unmarked" {
	part d/a.sh "trap 'exit 0' TERM; setsid sleep 300 & $HOLD"
	part d/b.sh
	for signal in HUP:129 INT:130 TERM:143; do
		rm -f ready
		start periodic conf 2>err
		ready
		kill -s "${signal%:*}" "$pid"
		exits "${signal#*:}"
		has "$(cat log/*)" "FAIL $T/d/a.sh (stopped by SIG${signal%:*}"
		no_survivors
	done
	same "$(words ran)$(ls times)" "a a a"
}

@test "PERIODIC_TRACE traces nested bash scripts with file and line" {
	script d/a.sh ./inner
	script inner 'true deep'
	PERIODIC_TRACE=1 periodic conf
	has "$(cat log/*)" "+ ./inner:2: true deep"
}

@test "--dry-run changes nothing" {
	part d/a.sh
	quietly 0 periodic --dry-run conf
	same "$output $(words <(ls -I 'separate-*'))" "$T/d/a.sh conf d tmp"
}

@test "on a terminal: a live line, Ctrl-Z and fg, the tail and the log's path" {
	part d/a.sh
	part d/b.sh "$HOLD; echo disk is full; exit 2"
	terminal
	keys 'periodic conf' Enter
	ready
	eventually shows "run   d/b.sh"
	keys C-z
	eventually is_stopped "$(cat ready)"
	touch go
	keys fg Enter
	eventually shows "1 ran, 1 failed"$'\nlog: '
	shows "ok    d/a.sh"
	shows "FAIL  d/b.sh  exit status 2"
	shows "  disk is full"
}

@test "/dev/stderr truncates nothing, and the log keeps the order of the two streams" {
	part d/a.sh 'echo from a'
	part d/b.sh 'echo first; echo oops >/dev/stderr; echo last; false'
	run -1 periodic conf
	has "$(cat log/*)" $'from a\n'"periodic: ok $T/d/a.sh"
	has "$(cat log/*)" $'first\noops\nlast\n'"periodic: FAIL $T/d/b.sh"
}

@test "a daemon's output reaches the log after the run, and nothing stays when it has gone" {
	part d/a.sh "($HOLD; echo from the daemon) &"
	part d/b.sh 'echo from b'
	quietly 0 periodic conf
	touch go
	eventually no_survivors
	same "$(grep -h ^from log/*)" $'from b\nfrom the daemon'
}

@test "after kill -9, parallel parts' output joins the log, and --logs finds it" {
	part d/10-a.sh "echo a1; $HOLD; echo a2"
	part d/10-b.sh "echo b1; $HOLD; echo b2"
	start periodic -j2 conf
	ready 2
	eventually grep -rqx a1 log
	eventually grep -rqx b1 log
	kill -9 "$pid"
	touch go
	eventually no_survivors
	same "$(words <(grep -hx '[ab].' log/* | sort)) $(ls log | wc -l)" "a1 a2 b1 b2 1"
	has "$(periodic --logs 10-a.sh --failed conf)" a2
}

@test "a full log fails the part and stops even --keep-going, and the mail still has the output" {
	need_namespaces -rm
	fake_mail
	part d/a.sh 'seq 100000'
	part d/b.sh
	mkdir log
	PERIODIC_MAILTO=root refuses 1 "No space left" unshare -rm sh -c 'mount -t tmpfs -o size=64k none log && periodic -k conf'
	same "$(cat ran)$(ls times)" a
	grep -qx 100000 mail.body
}

@test "the umask reaches the parts alone" {
	umask 022
	part d/a.sh 'umask >>seen'
	periodic -u 000 conf
	same "$(stat -c %a times/per*)" 644
	echo 'umask 077; PERIODIC_METRICS_FILE=metrics' >>conf
	periodic --force a.sh conf
	same "$(words seen) $(stat -c %a metrics)" "0000 0077 644"
}

@test "with few descriptors, fewer parts run at once" {
	for number in {1..40}; do script "d/10-$number.sh" 'sleep 0.05'; done
	quietly 0 bash -c 'ulimit -n 80; periodic -j 400 --report conf'
	same "$(ls times | wc -l)" 40
}

@test "replaced markers do not pile up, and under a low limit on descriptors none is held" {
	for number in {100..199}; do script "d/$number.sh" 'ls -l /proc/$PPID/fd 2>/dev/null | grep -c "/per.*(deleted)" >>held; true'; done
	periodic conf
	for limit in 1024 1023; do
		sed -i 's/^[0-9]*/20200101/' times/per*
		rm held
		quietly 0 bash -c "ulimit -n $limit; periodic conf"
		same "$(sort -u times/per*)" "$(date +%Y%m%d),periodic_v1"
		(($(sort -n held | tail -n 1) <= (limit == 1024 ? 48 : 0)))
	done
}

@test "a config is the same through a link to it or to its folder" {
	part real/d/a.sh
	cp conf real/conf
	ln -s real current
	mkdir etc
	ln -s ../real/conf etc/conf
	for config in current/conf real/conf etc/conf current/conf; do quietly 0 periodic $config; done
	same "$(words ran)" a
	part etc/d/own.sh
	quietly 0 periodic etc/conf
	same "$(words ran)" "a own"
}

@test "a folder's period may be an interval or a schedule" {
	part d/a.sh 'echo "$PP_PERIOD" >>periods'
	part e/b.sh
	echo "PERIODIC_DIRS=(d:6h 'e:*/30 8 * * mon-fri')" >conf
	for when in 05:59 06:00 08:01 08:29 08:30; do at "2027-01-04 $when" periodic conf; done
	same "$(words ran) $(sort -u periods | wc -l)" "a b a b b 2"
	has "$(at '2027-01-04 09:00' periodic --status conf)" "$T/e:*/30 8 * * mon-fri"
}

@test "an unknown zone is refused, from the caller or the config" {
	part d/a.sh
	TZ=Europe/Berlim refuses 1 "unknown time zone" periodic d
	echo 'export TZ=Europe/Berlim' >>conf
	refuses 1 "unknown time zone" periodic conf
	[ ! -e ran ]
}

@test "--report into a closed or full output fails no part" {
	part d/a.sh 'echo words'
	part d/b.sh 'echo more'
	refuses 0 "No space left" sh -c 'periodic --report conf >/dev/full'
	rm times/per*
	quietly 0 python3 -c 'import os; r, w = os.pipe(); os.close(r); os.dup2(w, 1); os.execlp("periodic", "periodic", "--report", "conf")'
	same "$(words ran) $(ls times | wc -l)" "a b a b 2"
}

@test "--report records a part only once it is read, and TERM ends the wait" {
	part d/a.sh "seq 100000; echo \$\$ >ready"
	part d/b.sh
	mkfifo pipe
	exec 7<>pipe
	start periodic --report conf >pipe 2>err
	ready
	eventually is_gone "$(cat ready)"
	same "$(ls times)" ""
	kill "$pid"
	exits 143
	same "$(cat ran)" a
	grep -qx 100000 log/*
}

@test "TERM while the config loads ends its commands too" {
	echo "sh -c '$HOLD'" >>conf
	start periodic conf 2>err
	ready
	kill "$pid"
	exits 143
	no_survivors
}

@test "so does a TERM that comes before we wait for the config" {
	echo "sh -c '$HOLD'" >>conf
	cat >sitecustomize.py <<-'EOF'
		import os, sys, time
		def interrupt(event, details):
		    if event == "import" and details[0].endswith(".periodic.tick"):
		        while not os.path.exists("ready"):
		            time.sleep(0.01)
		        os.kill(os.getpid(), 15)
		sys.addaudithook(interrupt)
	EOF
	PYTHONPATH=$T start periodic conf 2>err
	exits 143
	no_survivors
}
