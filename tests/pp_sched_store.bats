#!/usr/bin/env bats
# pp_sched on PostgreSQL. store.bats has the hosts that die or are cut off.
load helpers
load database

@test "hosts share automatic batches, and the record can be listed and reset" {
	seq 3000 >ids
	batch=(pp_sched --store "$URL" --resume b)
	code='for id; do [ $id != 777 ] || [ -e mended ] || exit 3; done; printf "%s\n" "$@"'
	hosts=()
	for host in 1 2; do
		start "${batch[@]}" -j2 -k -a ids --batch auto --retries 1 --retry-delay 0.01 -c "$code" >out$host 2>err$host
		hosts+=("$pid")
	done
	for host in "${hosts[@]}"; do PATIENCE=60 exits 123 "$host"; done
	same "$(cat err1)" "pp_sched: 1 of 3000 jobs failed: 777 (status 3)"
	same "$(sort -n out1 out2)" "$(grep -vx 777 ids)"
	same "$("${batch[@]}" --done | sort -n)" "$(grep -vx 777 ids)"
	quietly 0 "${batch[@]}" --forget ::: 5
	touch mended
	PERIODIC_STORE=$URL quietly 0 pp_sched --resume b -k -a ids -c "$code"
	same "$output" $'5\n777'
}

@test "IDs that a host took ahead go to another when its jobs become slow" {
	seq 60 >ids
	start pp_sched -j1 -a ids --store "$URL" --resume b -c '[ $1 != 50 ] || [ -e ready ] || { '"$HOLD"'; }; echo $1 >>ran'
	first=$pid
	ready
	start pp_sched -j1 -a ids --store "$URL" --resume b -c '[ $1 != 50 ] || [ -e ready ] || { '"$HOLD"'; }; echo $1 >>ran'
	eventually has_lines 59 ran
	touch go
	exits 0
	exits 0 "$first"
	sort -n ran | cmp - ids
}

@test "after a failed query, running jobs finish" {
	start pp_sched -j2 --store "$URL" --resume b -c '[ $1 = b ] && { '"$HOLD"'; } ||
		until [ -e refused ]; do sleep 0.02; done; echo $1 >>ended' ::: a b 2>err
	ready
	sql "ALTER TABLE periodic_tools ADD CHECK (kind <> 'job')"
	touch refused
	eventually test -s err
	touch go
	exits 1
	same "$(words ended)" "a b"
}
