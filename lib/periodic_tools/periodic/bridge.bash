# Sources a config, writes what it set to descriptor $3, then waits for $4 to close, so that
# the config's EXIT trap and descriptors last as long as the run. bridge.py reads the report.
# shellcheck shell=bash disable=SC2016,SC2317
__pp_config=$1 __pp_source=$2 __pp_report=$3 __pp_hold=$4 __pp_now=$5
set --

# Runs before each command, so text built from PP_DATE after `export TZ=...` is right too.
__pp_follow_zone() {
	local name format value
	__pp_zone=${TZ-}
	for name in PP_DATE:%Y%m%d PP_DATETIME:%Y%m%d_%H%M%S PERIODIC_DAY:%a; do
		format=${name#*:} name=${name%%:*}
		if [[ ${!name-} == "${__pp_ours[$name]-${!name-}}" ]]; then
			builtin printf -v value "%($format)T" "$__pp_now"
			__pp_ours[$name]=$value
			builtin export "$name=$value"
		fi
	done
}

__pp_failed() {
	if [[ -z $3 ]]; then
		set +e # `source` returned the status of a last line such as `[ -d x ] && A=1`
	elif [[ $- == *e* ]] && ((BASH_SUBSHELL == 0)); then
		# Not the command's text, which may hold a password.
		builtin printf 'periodic: %s: line %s: a command failed with status %s\n' \
			"${3/#"$__pp_source"/$__pp_config}" "$2" "$1" >&2
		exit 111
	fi
}

__pp_write_report() {
	local __pp_name __pp_key IFS=$'\n'
	for __pp_name in "${!PERIODIC_@}"; do
		local -n __pp_value=$__pp_name
		for __pp_key in "${!__pp_value[@]}"; do
			builtin printf '%s\0' "$__pp_name" "$__pp_key" "${__pp_value[$__pp_key]}"
		done
	done
	builtin printf '\0\0\0'
	builtin umask
	builtin pwd -P
	builtin printf '\0'
	if [[ ${PERIODIC_ON_START-}${PERIODIC_ON_SUCCESS-}${PERIODIC_ON_FAILURE-} ]]; then
		builtin shopt -p extglob
		builtin declare -f
		for __pp_name in $(builtin compgen -v); do
			case $__pp_name in
			BASH* | __pp_* | _ | IFS | FUNCNAME | LINENO | *RANDOM | SECONDS | SHELLOPTS) ;;
			PERIODIC_STORE | PP_ATTEMPT | PP_JOB_TAGS | PP_LOG | PP_OUTPUT | PP_PART | PP_STATUS) ;;
			*) builtin declare -p "$__pp_name" ;;
			esac
		done
	fi
	builtin printf '\0'
	builtin command -p env -0 || exit
	builtin printf '\0'
}

declare -A __pp_ours
__pp_follow_zone
trap '__pp_failed "$?" "$LINENO" "${BASH_SOURCE[0]-}"' ERR
trap '[[ ${BASH_SOURCE[0]-} ]] || set +e' RETURN
trap '[[ ${TZ-} == "$__pp_zone" ]] || __pp_follow_zone' DEBUG
set -eET
# shellcheck source=/dev/null
source "$__pp_source" {__pp_report}>&- {__pp_hold}<&-
{
	__pp_status=$?
	set +eETuxva
	trap - ERR RETURN DEBUG
} 2>/dev/null
if ((__pp_status)) && ! "$BASH" -O extglob -n "$__pp_source" 2>/dev/null; then
	exit 2
fi
__pp_write_report >&"$__pp_report"
TMOUT='' builtin read -r -u "$__pp_hold" _
exit 0
