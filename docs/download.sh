#!/usr/bin/env bash
# A parallel downloader. Usage: download.sh FOLDER URL...
# It also runs as `busybox ash download.sh ...`.
# shellcheck source=shell/pp_sched.sh disable=SC2034,SC2154,SC2317
set -eu
. pp_sched.sh

folder=$1
shift
mkdir -p "$folder"

# A job: its parameters are exported, and it sees the script's own variables too.
fetch() {
	curl --fail --silent --location --output "$folder/$file.part" --url "$url"
	mv "$folder/$file.part" "$folder/$file"
}

# The callbacks share one process, so they can keep a count.
failures=0
fetched() {
	if [ "$2" = 0 ]; then
		echo "saved $file"
	else
		echo "could not fetch $url (status $2)" >&2
		failures=$((failures + 1))
	fi
}

finished() {
	for id in $4 $5 $7 $8; do # failed, unfinished, expired, aborted
		job_get_params "$id" file
		rm -f "$folder/$file.part"
	done
	[ "$1" = 0 ] || return "$1"
	[ "$failures" = 0 ]
}

ids='' count=0
for url; do
	count=$((count + 1)) ids="$ids $count"
	job_set_params "$count" url="$url" file="${url##*/}"
done

DO_JOB_CB=fetch JOB_DONE_CB=fetched SCHED_FINALIZE_CB=finished
SCHED_MAX_JOBS=4 SCHED_JOB_TIMEOUT_S=${TIMEOUT:-120} SCHED_AUTO_PARAMS=1
sched_use_job_term auto

schedule_jobs "$ids" &
scheduler=$!
trap 'kill "$scheduler"; wait "$scheduler"' INT TERM
wait "$scheduler"
