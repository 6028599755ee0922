# Shared by the bats files. Each test works in a folder of its own.
# shellcheck shell=bash disable=SC2034
bats_require_minimum_version 1.5.0
PROJECT=$(cd "$BATS_TEST_DIRNAME/.." && pwd)

setup() { common_setup; }
teardown() { end_survivors; }

common_setup() {
	cd "$BATS_TEST_TMPDIR" || return
	mkdir tmp
	export T=$BATS_TEST_TMPDIR TZ=UTC TMPDIR=$BATS_TEST_TMPDIR/tmp XDG_RUNTIME_DIR=$BATS_TEST_TMPDIR/tmp
	export PERIODIC_LOGDIR=$T/log PERIODIC_TIMEDIR=$T/times PERIODIC_LOCKFILE=$T/periodic.lock PERIODIC_NICE=0
	export STARTED_BY_TEST=$BATS_TEST_TMPDIR
}

# The pids of the live programs that this test started; only they inherit its variable.
survivors() {
	env -u STARTED_BY_TEST grep -lszxF "STARTED_BY_TEST=$T" /proc/[0-9]*/environ | env -u STARTED_BY_TEST cut -d/ -f3
}

no_survivors() {
	local pids
	pids=$(survivors)
	[[ -z $pids ]] || { ps -o pid,args -p "${pids//$'\n'/,}" && return 1; }
}

end_survivors() {
	local pid
	for pid in $(survivors); do kill -KILL "$pid" 2>/dev/null || true; done
}

# start COMMAND...: in the background, with INT as a foreground command has it. Sets $pid.
start() {
	env --default-signal=INT,QUIT "$@" 3>&- &
	pid=$!
}

# exits STATUS [PID]: the background command ends with this status.
exits() {
	local got=0
	eventually is_gone "${2:-$pid}"
	wait "${2:-$pid}" || got=$?
	same "$got" "$1"
}

is_gone() { ! grep -qs '^State:.[^Z]' "/proc/$1/status"; }
is_alive() { ! is_gone "$1"; }
is_stopped() { grep -qs '^State:.T' "/proc/$1/status"; }

eventually() {
	local deadline=$((SECONDS + ${PATIENCE:-15}))
	until "$@" >/dev/null; do
		((SECONDS < deadline)) || { "$@" || { echo "never true: $*" && return 1; }; }
		sleep 0.02
	done
}

same() { [[ $1 == "$2" ]] || { printf 'got:      %s\nexpected: %s\n' "$1" "$2" && return 1; }; }
has() { [[ $1 == *"$2"* ]] || { printf 'got:     %s\nwithout: %s\n' "$1" "$2" && return 1; }; }
lacks() { [[ $1 != *"$2"* ]] || { printf 'got:  %s\nwith: %s\n' "$1" "$2" && return 1; }; }
words() { tr '\n' ' ' <"$1" | sed 's/ $//'; }
has_lines() { [[ -f $2 ]] && (($(wc -l <"$2") >= $1)); }
json() { python3 -c 'import json,sys; d=json.load(sys.stdin); print(eval(sys.argv[1]))' "$1"; }
milliseconds() { echo $((${EPOCHREALTIME/./} / 1000)); }

# quietly STATUS COMMAND...: this status, and nothing on stderr.
quietly() {
	run --separate-stderr "${@:2}" 3>&-
	same "$status:$stderr" "$1:"
}

# refuses STATUS TEXT COMMAND...: this status, and one line on stderr that holds TEXT.
refuses() {
	run "-$1" --separate-stderr "${@:3}" 3>&-
	has "$stderr" "$2"
	same "${#stderr_lines[@]}" 1
}

# script PATH CODE
script() {
	[[ $1 != */* ]] || mkdir -p "${1%/*}"
	printf '#!/bin/bash\n%s\n' "$2" >"$1"
	chmod +x "$1"
}

# part PATH [CODE]: a script that first notes its name in ./ran.
part() { script "$1" "echo $(basename "$1" .sh) >>$T/ran; ${2-}"; }

# Shell code for a child: say that it is ready, then wait for the file ./go.
HOLD='echo $$ >>"$T/ready"; until [ -e "$T/go" ]; do sleep 0.02; done'
ready() { eventually has_lines "${1:-1}" ready; }

# Shell code that leaves processes behind in each way that a timeout must undo.
SPRAWL='(trap "" TERM; sleep 300) & setsid sleep 300 & (env -i STARTED_BY_TEST="$T" setsid sleep 300 &); echo $$ >>"$T/ready"; wait'

need_namespaces() { unshare "$@" true 2>/dev/null || skip "needs unshare $*"; }

# For root, which ignores permissions: the same files, seen as an ordinary user.
as_user() { if ((EUID)); then "$@"; else unshare --map-user=1000 --map-group=1000 "$@"; fi; }

# at DATE COMMAND...: with the wall clock starting there.
at() { FAKETIME_DONT_FAKE_MONOTONIC=1 faketime "$@"; }

fake_mail() {
	script bin/mail "printf '%s\n' \"\$@\" >>$T/mail.args; cat >>$T/mail.body; ${1-}"
	PATH=$T/bin:$PATH
}

# An interactive bash on an 80-column terminal.
terminal() {
	tmux -S "$T/tmux" -f /dev/null new-session -d -x 80 -y 40 "PS1='$ ' PATH='$PATH' bash --norc" 3>&-
	eventually shows '$' # keys typed before the prompt would be echoed twice
}
keys() { tmux -S "$T/tmux" send-keys "$@"; }
screen() { tmux -S "$T/tmux" capture-pane -p; }
shows() { has "$(screen)" "$1"; }
