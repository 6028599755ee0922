#!/usr/bin/env bats
# The daemon with a database.
load helpers
load database
load pp_cron

setup_file() {
	export BATS_NO_PARALLELIZE_WITHIN_FILE=true # some tests stop the server
	create_cluster
}

teardown() {
	[[ -e $CLUSTER/data/postmaster.pid ]] || postgres start
	common_teardown
}

@test "an every_host job is not repeated by a restart" {
	table "every_host=true catch_up=true" "0 12 * * * echo \$PP_SCHEDULED_AT >>ran"
	daemon_until "2024-03-01 12:00" --store "$URL" --state state tab
	eventually history_is ok --store "$URL"
	stop_daemon
	echo "0 12 * * * sleep 1; touch passed" >>tab
	daemon_until "2024-03-01 12:00" --store "$URL" --state state tab
	eventually test -e passed
	stop_daemon
	same "$(words ran)" 2024-03-01T12:00:00+00:00
}

@test "a paused @reboot job stays paused" {
	once "" "echo x >>ran" --store "$URL"
	quietly 0 pp_cron --pause j --store "$URL"
	once "" "echo x >>ran" --store "$URL"
	has "$stderr" "skipped, since it is paused"
	same "$(words ran)" x
	quietly 0 pp_cron --unpause j --store "$URL"
	once "" "echo x >>ran" --store "$URL"
	same "$(words ran)" "x x"
}

# It leaves the daemon running, and the database just back.
cut_short_by_outage() {
	script job "echo \$PP_SCHEDULED_AT >>ran; $HOLD"
	table catch_up=true "0 12 * * * ./job"
	daemon_until "2024-03-01 12:00" --store "$URL" tab
	ready
	postgres stop
	logged "j: its result is not stored yet"
	postgres start
	touch go
}

runs_again_after_restart() {
	daemon_at "2024-03-01 13:00:00" --store "$URL" tab
	eventually has_lines 2 ran
	stop_daemon
	same "$(words ran)" "2024-03-01T12:00:00+00:00 2024-03-01T12:00:00+00:00"
	lacks "$(cat log)" "died while it ran"
}

@test "a catch_up run that an outage cut short is settled when the database is back" {
	cut_short_by_outage
	result_has() { has "$(field last_result --store "$URL")" "$1"; }
	eventually result_has "lost the database"
	kill -KILL "$(cat pid)" # so that the shutdown cannot be what settles it
	eventually is_gone "$pid"
	runs_again_after_restart
}

@test "a stop just after an outage still settles what the outage cut short" {
	cut_short_by_outage
	stop_daemon
	runs_again_after_restart
}

@test "a catch_up run that is cut short is owed, even if its time came before the database first answered" {
	script job "echo \$PP_SCHEDULED_AT >>ran; $HOLD"
	table catch_up=true "0 0 12 1 3 * 2024 ./job" # it has no later time
	pp_every --store "$URL" due day table
	block table
	daemon_until "2024-03-01 12:00" --store "$URL" tab
	unblock
	ready
	stop_daemon
	touch go
	runs_again_after_restart
}

@test "both stores: a catch_up run that died with its daemon is made up for, once" {
	script job "echo \$PP_SCHEDULED_AT >>ran; $HOLD"
	table catch_up=true "0 12 * * * exec ./job"
	for place in --state=state "--store=$URL"; do
		rm -f ran ready go
		daemon_until "2024-03-01 12:00" "$place" tab
		ready
		eventually history_is running "$place"
		end_survivors
		touch go
		for _ in 1 2; do
			daemon_at "2024-03-01 13:00" "$place" tab
			eventually history_is "unfinished ok" "$place"
			stop_daemon
		done
		same "$(words ran)" "2024-03-01T12:00:00+00:00 2024-03-01T12:00:00+00:00"
	done
}

@test "two hosts with different files under one path both show in --status" {
	need_namespaces -ru
	for host in one other; do
		table "" "@reboot true"
		sed -i "s/name=j/name=on-$host/" tab
		unshare -ru sh -c 'hostname "$1" && exec pp_cron --until-done --store "$2" tab' sh $host "$URL" 3>&-
	done
	same "$(pp_cron --status --json --store "$URL" | json 'sorted((j["name"], j["state"]) for j in d["jobs"])')" \
		"[('on-one', 'ok'), ('on-other', 'ok')]"
}

@test "a hook waits for its run to be stored, but only for two seconds" {
	script job "$HOLD"
	script hook "date +%s%3N >hooked"
	table on_success=./hook "@reboot ./job"
	daemon --store "$URL" tab
	ready
	eventually history_is running --store "$URL"
	block table
	ended=$(milliseconds)
	touch go
	eventually test -s hooked
	(($(cat hooked) - ended >= 2000))
	logged "j: its result is not stored yet: the store has not answered for 2s"
	unblock
	eventually history_is ok --store "$URL"
	stop_daemon
}

@test "a dead database holds up neither a hook nor the shutdown, and the log names the lost result" {
	script job "$HOLD"
	script hook "touch hooked"
	table on_success=./hook "@reboot ./job"
	daemon --store "$URL" tab
	ready
	postgres stop
	touch go
	eventually test -e hooked
	logged "j: its result is not stored yet"
	stop_daemon
	logged "j: its result is not stored: the daemon stopped first"
}
