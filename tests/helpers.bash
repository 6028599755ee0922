# Shared by the bats files. Each test works in a folder of its own.
#
# bash ignores a failure inside an && list, a pipeline or "$(...)". So a check that fails also leaves a note in a file,
# and teardown fails the test if there is one. A command that fails inside "$(...)" leaves a note too. Where that
# failure is expected, say so: "$(exits_with 1 COMMAND)". A file with its own teardown must end it with common_teardown.
# shellcheck shell=bash disable=SC2034
bats_require_minimum_version 1.5.0
PROJECT=$(cd "$BATS_TEST_DIRNAME/.." && pwd)

setup() { common_setup; }
teardown() { common_teardown; }

common_setup() {
	cd "$BATS_TEST_TMPDIR" || return
	mkdir tmp
	export T=$BATS_TEST_TMPDIR TZ=UTC TMPDIR=$BATS_TEST_TMPDIR/tmp XDG_RUNTIME_DIR=$BATS_TEST_TMPDIR/tmp
	export PERIODIC_LOGDIR=$T/log PERIODIC_TIMEDIR=$T/times PERIODIC_LOCKFILE=$T/periodic.lock PERIODIC_NICE=0
	export STARTED_BY_TEST=$BATS_TEST_TMPDIR PATH=$PROJECT/tests/tools/bin:$PATH
	set -o pipefail
	watch_substitutions
}

common_teardown() {
	end_survivors
	[[ ! -e $BATS_TEST_TMPDIR.failures ]] || { cat "$BATS_TEST_TMPDIR.failures" && return 1; }
}

# fail LINE...: fails the test, wherever it is called. Under `eventually` it only fails that try.
fail() {
	if [[ -z ${only_trying-} ]]; then
		printf '%s\n' "$(place_in_test):" "$@" >>"$BATS_TEST_TMPDIR.failures"
	fi
	return 1
}

place_in_test() {
	local frame
	for frame in "${!BASH_SOURCE[@]}"; do
		[[ ${BASH_SOURCE[frame]} != */helpers.bash ]] || continue
		echo "${BATS_TEST_FILENAME##*/}, line ${BASH_LINENO[frame - 1]}"
		return
	done
}

# bash turns -e off inside "$(...)", but still runs the ERR trap there. Elsewhere the trap of bats stays in charge.
watch_substitutions() {
	local -a old_trap
	eval "old_trap=($(trap -p ERR))"
	# shellcheck disable=SC2064
	trap "case \$- in *e*) ${old_trap[2]} ;; *) note_dropped_status \$? \"\$BASH_COMMAND\" ;; esac" ERR
}

note_dropped_status() { ((BASH_SUBSHELL == 0)) || fail "status $1 inside \$(...), at or before: $2" || true; }

# exits_with STATUS COMMAND...: passes the output on.
exits_with() {
	local got=0
	"${@:2}" || got=$?
	((got == $1)) || fail "status $got, not $1: ${*:2}"
}

# The pids of the live programs that this test started; only they inherit its variable.
survivors() (
	unset STARTED_BY_TEST
	grep -lszxF "STARTED_BY_TEST=$T" /proc/[0-9]*/environ | cut -d/ -f3 || true
)

no_survivors() {
	local pids
	pids=$(survivors)
	[[ -z $pids ]] || fail "still alive:" "$(ps -o pid,args -p "${pids//$'\n'/,}" || true)"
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

# The pauses grow to a quarter of a second, since each try takes processor time from the other tests.
eventually() {
	local deadline=$((SECONDS + ${PATIENCE:-30})) pause=20
	until only_trying=1 "$@" >/dev/null; do
		if ((SECONDS >= deadline)); then
			"$@" || fail "never true: $*"
			return
		fi
		sleep "${pause}e-3"
		pause=$((pause < 200 ? pause * 5 / 4 : 250))
	done
}

same() { [[ $1 == "$2" ]] || fail "got:      $1" "expected: $2"; }
has() { [[ $1 == *"$2"* ]] || fail "got:     $1" "without: $2"; }
lacks() { [[ $1 != *"$2"* ]] || fail "got:  $1" "with: $2"; }
words() { tr '\n' ' ' <"$1" | sed 's/ $//'; }
has_lines() { [[ -f $2 ]] && (($(wc -l <"$2") >= $1)); }
json() { python3 -S -c 'import json,sys; d=json.load(sys.stdin); print(eval(sys.argv[1]))' "$1"; }
milliseconds() { echo $((${EPOCHREALTIME/./} / 1000)); }

# bats waits for every process that holds descriptor 3.
without_bats_pipe() { "$@" 3>&-; }

# quietly STATUS COMMAND...: this status, and nothing on stderr.
quietly() {
	run "-$1" --separate-stderr without_bats_pipe "${@:2}" || true
	same "$status:$stderr" "$1:"
}

# refuses STATUS TEXT COMMAND...: this status, and one line on stderr that holds TEXT.
refuses() {
	run "-$1" --separate-stderr without_bats_pipe "${@:3}" || true
	if ((status != $1 || ${#stderr_lines[@]} != 1)) || [[ $stderr != *"$2"* ]]; then
		fail "ran:      ${*:3}" "got:      status $status, $stderr" "expected: status $1, one line with: $2"
	fi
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
HOLD='echo $$ >>"$T/ready"; until [ -e "$T/go" ]; do sleep 0.05; done'
ready() { eventually has_lines "${1:-1}" ready; }

# Shell code that leaves processes behind in each way that a timeout must undo.
SPRAWL='(trap "" TERM; sleep 300) & setsid sleep 300 & (env -i STARTED_BY_TEST="$T" setsid sleep 300 &); echo $$ >>"$T/ready"; wait'

need_namespaces() { unshare "$@" true 2>/dev/null || skip "needs unshare $*"; }

# For root, which ignores permissions: the same files, seen as an ordinary user.
as_user() { if ((EUID)); then "$@"; else unshare --map-user=1000 --map-group=1000 "$@"; fi; }

# at DATE COMMAND...: with the wall clock starting there.
at() { FAKETIME_DONT_FAKE_MONOTONIC=1 faketime "$@"; }

# "${ON_OUR_CLOCK[@]}" COMMAND...: its wall clock follows set_clock. A test that must pass some moment sets the clock
# once the command is up, since no head start is long enough on a busy machine.
ON_OUR_CLOCK=(sh -c 'FAKETIME_DONT_FAKE_MONOTONIC=1 FAKETIME_NO_CACHE=1 FAKETIME_TIMESTAMP_FILE=$T/clock \
	exec faketime -m -f +0 env -u FAKETIME "$@"' sh)

# set_clock DATE, or set_clock +SECONDS or -SECONDS from the true time.
set_clock() {
	local offset=$1
	[[ $1 == [+-]* ]] || printf -v offset %+d $(($(date -d "$1" +%s) - EPOCHSECONDS))
	echo "$offset" >"$T/clock.new"
	mv "$T/clock.new" "$T/clock"
}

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
