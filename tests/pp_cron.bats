#!/usr/bin/env bats
# The running daemon.
load helpers
load pp_cron

@test "a crontab's variables apply to later lines, over the daemon's environment" {
	cat >tab <<-'EOF'
		X=one
		@reboot echo "$X $OUTER 50% 50\%" >first
		X=two
		E=
		Q = " a b "
		SHELL=/bin/bash
		# pp_cron: name=second env=K=v workdir=tmp
		@reboot echo "$X[${E-unset}][$Q]$K $0 $PP_JOB_NAME ${PWD##*/} ${PP_SCHEDULED_AT:0:4}" >../second
	EOF
	OUTER=outer run -0 pp_cron --until-done tab
	same "$(cat first second)" "one outer 50% 50%"$'\n'"two[][ a b ]v /bin/bash second tmp $(date +%Y)"
}

@test "--system reads the user column, and gives cron's minimal environment" {
	((EUID == 0)) || skip "needs root"
	mkdir cron.d
	echo '@reboot nobody echo "$(id -un) $(id -G) $PATH ${SECRET-clean} $PWD"' | tee cron.d/job >cron.d/job.dpkg-old
	SECRET=leak run -0 --separate-stderr pp_cron --system --until-done --passthrough-logs cron.d
	same "$output" "nobody 65534 /usr/bin:/bin clean /"
	chmod o+w cron.d/job
	refuses 1 "anyone may write" pp_cron --system --test cron.d
}

@test "output is tagged, raw or JSON; --until-done is 1 after a failure" {
	once '' 'echo out; printf err >&2; exit 3'
	same "$status" 1
	has "$stderr" " [j] out"
	has "$stderr" " [j] err"
	has "$stderr" "error: j: failed after"
	once '' 'echo out' --passthrough-logs
	same "$status $output" "0 out"
	once '' "printf 'a\"\\\\377\\\\n' >&2" --json
	same "$(grep stream <<<"$stderr" | json 'd["job"], d["stream"], d["message"][:2]')" "('j', 'stderr', 'a\"')"
}

@test "a job that never runs is one warning, and the good job runs" {
	printf '%s\n' '5 5 31 11 * true' "$EACH_SECOND date +%s >>ticks" >tab
	daemon tab
	eventually has_lines 3 ticks
	same "$(grep -c 'never runs' log)" 1
	no_gaps ticks
	(($(awk '{ print $14 + $15 }' "/proc/$pid/stat") < 50))
}

@test "overlap is skipped, logged and counted, unless it is allowed" {
	printf '%s\n' '# pp_cron: name=single' "@every 1s echo >>single; $HOLD" '# pp_cron: allow_overlap=yes' "@every 1s echo >>many; $HOLD" >tab
	daemon tab
	eventually has_lines 3 many
	same "$(wc -l <single)" 1
	logged 'single: skipped'
	same "$(pp_cron --status --json | json 'd["jobs"][0]["skipped"] >= 2, d["jobs"][0]["running"]')" "(True, 1)"
}

@test "a timeout leaves nothing; retries, hooks and mail follow" {
	fake_mail
	once "timeout=200ms retries=1 retry_delay=0.1 mailto=ops on_failure='echo \$PP_JOB_NAME \$PP_STATUS >hook'" \
		'echo x >>tries; echo "~!text"; setsid sleep 300 & sleep 300'
	same "$status $(words tries) $(cat hook)" "1 x x j 124"
	same "$(words mail.args)$(cat mail.body)" "-s FAIL $(uname -n) pp_cron: j (timed out after 200ms) ops ~!text"
	no_survivors
	rm mail.*
	once "mailto=ops on_success='touch fine'" true
	[ -e fine ] && [ ! -e mail.args ]
}

