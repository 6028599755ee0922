# pp_sched.sh for scripts written for the mini variant of its API; see pp_sched.sh(3).
# shellcheck shell=bash source=shell/pp_sched.sh disable=SC2034
_sch_library=${BASH_SOURCE:+${BASH_SOURCE%/*}/pp_sched.sh}
[ -f "$_sch_library" ] || _sch_library=pp_sched.sh
. "$_sch_library"

_sch_adapt() {
	SCHED_AUTO_PARAMS=1
	[ "${JOB_TERM_CB-}" = _sch_mini_term ] || _sch_per_pid=${JOB_TERM_CB-}
	JOB_TERM_CB=_sch_mini_term
}

_sch_has_term() { [ -n "$_sch_per_pid" ]; }

_sch_mini_term() {
	if [ "$1" = term ] && [ -n "$_sch_per_pid" ]; then
		for _sch_pid in "$@"; do
			case $_sch_pid in [0-9]*) "$_sch_per_pid" "$_sch_pid" || : ;; esac
		done
	fi
	[ -z "${SCHED_AUTO_JOB_TERM-}" ] || sched_job_term_ppid "$@"
}
