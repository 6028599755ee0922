# PERIODIC_TRACE makes this the BASH_ENV of every part: bash ignores an inherited PS4 as root.
# shellcheck shell=bash source=/dev/null
if [ -n "${PP_BASH_ENV-}" ]; then . "$PP_BASH_ENV"; fi
PS4='+ ${BASH_SOURCE[0]:-$0}:${LINENO}: '
set -x