@test "log_file has markers, and rotates during a run" {
	once 'log_file=logs/j.log' 'echo out; echo err >&2; exit 1'
	same "$(sed -E 's/[0-9-]+T[0-9:]+Z/T/' logs/j.log)" "=== Job 'j' started at T ===
out
err
=== Job 'j' failed at T: exit status 1 ==="
	once 'log_file=logs/j.log max_log_size=1000 max_log_files=2' 'seq 5000; until [ -e logs/j.log.2 ]; do sleep 0.02; done'
	same "$(words <(ls logs)) $(find logs -type f -size +1000c)$(stat -c %a logs/j.log)" "j.log j.log.1 j.log.2 600"
	cat logs/j.log.2 logs/j.log.1 logs/j.log | grep -v === >numbers
	no_gaps numbers
	same "$(tail -n 1 numbers)" 5000
}

@test "the spool keeps stdout by result, and keep_output bounds it" {
	mkdir tasks
	printf 'schedule: "@every 1s"\nrepeat: 3\nkeep_output: 2\ncommand: echo out; echo err >&2\n' >tasks/good.yml
	printf 'task_name: bad\nschedule: "@reboot"\nsave_output: on-success\ncommand: sleep 0.2; ls spool/bad >seen; false\n' >tasks/x.yaml
	run -1 pp_cron -c tasks -o=spool -v --until-done
	has "$output" "[good] err"
	same "$(words <(ls spool/bad)) $(sed 's/-[0-9].*Z//' seen | words /dev/stdin)" "last-failure last-start last-start stdout.running"
	same "$(words <(cat spool/good/stdout-*.succeeded))" "out out"
	date -d "$(cat spool/good/last-success)"
	[ -e "spool/good/stdout-$(cat spool/good/last-success).succeeded" ]
}

@test "under .rr.yaml output is discarded, except a failed run's last lines" {
	cat >.rr.yaml <<-'EOF'
		logs: {level: debug}
		cron:
		  jobs:
		    - {name: good, schedule: "@reboot", command: "echo un$((0))seen"}
		    - {name: bad, schedule: "@reboot", command: "seq 100; false"}
	EOF
	run -1 pp_cron --until-done .rr.yaml
	lacks "$output" un0seen
	lacks "$output" "[bad] 50"
	has "$output" "[bad] 100"
	has "$output" "debug: good: completed"
}

@test "catch_up runs once for what was missed, and repeat counts across restarts" {
	printf '%s\n' '# pp_cron: name=j catch_up=yes repeat=2' '0 3 * * * echo $PP_SCHEDULED_AT >>ran' >tab
	refuses 1 "needs --state" pp_cron tab
	for day in 01 05 05 09 12; do
		start env FAKETIME_DONT_FAKE_MONOTONIC=1 faketime -m "2027-01-$day 12:00" sh -c 'echo $$ >pid; exec pp_cron --state state tab' 2>log
		logged 'started with'
		eventually sh -c 'pp_cron --status --json | grep -q "\"running\": 0, \"next_run\": \(null\|\"2027-01-0[26]\)"'
		kill "$(cat pid)"
		exits 0
	done
	same "$(words ran)" "2027-01-02T03:00:00+00:00 2027-01-06T03:00:00+00:00"
}

@test "TERM gives jobs the grace period, and a second signal skips it" {
	script job "trap 'echo term >>got' TERM; $HOLD"
	echo '@reboot exec ./job' >tab
	daemon --grace 0.5 tab
	ready
	kill "$pid"
	exits 0
	daemon tab
	ready 2
	kill -INT "$pid"
	eventually has_lines 2 got
	kill "$pid"
	exits 0
	no_survivors
	same "$(find tmp -type s)" ""
}

@test "as PID 1 it reaps orphans, keeps each job's status, and ends jobs" {
	need_namespaces -rpf
	printf '%s\n' '@reboot for i in 1 2 3 4 5; do (sleep 0.05 &); done; sleep 0.3; exit 7' "@reboot setsid sleep 300 & $HOLD" >tab
	for proc in --mount-proc --fork; do
		start unshare -rpf $proc pp_cron tab 2>log
		logged 'exit status 7'
		init=$(pgrep -P "$pid")
		lacks "$(ps -o stat= --ppid "$init")" Z
		kill "$init"
		exits 0
	done
}

