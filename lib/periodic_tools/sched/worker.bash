# One bash that forks a subshell for each job; workers.py is the other side.
# A byte on $2 says that a request is in $3, with fields that are lines if the byte is L and
# otherwise end in NUL: the numbers of pp_sched's descriptors for the job's tag file, stdout
# and stderr, a count of variables, the variables, then the command. The answer on $4 is the
# job's status. The job has its tag file as $5, and $6 closes what only the worker may keep.
# shellcheck shell=bash
__pp_fds=$1/fd __pp_wake=$2 __pp_request=$3
__pp_private="$2<&- $3<&- $6 $5<\"\$__pp_fds/\${__pp_fields[0]}\""
if [[ $7 == raw ]]; then
	exec {__pp_stdout}>&1 {__pp_stderr}>&2
	__pp_private+=" >&$__pp_stdout- 2>&$__pp_stderr-"
else
	# shellcheck disable=SC2016
	__pp_private+=' >"$__pp_fds/${__pp_fields[1]}" 2>"$__pp_fds/${__pp_fields[2]}"'
fi
eval "pp_sched_code() { :; $8
}"
eval "exec >&$4- 2>/dev/null" # bash would announce each job that a signal ends
set --

eval 'while builtin read -r -N 1 -u "$__pp_wake" __pp_form; do
	case $__pp_form in
	L) builtin mapfile -t -u "$__pp_request" __pp_fields ;;
	*) builtin mapfile -d "" -t -u "$__pp_request" __pp_fields ;;
	esac
	(
		builtin export "${__pp_fields[@]:4:__pp_fields[3]}" || exit
		"${__pp_fields[@]:4+__pp_fields[3]}"
	) '"$__pp_private"'
	builtin echo "$?"
done'
