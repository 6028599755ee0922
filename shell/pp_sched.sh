# Shell functions as parallel jobs, for bash and BusyBox ash. Source it; see pp_sched.sh(3).
# This side stores parameters, forks jobs and calls callbacks. pp_sched decides everything
# else; sched/shell/engine.py gives the protocol. Descriptors 55 to 59 are ours.
# shellcheck shell=bash disable=SC2086,SC2030,SC2031,SC2094

_sch_blanks=$' \t\n'
if [ ${#_sch_blanks} != 3 ] || [ -z "${RANDOM-}" ]; then
	echo "pp_sched.sh needs bash or BusyBox ash" >&2
	exit 1
fi
# ash keeps variables in a few chains, oldest first. Ours must come before thousands of parameters.
_sch_key='' _sch_names='' _sch_pair='' _sch_space='' _sch_rest='' _sch_wanted='' _sch_export='' _sch_value=''
_sch_verb='' _sch_job='' _sch_detail='' _sch_status='' _sch_tag_files='' _sch_tags='' _sch_pid=''
: "${_sch_may_abort=}${_sch_in_callback=}${_sch_signal=}${_sch_reporting=}${_sch_checked_space=}"
_sch_engine=${BASH_SOURCE:+${BASH_SOURCE%/*}/pp_sched}
case $_sch_engine in /*) ;; ?*) _sch_engine=$PWD/$_sch_engine ;; esac
[ -x "$_sch_engine" ] || _sch_engine=$(command -v pp_sched) || _sch_engine=pp_sched

# Checks and messages

_sch_error() {
	if [ -z "${_sch_reporting-}" ] && _sch_is_command "${SCHED_FAIL_MSG_CB-}"; then
		(_sch_reporting=1 _sch_may_abort='' IFS=$_sch_blanks && "$SCHED_FAIL_MSG_CB" "$1") || :
	else
		printf 'pp_sched: %s\n' "$1" >&2
	fi
	return 1
}

_sch_is_command() {
	case $1 in '' | -* | *["$_sch_blanks"]*) return 1 ;; esac
	command -v "$1" >/dev/null
}

# KIND TEXT. Only text that passes may become part of a variable's name.
_sch_check_name() {
	case $2 in '' | *[!A-Za-z0-9_]*) ;; *) [ ${#2} -gt 2020 ] || return 0 ;; esac
	_sch_error "invalid $1 '${2//[$_sch_blanks]/ }': use 1 to 2020 letters, digits or underscores"
}

_sch_check_destination() {
	case $1 in
	'' | [0-9]* | *[!A-Za-z0-9_]* | IFS | DO_JOB_CB | JOB_DONE_CB | JOB_TERM_CB | sch_* | _sch_* | SCH_* | SCHED_*)
		_sch_error "cannot put a parameter in the variable '$1'"
		;;
	esac
}

# Parameters. The lengths in a key keep one job's names apart from another's.

_sch_find_key() {
	local _sch_space="${SCHED_ID-}"
	[ -z "$_sch_space" ] || _sch_check_name SCHED_ID "$_sch_space" || return 1
	_sch_check_name "job ID" "$1" && _sch_key=${#_sch_space}_${_sch_space}_${#1}_$1
}

# Sets _sch_names to the parameter names under _sch_key, each followed by a space.
_sch_find_names() { eval "_sch_names=\${_sch_n$_sch_key-}"; }

# COMMAND LIST: calls the command with each word, whatever IFS is.
_sch_each() {
	local _sch_rest="$2"
	while [ -n "$_sch_rest" ]; do
		"$1" "${_sch_rest%% *}" || return 1
		_sch_rest=${_sch_rest#* }
	done
}

job_set_params() {
	local _sch_key _sch_names _sch_pair
	_sch_find_key "${1-}" || return 1
	[ $# -gt 1 ] || _sch_error "job_set_params $1: no name=value given" || return 1
	shift
	for _sch_pair; do
		case $_sch_pair in *=*) ;; *) _sch_error "job_set_params: '$_sch_pair' is not name=value" || return 1 ;; esac
		_sch_check_name "parameter name" "${_sch_pair%%=*}" || return 1
	done
	_sch_find_names
	for _sch_pair; do
		eval "_sch_p${_sch_key}_${_sch_pair%%=*}=\${_sch_pair#*=}"
		case " $_sch_names" in *" ${_sch_pair%%=*} "*) ;; *) _sch_names="$_sch_names${_sch_pair%%=*} " ;; esac
	done
	eval "_sch_n$_sch_key=\$_sch_names"
}

job_get_params() {
	local _sch_key _sch_names _sch_wanted _sch_export=
	[ "${1-}" != -export ] || { _sch_export='export' && shift; }
	_sch_find_key "${1-}" || return 1
	[ $# -gt 1 ] || _sch_error "job_get_params $1: no parameter named" || return 1
	shift
	_sch_find_names
	for _sch_wanted; do
		if [ "$_sch_wanted" = sch_all ]; then
			_sch_each _sch_check_destination "$_sch_names"
		else
			_sch_check_name "parameter name" "${_sch_wanted#*=}" && _sch_check_destination "${_sch_wanted%%=*}"
		fi || return 1
	done
	for _sch_wanted; do
		if [ "$_sch_wanted" = sch_all ]; then _sch_each _sch_fetch "$_sch_names"; else _sch_fetch "$_sch_wanted"; fi
	done
}

_sch_fetch() { eval "$_sch_export ${1%%=*}=\"\${_sch_p${_sch_key}_${1#*=}-}\""; }

job_set_timeout() {
	local _sch_key _sch_value="${2-}"
	_sch_find_key "${1-}" || return 1
	_sch_value=${_sch_value#"${_sch_value%%[!0]*}"}
	case $#:$_sch_value in
	2:*[!0-9]* | 2:???????????????????*) ;;
	2:?*) eval "_sch_t$_sch_key=\$_sch_value" && return 0 ;;
	esac
	_sch_error "job_set_timeout $1: give whole seconds from 1, in 18 digits at most, not '${2-}'"
}

jobs_init() {
	local _sch_key _sch_names _sch_ids
	for _sch_ids; do
		case $_sch_ids in *[!A-Za-z0-9_"$_sch_blanks"]*) _sch_check_name "job ID in" "$_sch_ids" || return 1 ;; esac
	done
	for _sch_ids; do _sch_split _sch_clear "$_sch_ids" || return 1; done
}

# COMMAND TEXT: calls the command with the words of a text that holds no glob character.
_sch_split() {
	local _sch_ifs="${IFS-$_sch_blanks}" _sch_command="$1" IFS="$_sch_blanks"
	set -- $2
	IFS=$_sch_ifs
	"$_sch_command" "$@"
}

_sch_clear() {
	local _sch_id
	for _sch_id; do
		_sch_find_key "$_sch_id" || return 1
		_sch_find_names
		_sch_each _sch_unset "$_sch_names"
		unset "_sch_n$_sch_key" "_sch_t$_sch_key"
	done
}

_sch_unset() { unset "_sch_p${_sch_key}_$1"; }

# Requests to pp_sched

_sch_send() { printf '%s\n' "$1" >&57 2>/dev/null || :; }

# Skips to the answer that starts with this word, and leaves its rest in _sch_answer.
_sch_await() {
	while IFS= read -r -u 58 _sch_answer; do
		case $_sch_answer in *"$1:"*) _sch_answer=${_sch_answer#*:} && return 0 ;; esac
	done
	return 1
}

jobs_abort() {
	local _sch_id
	[ -n "${_sch_may_abort-}" ] || _sch_error "jobs_abort works only in JOB_DONE_CB and SCHED_DISPATCH_TICK_CB" || return 1
	for _sch_id; do
		if _sch_check_name "job ID" "$_sch_id"; then _sch_send "abort $_sch_id"; fi
	done
}

sched_use_job_term() {
	local _sch_quiet=
	[ "${1-}" != -q ] || { _sch_quiet=1 && shift; }
	case ${1-} in auto | cgroup | children | ppid) JOB_TERM_CB=sched_job_term_$1 && return 0 ;; esac
	JOB_TERM_CB=
	[ -z "$_sch_quiet" ] && _sch_error "unknown way to end jobs '${1-}'; use auto, cgroup, children or ppid"
}

sched_job_term_ppid() {
	local _sch_answer _sch_out="${2-}" IFS=' '
	case $1 in
	init) _sch_send killing ;;
	term | sweep)
		_sch_send "$*"
		_sch_await killed && _sch_check_name variable "$_sch_out" && eval "$_sch_out=\$_sch_answer"
		;;
	esac
}

sched_job_term_cgroup() {
	if [ "$1" = cleanup ]; then sched_job_term_ppid sweep "$2"; else sched_job_term_ppid "$@"; fi
}

sched_job_term_children() { sched_job_term_ppid "$@"; }
sched_job_term_auto() { sched_job_term_cgroup "$@"; }

# The scheduler's process

schedule_jobs() {
	local _sch_name _sch_value
	IFS=$_sch_blanks
	for _sch_name in SCHED_FAIL_MSG_CB DO_JOB_CB JOB_DONE_CB SCHED_DISPATCH_TICK_CB SCHED_FINALIZE_CB JOB_TERM_CB; do
		eval "_sch_value=\${$_sch_name-}"
		[ -z "$_sch_value" ] && [ "$_sch_name" != DO_JOB_CB ] || _sch_is_command "$_sch_value" ||
			_sch_error "$_sch_name must name one function or command, not '$_sch_value'" || exit 1
	done
	_sch_check_space || exit 1
	_sch_adapt
	_sch_may_abort='' _sch_in_callback='' _sch_signal=''
	trap '_sch_signalled 83' USR1
	trap '_sch_signalled 84' INT TERM
	trap : PIPE
	_sch_connect "${1-}" || exit 1
	[ $# -eq 0 ] || shift
	if [ -n "${JOB_TERM_CB-}" ]; then "$JOB_TERM_CB" init || _sch_error "$JOB_TERM_CB init failed" || exit 1; fi
	trap '_sch_finish "$?"' EXIT
	_sch_serve "$@"
}

# pp_sched_mini.sh replaces these two.
_sch_adapt() { :; }
_sch_has_term() { [ -n "${JOB_TERM_CB-}" ]; }

# A callback may change SCHED_ID, which becomes part of a variable's name.
_sch_check_space() {
	[ -z "${SCHED_ID-}" ] || _sch_check_name SCHED_ID "$SCHED_ID" || return 1
	_sch_checked_space=${SCHED_ID-}
}

_sch_find_pid() {
	_sch_pid=${BASHPID-}
	[ -n "$_sch_pid" ] || IFS=' ' read -r _sch_pid _sch_value </proc/self/stat
}

_sch_connect() {
	local _sch_folder _sch_outer_fifo="${_sch_fifo-}"
	_sch_fifo=${SCHED_FIFO-}
	{ true 63</dev/null; } 2>/dev/null || _sch_error "schedule_jobs needs a ulimit -n of 64 or more" || return 1
	_sch_find_pid
	_sch_folder=${TMPDIR:-/tmp}/pp_sched.$_sch_pid.$RANDOM$RANDOM
	command -p mkdir -m 700 "$_sch_folder" 2>/dev/null || _sch_error "cannot create the folder $_sch_folder" || return 1
	if command -p mkfifo -m 600 "$_sch_folder/up" "$_sch_folder/down"; then
		# Opening for both reading and writing never blocks. A callback's `wait` must not see pp_sched.
		exec 55<>"$_sch_folder/up" 56<>"$_sch_folder/down" 57>"$_sch_folder/up" 58<"$_sch_folder/down"
		[ "$_sch_fifo" != "$_sch_outer_fifo" ] || SCHED_FIFO=
		(
			exec 4<"$_sch_folder/up" >&56 55<&- 56>&- 57>&- 58<&-
			"$_sch_engine" --serve-shell "$_sch_folder" "$_sch_pid" "${SCHED_MAX_JOBS-}" "${SCHED_TIMEOUT_S:-900}" \
				"${SCHED_IDLE_TIMEOUT_S:-300}" "${SCHED_JOB_TIMEOUT_S-}" "${SCHED_FIFO-}" 3<<-EOF &
					$1
				EOF
		)
		exec 55<&- 56>&-
		_sch_await hello || { [ -n "$_sch_signal" ] && _sch_await hello; } || _sch_answer="cannot start $_sch_engine"
	else
		_sch_answer="cannot create FIFOs in $_sch_folder"
	fi
	case $_sch_answer in /proc/*) _sch_tag_files=${_sch_answer%% *} _sch_tags=${_sch_answer#* } && return 0 ;; esac
	[ ! -e "$_sch_folder" ] || command -p rm -rf "$_sch_folder"
	_sch_error "$_sch_answer"
}

# In our own code a signal only leaves word, so that no job is started and not reported.
_sch_signalled() {
	[ -z "$_sch_in_callback" ] || exit "$1"
	_sch_signal=$1
	_sch_send wake 2>/dev/null
}

_sch_serve() {
	local _sch_verb _sch_job _sch_detail _sch_status _sch_key _sch_names
	_sch_forked=
	if [ -n "${JOB_DONE_CB-}${SCHED_DISPATCH_TICK_CB-}" ]; then _sch_shield_jobs; else _sch_send plain; fi
	if _sch_has_term; then _sch_send sparing; fi
	_sch_send ready
	while [ -z "$_sch_signal" ] && IFS=' ' read -r -u 58 _sch_verb _sch_job _sch_detail && [ -z "$_sch_signal" ]; do
		case $_sch_verb in
		start)
			[ "${SCHED_ID-}" = "$_sch_checked_space" ] || _sch_check_space || _sch_finish 1
			{ _sch_run_job "$@"; } & # before it forks a simple command, bash walks all its variables
			_sch_key=$_sch_checked_space
			eval "_sch_detail=\${_sch_t${#_sch_key}_${_sch_key}_${#_sch_job}_$_sch_job-}"
			_sch_status="started $! $_sch_detail"
			[ -z "$_sch_forked" ] || _sch_forked="$_sch_forked$! "
			[ -z "${SCHED_DISPATCH_TICK_CB-}" ] || _sch_call_back "$SCHED_DISPATCH_TICK_CB" "$_sch_job" || :
			;;
		reap)
			[ -z "$_sch_forked" ] || _sch_forked=${_sch_forked/ $_sch_detail / }
			wait "$_sch_detail" 2>/dev/null && _sch_detail=0 || _sch_detail=$?
			_sch_status="exited $_sch_detail"
			[ -z "${JOB_DONE_CB-}" ] || _sch_job_done "$_sch_detail" || _sch_finish "$?"
			;;
		expired)
			_sch_status=
			_sch_terminate term "$_sch_detail"
			[ -z "${JOB_DONE_CB-}" ] || _sch_job_done 124 "$_sch_detail" || _sch_finish "$?"
			;;
		aborted) _sch_status= && _sch_terminate term "$_sch_detail" ;;
		error) _sch_status= && { _sch_error "$_sch_detail" || :; } ;;
		stop) _sch_finish "$_sch_job" ;;
		esac
		echo "$_sch_status"$'\nready' >&57 || :
	done
	_sch_finish "${_sch_signal:-1}"
}

# Jobs are children of this shell, so a callback's bare `wait` would wait for them too, and take their statuses.
# From here on _sch_forked lists the jobs that we have yet to reap, with a space on each side of each pid.
_sch_shield_jobs() {
	_sch_forked=' '
	# shellcheck disable=SC2317
	wait() {
		if [ $# = 0 ] && [ -n "$_sch_in_callback" ]; then _sch_split _sch_wait_for_own "$(jobs -p)"; else command wait "$@"; fi
	}
}

_sch_wait_for_own() {
	local _sch_pid
	for _sch_pid; do
		case $_sch_forked in *" $_sch_pid "*) ;; *) command wait "$_sch_pid" || : ;; esac
	done
}

_sch_run_job() {
	exec 57>&- 58<&- 59<"$_sch_tag_files/${_sch_detail% *}"
	export PP_ATTEMPT=1 PP_JOB_TAGS="$_sch_tags.${_sch_detail#* }"
	if [ -n "${JOB_TERM_CB-}" ]; then
		_sch_find_pid
		"$JOB_TERM_CB" setup "$_sch_job" "$_sch_pid" || exit "$?"
	fi
	[ "${SCHED_AUTO_PARAMS-}" != 1 ] || job_get_params -export "$_sch_job" sch_all || exit 1
	if [ -n "${SCHED_INNER_SUBSHELL-}" ]; then ("$DO_JOB_CB" "$_sch_job" "$@"); else "$DO_JOB_CB" "$_sch_job" "$@"; fi
	exit "$?"
}

# Sends the news in _sch_status first, since the callback may take long, or exit.
_sch_call_back() {
	local _sch_may_abort=1 _sch_in_callback=1
	_sch_send "$_sch_status"
	_sch_status=
	[ -z "$_sch_signal" ] || exit "$_sch_signal"
	"$@"
}

_sch_job_done() {
	if [ "${SCHED_AUTO_PARAMS-}" = 1 ] && _sch_find_key "$_sch_job" && _sch_find_names && [ -n "$_sch_names" ] &&
		_sch_reporting=1 _sch_each _sch_check_destination "$_sch_names" 2>/dev/null; then
		local _sch_export=export
		eval "local $_sch_names"
		_sch_each _sch_fetch "$_sch_names"
	fi
	_sch_call_back "$JOB_DONE_CB" "$_sch_job" "$@"
}

# term PIDS, or cleanup ''
_sch_terminate() {
	local _sch_action="$1" sch_gone=
	[ -n "${JOB_TERM_CB-}" ] || return 0
	_sch_split _sch_call_term "$2" || :
	_sch_send "gone ${sch_gone//[$_sch_blanks]/ }"
}

_sch_reap() {
	local _sch_pid
	for _sch_pid; do
		if wait "$_sch_pid" 2>/dev/null; then _sch_send "reaped $_sch_pid 0"; else _sch_send "reaped $_sch_pid $?"; fi
	done
}

_sch_call_term() { "$JOB_TERM_CB" "$_sch_action" sch_gone "$@"; }

# STATUS. It may run in a trap, where a bare `return` or `exit` gives the status from before the trap.
_sch_finish() {
	local _sch_status="$1" _sch_answer _sch_may_abort=
	trap - EXIT
	trap '' USR1 INT TERM
	_sch_send finish
	if _sch_await unreaped; then _sch_split _sch_reap "$_sch_answer"; fi
	_sch_await running || _sch_error "pp_sched has died, so the jobs' outcomes are lost" || exit 1
	[ -z "$_sch_answer" ] || _sch_terminate term "$_sch_answer"
	_sch_terminate cleanup ''
	if [ -n "${SCHED_FINALIZE_CB-}" ]; then
		_sch_finalize "$_sch_status" && _sch_status=0 || _sch_status=$?
	elif [ -z "${JOB_DONE_CB-}" ]; then # no callback has heard of the failures
		_sch_send summary
		if _sch_await summary && [ -n "$_sch_answer" ]; then
			_sch_error "$_sch_answer" || [ "$_sch_status" != 0 ] || _sch_status=123
		fi
	fi
	_sch_leave
	exit "$_sch_status"
}

_sch_finalize() {
	_sch_send lists
	while [ $# -lt 8 ]; do
		_sch_await list || _sch_error "pp_sched has died, so the jobs' outcomes are lost" || exit 1
		set -- "$@" "$_sch_answer"
	done
	trap - USR1 INT TERM PIPE
	trap _sch_leave EXIT
	"$SCHED_FINALIZE_CB" "$@"
}

# pp_sched ends the jobs that still run, and then closes its FIFO. If we die without a word, it does the same.
_sch_leave() {
	trap '' PIPE
	_sch_send bye
	while read -r -u 58 _sch_answer; do :; done
}