@test "it runs on a read-only file system" {
	need_namespaces -rm
	echo '@reboot echo fine' >tab
	run -0 unshare -rm sh -c 'for d in "$T" /dev/shm; do mount --bind -o ro "$d" "$d"; done; cd "$T"; pp_cron --until-done tab'
	has "$output" "] fine"
}

@test "reload: adds, changes and removes; a bad file keeps its last good version; runs go on" {
	mkdir v1 v2
	job() { printf 'schedule: "%s"\ncommand: %s\n' "${3:-* * * * * *}" "'$2'" >"$1"; }
	job v1/tick.yml 'date +%s >>ticks'
	job v1/long.yml "$HOLD"
	job v1/slow.yml true '@every 1h'
	job v1/old.yml true
	ln -s v1 current
	daemon current
	ready
	slow() { pp_cron --status --json | json '[j["next_run"] for j in d["jobs"] if j["name"] == "slow"]'; }
	before=$(slow)
	echo 'schedule: [' >v1/tick.yml
	logged 'tick.yml: line .*last good version stays'
	cp v1/{long,slow,tick}.yml v2
	job v2/new.yml 'touch new'
	ln -s v2 next && mv -T next current
	PATIENCE=4 eventually test -e new
	kill -HUP "$pid"
	same "$(pp_cron --status --json | json '(*sorted(j["name"] for j in d["jobs"]), d["reload_errors"] > 0)')" "('long', 'new', 'slow', 'tick', True)"
	same "$(slow) $(wc -l <ready)" "$before 1"
	no_gaps ticks
}

@test "clock steps are logged and planned again, with no burst and no repeat" {
	printf '%s\n' "$EACH_SECOND echo \$PP_SCHEDULED_AT >>ticks" '0 0 * * * echo x >>daily' >tab
	more() { eventually has_lines $(($(wc -l <ticks) + $1)) ticks; }
	set_clock +0
	start "${ON_OUR_CLOCK[@]}" pp_cron tab 2>log
	eventually has_lines 2 ticks
	set_clock -2
	logged 'stepped back by 2s'
	more 1
	set_clock +2d
	logged 'stepped forward'
	logged 'missed its runs'
	more 1
	set_clock -365d
	more 2
	same "$(sort ticks | uniq -d)" ""
	(($(wc -l <ticks) < 15))
	[ ! -e daily ]
}

@test "--status and --run need no flags for one daemon, and --socket for two" {
	printf '%s\n' '# pp_cron: name=backup' "@yearly $HOLD; exit 4" >tab
	refuses 1 "cannot reach" pp_cron --status --socket absent
	daemon tab
	same "$(stat -c %a tmp/pp_cron-*/ tmp/pp_cron-*/*)" $'700\n600'
	quietly 0 pp_cron --run backup
	ready
	refuses 75 "running already" pp_cron --run backup
	refuses 1 "no job called 'x'" pp_cron --run x
	touch go
	logged failed
	has "$(pp_cron --status)" "backup  exit status 4"
	daemon tab
	refuses 1 "several daemons" pp_cron --status
	has "$(pp_cron --status --socket tmp/pp_cron-*/"$pid"-*)" "backup  -"
}

@test "HTTP: health, status without commands, limits, and no writes" {
	echo "$EACH_SECOND echo hidden" >tab
	daemon --listen 127.0.0.1:0 tab
	same "$(get /healthz) $(get /healhtz) $(get /health)" "ok ok ok"
	lacks "$(get /status; get /metrics)" hidden
	get /metrics | promtool check metrics
	has "$(get /metrics)" 'pp_cron_running_jobs{job_name="tab-'
	code() { curl -s -o /dev/null -w '%{http_code}' "${@:2}" "http://127.0.0.1:$(port)$1"; }
	same "$(code /x) $(code /status -X POST) $(code /health -H "X: $(printf %09000d 0)")" "404 501 431"
	refuses 1 "Address already in use" pp_cron --listen "127.0.0.1:$(port)" tab
}

