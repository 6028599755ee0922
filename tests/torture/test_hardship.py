"""Each command in each hardship does its work, or fails with a message. Afterwards a normal run finishes it."""

import shutil

import pytest
from rig import SCALE, leftover_files
from sites import AS_STRANGER, COMMANDS_FROM, Site, needs_mounts

IDS = ["a.sh", "b.sh", "c.sh", "d.sh"]
JOB = """#!/bin/sh
trap "" PIPE
id=${1:-${0##*/}}
echo output of "$id"
echo "$id" >>"$SITE/ended"
"""
CONF = """PERIODIC_DIRS=(parts:year) PERIODIC_NICE=0
PERIODIC_LOGDIR=state/log PERIODIC_TIMEDIR=state/times PERIODIC_LOCKFILE=state/lock
"""
LIBRARY = """. pp_sched.sh; all_ok() { [ "$3" = "a b" ]; }
(DO_JOB_CB=./job SCHED_MAX_JOBS=9 SCHED_FINALIZE_CB=all_ok schedule_jobs "a b")"""
COMMANDS = {
    "pp_lock": (["pp_lock", "--max-time=1m", "state/L", "./job", "k"], ["k"]),
    "pp_every": (["pp_every", "run", "year", "state/k", "./job", "k"], ["k"]),
    "periodic": (["periodic", "conf"], IDS),
    "pp_sched": (["pp_sched", "-j50", "-a", "ids", "--resume", "state/journal", "--report=state/report", "./job"], IDS),
    "pp_sched -c": (["pp_sched", "-kj50", "-a", "ids", "--on-finish=true", "-c", './job "$1"'], IDS),
    "pp_sched.sh": (["bash", "-c", LIBRARY], ["a", "b"]),
    "pp_cron": (["pp_cron", "--until-done", "--state=state", "-o", "state/spool", "tab"], ["k"]),
}
ON_TMPFS = "mount -t tmpfs -o size=16k,mode=777{} none state; cat /dev/zero >state/fill 2>/dev/null;"
# name: (shell code run as root, words before the command)
HARDSHIPS = {
    "full disk": (ON_TMPFS.format(""), ""),
    "read-only folder": (ON_TMPFS.format(",ro"), ""),
    "env -i": ("", 'env -i SITE="$SITE" XDG_RUNTIME_DIR="$TMPDIR"'),
    **{f"{name} closed": (f"exec {fd}>&-;", "") for fd, name in enumerate(["stdin", "stdout", "stderr"])},
    **{f"{count} descriptors": ("", f"prlimit --nofile={count}") for count in (8, 12, 16, 24, 64)},
    **{f"{count} processes": ("", f"prlimit --nproc={count}") for count in (1, 2, 12)},
    **{f"{count} MiB": ("", f"prlimit --as={count << 20}") for count in (20, 28, 64)},
}
USERS = {"root": "", "user": " ".join(AS_STRANGER)}
BEARABLE = {"env -i", "stdin closed", "stdout closed", "stderr closed", "64 descriptors", "12 processes", "64 MiB"}
CASES = [(command, hardship, user) for command in COMMANDS for hardship in HARDSHIPS for user in USERS]
if SCALE < 1:  # without those in which a shortage is waited out
    CASES = [case for case in CASES if case[1] in BEARABLE or not case[1].endswith(("descriptors", "processes"))]
    CASES = CASES[:: 9 if SCALE < 0.1 else 3]


@needs_mounts
@pytest.mark.parametrize(("command", "hardship", "user"), CASES)
def test_hardship(command, hardship, user):
    (program, *arguments), ids = COMMANDS[command]
    argv = [shutil.which(program, path=f"{COMMANDS_FROM}:/bin"), *arguments]
    if hardship == "env -i":
        argv = [word.replace("pp_sched.sh", f"{COMMANDS_FROM}/pp_sched.sh") for word in argv]
    setup, prefix = HARDSHIPS[hardship]
    with Site() as site:
        for name in ("job", *(f"parts/{id}" for id in IDS)):
            site.write(name, JOB)
        site.write("ids", "\n".join(IDS))
        site.write("conf", CONF)
        site.write("tab", "@reboot ./job k\n")
        if USERS[user]:
            site.give_to_stranger()

        call = site.start(["unshare", "-m", "sh", "-c", f'{setup} exec {USERS[user]} {prefix} "$@"', "sh", *argv])
        status = call.status(150)
        said = call.stderr.whole()
        assert status >= 0
        assert "Exception" not in said
        if status == 0:
            assert sorted(site.lines("ended")) == ids
        else:
            assert said
            assert hardship not in BEARABLE

        assert site.start([*USERS[user].split(), *argv]).status() == 0
        assert set(site.lines("ended")) == set(ids)
        site.assert_nothing_runs()
        assert not leftover_files(site)
