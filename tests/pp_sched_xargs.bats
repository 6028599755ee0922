#!/usr/bin/env bats
# The work that people give to xargs and GNU parallel: arguments, batches and control.
# shellcheck disable=SC1083,SC2011
load helpers

# fields FORMAT: each line of ./report in this Python format, sorted.
fields() { python3 -c 'import json, sys; print(*sorted(sys.argv[1].format(**json.loads(x)) for x in open("report")))' "$1"; }
prints() { quietly 0 "${@:2}" && same "$output" "$1"; }

@test "placeholders rename files, and one that cannot be filled in is refused" {
	touch a.jpg b.jpg
	quietly 0 pp_sched mv {} {.}.jpeg <<<$'a.jpg\nb.jpg'
	same "$(echo ./*.jp*)" "./a.jpeg ./b.jpeg"
	prints "1 1 d x.y x" pp_sched echo {#} {%} {//} {/} {/.} <<<d/x.y
	refuses 1 "--colsep" pp_sched cp {} out/{1} <<<a.jpeg
	echo 123 >file
	prints 123 pp_sched grep -E '[0-9]{3}' <<<file
	prints "{} {.} a" pp_sched -I @ echo {} {.} @ <<<a
	prints "a.b a" pp_sched -c 'echo "$1 $2"' {.} <<<a.b
	prints "{}" pp_sched -I @ -c 'echo {}' <<<a
	refuses 1 'write "$1"' pp_sched -c 'echo "$PWD/{}"' <<<a
}

@test "{#} is an ID's place in the input, also when others are skipped" {
	prints $'1a\n2c' pp_sched -k --resume j echo {#}{} ::: a c
	prints $'2b\n4d' pp_sched -k --resume j echo {#}{} ::: a b c d
	prints $'1 a b\n2 c' pp_sched -k --batch 2 echo {#} {} ::: a b c
}

@test "columns, from a separator or a spreadsheet" {
	prints "<b><a>" pp_sched --colsep , printf '<%s>' {2.} {1} <<<"a, b.c"
	prints "<a><b c>" pp_sched --colsep '\t' -c 'printf "<%s>" "$1" "$2"' <<<$'a\tb c'
	printf '\xef\xbb\xbfName;Size\r\n"x;""y""";1,5\r\n;\r\n\r\n"two\r\nlines";2\r\n' >sheet.csv
	prints $'<1,5><x;"y"><2><two\nlines>' pp_sched -k -a sheet.csv --csv --header printf '<%s>' {Size} {name}
	refuses 1 "no column for {nmae}" pp_sched -a sheet.csv --csv --header touch {nmae}
	refuses 1 "{name} is not replaced" pp_sched -a sheet.csv --csv --header -c 'touch out/{name}'
	refuses 1 "line 2: a quote is never closed" pp_sched --csv true <<<$'a,b\n"c,d'
	refuses 1 "matches between all characters" pp_sched --colsep '|' echo <<<a
}

@test "a row with too few columns fails with its line number, and the others run" {
	for command in 'echo {2}' '-c echo${IFS}$2'; do
		run -123 --separate-stderr pp_sched -k --colsep , --report report $command <<<$'a,1\n\nb\nc,3'
		same "$output" $'1\n3'
		has "$stderr" "standard input, line 3: 2 columns are needed, and it has 1"
		same "$(fields '{id}:{outcome}')" "a,1:ok b:failed c,3:ok"
	done
}

@test "several sources give every combination, as they are needed" {
	printf '1\n2\n' >numbers
	prints $'a 1\na 2\nb 1\nb 2' pp_sched -k echo ::: a b :::: numbers
	prints $'1x\n2x' pp_sched -k -a numbers -a - echo {1}{2} <<<x
	prints $'1a\n1b' pp_sched -k --header : echo {n}{l} ::: l a b ::: n 1
	prints "<><a>" pp_sched -j1 printf '<%s>' ::: '' a
	prints "" pp_sched echo ::: a :::
	refuses 1 "no column for {3}" pp_sched echo {3} ::: a ::: b
	seq 1000 >numbers
	refuses 123 "the rest of the input was not read" pp_sched -j1 --halt false :::: numbers numbers numbers numbers
}

@test "lines are shell code only under --eval" {
	refuses 1 "--eval" pp_sched <<<"touch x"
	[ ! -e x ]
	prints $'2\n0' pp_sched -k --eval <<<$'echo a | wc -c\necho $#'
}

@test "the flags of xargs and parallel work, or say what to write" {
	quietly 0 pp_sched -r -P 2 false </dev/null
	prints "<a b><c>" pp_sched -d , -P1 printf '<%s>' < <(printf 'a b,c')
	run -0 --separate-stderr pp_sched -t echo <<<"a b"
	same "$stderr" "echo 'a b'"
	quietly 0 pp_sched -j0 -c 'touch up.$1; until [ $(ls up.* | wc -l) = 9 ]; do sleep 0.02; done' < <(seq 9)
	prints 1 pp_sched -j1% echo {%} <<<a
	refuses 1 "--retries N" pp_sched --retry 3 true </dev/null
	refuses 1 "--batch N" pp_sched -n1 true </dev/null
	refuses 1 "--batch N" pp_sched -0 -n 1 true </dev/null
	refuses 1 "--batch N" pp_sched -L 1 true </dev/null
	refuses 1 "--halt-after" pp_sched --halt now,fail=1 true </dev/null
	refuses 1 "no such option" pp_sched --pipe cat </dev/null
	refuses 1 "no such option" pp_sched --sshlogin host true </dev/null
	refuses 1 "--resume needs a file" pp_sched --resume --joblog x true </dev/null
	refuses 1 "did you mean --keep-order" pp_sched --keep true </dev/null
	refuses 127 "-c 'echo \"\$1\" | wc -c'" pp_sched 'echo {} | wc -c' <<<a
}

@test "--batch gives a command several IDs, however the job is given" {
	count() { echo $#; }
	export -f count
	prints $'1 2 3\n4 5 6\n7' pp_sched -k --batch 3 echo < <(seq 7)
	prints $'3\n1' pp_sched -k --batch 3 count ::: a b $'c\nd' e
	prints $'a b x' pp_sched --batch 2 -c 'echo "$@"' x ::: a b
	prints "-ia -ib end" pp_sched --batch 2 echo -i{.} end ::: a.x b.x
	refuses 1 "exclude each other" pp_sched --batch 2 --tag echo </dev/null
}

@test "--batch auto starts small, grows, and keeps within the system's limit" {
	seq 50000 | pp_sched -j2 -k --batch auto sh -c 'echo $#' _ >sizes
	same "$(head -n 1 sizes) $(awk '{ sum += $1 } END { print sum, NR < 200 }' sizes)" "1 50000 1"
	seq -f %01000.0f 5000 >ids
	pp_sched -k -a ids --batch 5000 printf '%s\n' | cmp - ids
}

@test "a slow producer's IDs do not wait for a batch to fill" {
	for size in 100 auto; do
		for id in a b; do
			echo $id$size
			eventually test -e $id$size
		done | pp_sched --batch $size touch
	done
}

@test "a failed batch fails its IDs; with --retries the bad one is found, and the rest are recorded" {
	code='for id; do [ $id != 777 ] || { echo rubbish; exit 3; }; done; printf "%s\n" "$@"'
	refuses 123 "2 of 3 jobs failed: 776 (status 3), 777 (status 3)" pp_sched --batch 2 -c "$code" ::: 776 777 778
	seq 10000 >ids
	refuses 123 "1 of 10000 jobs failed: 777 (status 3)" \
		pp_sched -k -a ids --batch auto --retries 1 --retry-delay 0.01 --resume j --report report -c "$code"
	same "$output" "$(sed 's/^777$/rubbish/' ids)"
	same "$(fields '{outcome}:{attempts}' | tr ' ' '\n' | uniq -c | xargs)" "1 failed:2 9999 ok:1"
	same "$(pp_sched --resume j --done | sort -n)" "$(grep -vx 777 ids)"
}

@test "--delay spaces the starts, retries included" {
	run -123 pp_sched -j4 --delay 0.2 --retries 1 --retry-delay 0.01 -c 'echo $EPOCHREALTIME >>starts; false' ::: a b
	began=$(milliseconds)
	quietly 0 pp_sched --delay 30 true ::: a
	(($(milliseconds) - began < 15000))
	same "$(awk 'NR == 1 { first = $1 } END { print NR, ($1 - first > 0.45) }' starts)" "4 1"
}

@test "--halt and --halt-after say how many never started" {
	refuses 123 "1 of 50 jobs failed: 2 (status 1); 48 never started" pp_sched -j1 --halt -c '[ $1 != 2 ]' < <(seq 50)
	refuses 123 "47 never started" pp_sched -j1 --halt-after 3 false ::: {1..50}
	refuses 123 "45 never started" pp_sched -j1 --halt-after 10% false ::: {1..50}
}

@test "--results names files after IDs, and shows none before its job has ended" {
	start pp_sched --results out -c 'echo "$1"; echo e >&2; '"$HOLD" ::: ../a >/dev/null 2>&1
	ready
	same "$(ls out)" ""
	touch go
	exits 0
	same "$(ls -A out | xargs) $(cat out/*)" $'%2E.%2Fa.stderr %2E.%2Fa.stdout e\n../a'
}

@test "a header's name may hold any character, and a row with too many fields fails" {
	printf 'id,Amount (EUR),No.,a/b,2027\n1,2,3,4,5\n' >sheet.csv
	prints '2 3 4 5 2' pp_sched -a sheet.csv --csv --header echo '{amount (eur)}' '{No.}' '{a/b}' '{2027}' '{2}'
	refuses 1 "no column for {Amount (EURO)}" pp_sched -a sheet.csv --csv --header echo '{Amount (EURO)}'
	printf '\xef\xbb\xbfid;name\r\n1;a\r\n' >one.csv
	printf '\xef\xbb\xbfid;name\r\n2;b\r\n' >other.csv
	same "$(cat one.csv other.csv | pp_sched -k --csv --header echo '{id}' | xargs)" "1 2"
	same "$(printf 'name\nname\n' | pp_sched --csv --header echo)" name
	refuses 1 "{id} needs --header" pp_sched -a sheet.csv --csv echo '{id}'
	refuses 1 "add --csv" pp_sched -a sheet.csv --header echo '{id}'
	run -123 --separate-stderr pp_sched --csv --header echo '{amount}' <<<$'amount\n12,50'
	has "$stderr" "line 2: it has 2 columns, and the header 1"
	same "$output" ""
}

@test "a table that is saved again in another way is still done" {
	send=(pp_sched -k --csv --header --resume j echo '{id}')
	prints $'1\n2' "${send[@]}" <<<$'id;name\n1;Lee, Ann\n2;'
	prints '' "${send[@]}" <<<$'id,name\n1,"Lee, Ann"\n2,'
	prints 3 "${send[@]}" <<<$'"id","name",""\n"1","Lee, Ann",""\n"2","",""\n3,x,'
}

@test "a batch with one bad ID gives each good one's output once, and says how to find the bad one" {
	touch a b c
	run -123 --separate-stderr pp_sched --batch 4 --retries 1 --retry-delay 0.01 md5sum ::: a b absent c
	same "${#lines[@]}" 3
	lacks "$stderr" --retries
	run -123 --separate-stderr pp_sched --batch 4 md5sum ::: a b absent c
	has "$stderr" "with --retries 1, only the bad IDs of a command fail"
}

@test "what a job's background process prints after we have gone still reaches a file" {
	pp_sched -c "($HOLD; echo late) & echo early" ::: x >out 3>&-
	touch go
	eventually has_lines 2 out
	same "$(words out)" "early late"
}

@test "the advice for a quoted command keeps the ID" {
	refuses 127 "leave out the quotes" pp_sched 'rm -f' ::: a
	refuses 127 "leave out the quotes" pp_sched 'mv {} {.}.bak' ::: a
	refuses 127 "write -c 'echo \"\$1\" | wc -c'" pp_sched 'echo {} | wc -c' ::: a
	refuses 127 'with "$1" for the ID' pp_sched 'cd /; rm -f' ::: a
	refuses 127 'with "$1" for the ID' pp_sched 'sort {} >{.}.out' ::: a
	refuses 1 "-c CODE" pp_sched -n0 echo hi ::: a
}