@test "/healthz answers 503 while the loop is stuck" {
	table "" "0 0 1 1 * true"
	with_fault <<-'EOF'
		from periodic_tools.cron.planner import Planner
		def due(planner, now):
		    while os.path.exists("stuck"):
		        select.select([], [], [], 0.1)
		    return []
		Planner.due = due
	EOF
	# The clocks run five times as fast, so that ten seconds are soon over.
	start faketime -m -f "+0 x5" ./faulty.py --listen 127.0.0.1:0 tab 2>log
	logged "started with"
	health_is() { same "$(curl -s -o /dev/null -w '%{http_code}' "http://127.0.0.1:$(port)/healthz")" "$1"; }
	eventually health_is 200
	touch stuck
	eventually health_is 503
	rm stuck
	eventually health_is 200
}

@test "--run with a file ends its job before it leaves on an error of its own" {
	script job "$HOLD"
	table "" "@reboot ./job"
	with_fault <<-'EOF'
		from periodic_tools.core.jobs.runner import Owner
		def started(owner, run):
		    while not os.path.exists("ready"):
		        select.select([], [], [], 0.02)
		    raise RuntimeError("a bug")
		Owner.started = started
	EOF
	exits_with 1 ./faulty.py --run j tab 2>err 3>&-
	has "$(cat err)" "a bug"
	no_survivors
}

@test "a real Prometheus scrapes it and answers the usual queries" {
	cat >.rr.yaml <<-'EOF'
		metrics: {address: "127.0.0.1:0"}
		cron:
		  jobs:
		    - {name: good, schedule: "@every 1s", command: "true"}
		    - {name: slow, schedule: "@every 1s", command: "sleep 9", timeout: 100ms}
	EOF
	daemon .rr.yaml
	echo "scrape_configs: [{job_name: cron, scrape_interval: 500ms, static_configs: [{targets: ['127.0.0.1:$(port)']}]}]" >prometheus.yml
	start prometheus --config.file prometheus.yml --storage.tsdb.path data --web.listen-address 127.0.0.1:0 2>prometheus.log
	eventually grep -q 'Listening on.*127.0.0.1:[1-9]' prometheus.log
	server=$(grep -o '127.0.0.1:[1-9][0-9]*' prometheus.log | head -n 1)
	answers() { curl -fsS "http://$server/api/v1/query" --data-urlencode "query=$1" | grep "\"job_name\":\"$2\""; }
	p=roadrunner_cron
	PATIENCE=40 eventually answers "rate(${p}_executions_total{status=\"success\"}[5m]) / rate(${p}_executions_total[5m]) == 1" good
	eventually answers "increase(${p}_timeout_total[1h]) > 0" slow
	eventually answers "rate(${p}_execution_duration_seconds_sum[5m]) / rate(${p}_execution_duration_seconds_count[5m]) > 0.09" slow
	eventually answers "sum(${p}_running_jobs) by (job_name)" good
}

@test "a stalled log reader, a full disk, a noisy job and idle clients delay no start" {
	printf '%s\n' "$EACH_SECOND date +%s >>ticks; seq 50000" '@reboot yes' '# pp_cron: log_file=/dev/full' '@reboot yes' >tab
	mkfifo stalled
	exec 8<>stalled
	start pp_cron --listen 127.0.0.1:0 tab 2>stalled
	head -n 1 <&8 >log
	for _ in {1..80}; do exec {client}<>"/dev/tcp/127.0.0.1/$(port)"; done
	same "$(get /health) $((client > 0))" "ok 1"
	eventually has_lines 4 ticks
	no_gaps ticks
	(($(awk '/VmRSS/ { print $2 }' "/proc/$pid/status") < 60000))
	kill "$pid"
	exits 0
}

@test "a reload does not repeat the slot that a catch_up job is running" {
	table() { printf '%s\n' "# pp_cron: name=j catch_up=yes allow_overlap=yes $1" "$EACH_SECOND echo \$PP_SCHEDULED_AT >>slots; $HOLD" >tab; }
	table ''
	daemon --state state tab
	ready
	table repeat=100
	kill -HUP "$pid"
	ready 3
	same "$(sort slots | uniq -d)" ""
}
