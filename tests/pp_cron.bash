# Shared by the tests of the running daemon.
# shellcheck shell=bash disable=SC2034
EACH_SECOND='* * * * * * *'
export no_proxy=127.0.0.1

daemon() {
	rm -f log
	start pp_cron "$@" 2>log
	eventually grep -qs 'started with' log
}

# daemon_at DATE ARGUMENT...: with the wall clock starting there.
daemon_at() {
	rm -f log
	start env FAKETIME_DONT_FAKE_MONOTONIC=1 faketime -m "$1" sh -c 'echo $$ >pid; exec pp_cron "$@"' sh "${@:2}" 2>log
	eventually grep -qs 'started with' log
}

# daemon_until DATE ARGUMENT...: it starts an hour before, and then the clock jumps there.
daemon_until() {
	rm -f log
	set_clock "$1 1 hour ago"
	start "${ON_OUR_CLOCK[@]}" sh -c 'echo $$ >pid; exec pp_cron "$@"' sh "${@:2}" 2>log
	eventually grep -qs 'started with' log
	set_clock "$1"
	logged 'stepped forward'
}

stop_daemon() {
	if [[ -e pid ]]; then kill "$(cat pid)" && rm pid; else kill "$pid"; fi
	exits 0
}

logged() { eventually grep -q -- "$1" log; }
port() { sed -n 's/.*serving HTTP on port \([0-9]*\).*/\1/p' log; }
get() { curl -fsS "http://127.0.0.1:$(port)$1"; }
no_gaps() { awk 'NR > 1 && int($1) != last + 1 { exit 1 } { last = int($1) }' "$1"; }

# table KEYS LINE: a crontab with the one job j.
table() { printf '# pp_cron: name=j %s\n%s\n' "$1" "$2" >tab; }

# once KEYS COMMAND [OPTION...]: runs one job to its end.
once() {
	table "$1" "@reboot $2"
	run --separate-stderr pp_cron --until-done "${@:3}" tab 3>&-
}

# Writes faulty.py: a pp_cron that first runs the Python on stdin, for faults that no input can cause.
with_fault() {
	{
		head -n 1 "$(command -v pp_cron)"
		echo "import os, runpy, select"
		cat
		echo "runpy.run_path('$(command -v pp_cron)', run_name='__main__')"
	} >faulty.py
	chmod +x faulty.py
}

# outcomes [OPTION...]: those of the history, on one line.
outcomes() { pp_cron --history --json "$@" | json '" ".join(run["outcome"] for run in d)'; }
history_is() { same "$(outcomes "${@:2}")" "$1"; }

# field NAME [OPTION...]: of the first job's status.
field() { pp_cron --status --json "${@:2}" | json "d['jobs'][0]['$1']"; }
