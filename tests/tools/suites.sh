#!/bin/bash
# suites.sh [SECOND-PYTHON]: what `make test` runs after the linters.
#
# Most tests wait rather than compute, so bats and pytest run side by side, each with JOBS tests at a time.
# Each suite's output is shown whole when all have ended, and then one summary line for each.
set -u
jobs=${JOBS:-$(($(nproc) * 3))}
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

# suite NAME COMMAND...
suite() {
	env --default-signal=HUP,INT,QUIT "${@:2}" >"$logs/$1" 2>&1 </dev/null || echo "$1" >>"$logs/failed"
	echo "$1 ended after $SECONDS s"
}

# Not `bats --jobs`: GNU parallel would leave ALRM ignored in every test.
# The slowest files go first, so that none is left to run alone at the end: those with a database, and then by size.
mkdir "$logs/tests"
# shellcheck disable=SC2016
suite bats xargs -a <({ grep -l '^load database' tests/*.bats && ls -S tests/*.bats; } | awk '!seen[$0]++') -n 1 -P "$jobs" \
	sh -c 'bats --tap --print-output-on-failure "$1" >"$0/$1" 2>&1' "$logs" &

suite pytest SCALE=0.01 pytest -q -n "$jobs" --dist worksteal tests/unit tests/contract tests/torture
if (($#)); then # Pythons differ in how they handle processes, so the tests of stores and files need no second run
	suite conda-forge PATH="${1%/*}:$PATH" "$1" -m pytest -q -n "$jobs" --dist worksteal \
		tests/contract/test_{results,signals,timeouts,output,orphans,systems}.py
else
	echo "skipped, since micromamba is not installed" >"$logs/conda-forge"
fi
wait

# One TAP stream out of the files' own.
awk '/^1\.\.[0-9]+$/ { planned += substr($0, 4); next } /^(not )?ok / { sub(/[0-9]+/, ++number) } { print }
	END { print "1.." planned }' "$logs"/tests/* >>"$logs/bats"
cat "$logs"/{bats,pytest,conda-forge}
echo
awk '/^ok .* # skip/ { skipped++; next } /^ok / { passed++ } /^not ok / { failed++; print }
	END { printf "bats: %d passed, %d failed, %d skipped\n", passed, failed, skipped }' "$logs/bats"
echo "pytest: $(tail -n 1 "$logs/pytest")"
echo "the contract on conda-forge's Python: $(tail -n 1 "$logs/conda-forge")"
if [[ -e $logs/failed ]]; then
	echo "FAILED: $(xargs <"$logs/failed")"
	exit 1
fi
