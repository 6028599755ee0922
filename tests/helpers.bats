#!/usr/bin/env bats
# The checks in helpers.bash must be able to fail, wherever they are called.
load helpers

# verdict CODE: what bats says of a test that runs CODE and then a command that succeeds.
verdict() {
	printf 'load %q\n%s inner {\n%s\ntrue\n}\n' "$PROJECT/tests/helpers" @test "$1" >inner.bats
	env -i PATH="${PATH//"$BATS_LIBEXEC:"/}" TMPDIR="$TMPDIR" PATIENCE=0 bats --tap inner.bats 3>&- >report || true
	sed -n 's/ 1 inner$//p' report
}

@test "a failed check fails the test from a list, a subshell, a pipeline or a substitution" {
	for code in 'same a b && :' '(has a b) || :' 'lacks a a | cat' 'refuses 1 x true && :' 'quietly 0 false && :' \
		'eventually false && :' 'same "$(echo a; false)" a' 'same "$(false | cat)$(true)" ""' 'echo "$(exits_with 1 true)"'; do
		same "$code: $(verdict "$code")" "$code: not ok"
	done
}

@test "a failure that is expected does not" {
	same "$(verdict 'same "$(exits_with 1 false)" ""; x=$(false) || :; run false
		second_try() { same "$(cat f)" a || { echo a >f; false; }; }; PATIENCE=5 eventually second_try')" ok
}

@test "every teardown looks for failed checks" {
	for file in "$PROJECT"/tests/*.bats; do
		if grep -q '^teardown()' "$file"; then has "$(cat "$file")" common_teardown; fi
	done
}

@test "a fake clock leaves files' times alone" {
	touch file
	same "$(faketime -f -3d date -r file +%s)" "$(date -r file +%s)"
}
