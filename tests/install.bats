#!/usr/bin/env bats
# The package as users get it.
load helpers

COMMANDS=(periodic pp_cron pp_every pp_lock pp_sched)

setup_file() {
	export CLONE=$BATS_FILE_TMPDIR/clone
	export PIP_COMPILE=no # most of an install's time would go to modules that no test loads
	mkdir "$CLONE"
	(cd "$PROJECT" && tar -c --exclude=state --exclude='*.egg-info' --exclude=__pycache__ \
		bin docs lib man shell Makefile README.md ./*.{cfg,toml,example}) | tar -xC "$CLONE" --no-same-owner
	git -C "$CLONE" init -q
	git -C "$CLONE" add .
	git -C "$CLONE" -c user.name=test -c user.email=test@example.org commit -qm copy
	uv build -q --out-dir "$BATS_FILE_TMPDIR" "$CLONE"
}

# works BIN-FOLDER: with nothing else of ours on the PATH.
works() {
	local man command
	man=$(command -v man)
	local PATH=$1:/usr/bin:/bin
	for command in "${COMMANDS[@]}"; do
		quietly 0 "$command" --version
		has "$output" "$command (periodic-tools) "
		has "$("$man" -w "$command")" "$T"
	done
	part d/a.sh
	echo 'PERIODIC_DIRS=(d)' >conf
	quietly 0 periodic --force a.sh conf
	quietly 0 pp_lock -w 1m L pp_every --at 'March 4 2027' run day k pp_sched -c true </dev/null
	printf 'schedule: "TZ=Asia/Tokyo @daily"\ncommand: x\n' >job.yml
	quietly 0 pp_cron --test job.yml
	for shell in bash 'busybox ash'; do
		quietly 0 $shell -c '. pp_sched_mini.sh; (DO_JOB_CB=echo SCHED_MAX_JOBS=1 schedule_jobs a)'
		same "$output" a
	done
}

@test "pip installs the wheel" {
	python3 -m venv --without-pip venv
	pip -q --python venv/bin/python install "$BATS_FILE_TMPDIR"/*.whl
	works "$T/venv/bin"
	refuses 1 "with the extra [postgres]" venv/bin/pp_lock --store postgresql://127.0.0.1:1/ L true
}

@test "an older Python is told which one is needed" {
	/usr/bin/python3 -c 'import sys; sys.exit(not (3, 10) <= sys.version_info < (3, 15))' || skip "needs an older Python"
	/usr/bin/python3 -m venv --without-pip venv
	run -1 pip --python venv/bin/python install --no-deps "git+file://$CLONE"
	has "$output" "not in '>=3.15'"
}

@test "pipx installs from a git URL" {
	PIPX_HOME=$T/pipx PIPX_BIN_DIR=$T/local/bin PIPX_MAN_DIR=$T/local/share/man pipx install "git+file://$CLONE"
	works "$T/local/bin"
}

@test "uv installs it" {
	export UV_TOOL_DIR=$T/uv UV_TOOL_BIN_DIR=$T/bin
	uv tool install -q --python "$(command -v python3)" "$BATS_FILE_TMPDIR"/*.whl
	MANPATH="$(uv tool dir)/periodic-tools/share/man:" works "$T/bin"
}

@test "make demo runs the parts in a fresh clone, and then skips them" {
	git clone -q "$CLONE" fresh
	run -0 make -C fresh demo
	same "$(grep -c ' done ' <<<"$output")" 4
	tar -tzf fresh/docs/demo/state/backups/*.tar.gz ./periodic.1
	run -0 make -C fresh demo
	same "$(cat fresh/docs/demo/state/log/* | grep -c '^periodic: run')" 4
}

@test "every option is in the man page, and completes in bash" {
	for command in "${COMMANDS[@]}"; do
		# shellcheck source=/dev/null
		source "$PROJECT/shell/completions/bash/$command"
		COMP_WORDS=("$command" --) COMP_CWORD=1
		_periodic_tools "$command"
		has "${COMPREPLY[*]}" --version
		for option in "${COMPREPLY[@]}"; do grep -qE -- "^\.It Fl.* ${option#-}( |$)" "$PROJECT/man/$command.1"; done
	done
}

@test "zsh completes options and subcommands" {
	terminal
	keys "zsh -f" Enter "fpath+=($PROJECT/shell/completions/zsh); autoload compinit; compinit -uD; touch loaded" Enter
	eventually test -e loaded
	keys 'pp_sched --job-t' Tab
	eventually shows 'pp_sched --job-timeout'
	keys C-u 'pp_every rea' Tab we Tab
	eventually shows 'pp_every read week'
}

@test "the example config loads, with all its settings turned on" {
	sed -E '/PERIODIC_(STORE|LOGDIR|TIMEDIR|LOCKFILE)/d; s/^#([a-zA-Z])/\1/' "$PROJECT/periodic.conf.example" >conf
	fake_mail
	mkdir weekly.d monthly.d
	part daily.d/a.py
	touch daily.d/{10-backup,20-upload,30-rsync}.sh
	quietly 0 periodic --dry-run conf
	same "$output" "$T/daily.d/a.py"
}
