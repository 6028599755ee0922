"""Each command in each hardship does its work, or fails with a message. Afterwards a normal run finishes it."""

import os
import shutil
import subprocess
import tempfile

import pytest
from rig import IDS, SCALE, Site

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
    "env -i": ("", 'env -i WORK="$WORK" XDG_RUNTIME_DIR="$TMPDIR"'),
    **{f"{name} closed": (f"exec {fd}>&-;", "") for fd, name in enumerate(["stdin", "stdout", "stderr"])},
    **{f"{count} descriptors": ("", f"prlimit --nofile={count}") for count in (8, 12, 16, 24, 64)},
    **{f"{count} processes": ("", f"prlimit --nproc={count}") for count in (1, 2, 12)},
    **{f"{count} MiB": ("", f"prlimit --as={count << 20}") for count in (20, 28, 64)},
}
# A user without an account, who may still read an interpreter in root's home.
USERS = {
    "root": "",
    "user": "setpriv --reuid 54321 --regid 54321 --clear-groups"
    " --inh-caps +dac_read_search --ambient-caps +dac_read_search",
}
BEARABLE = {"env -i", "stdin closed", "stdout closed", "stderr closed", "64 descriptors", "12 processes", "64 MiB"}
CASES = [(command, hardship, user) for command in COMMANDS for hardship in HARDSHIPS for user in USERS]
if SCALE < 1:  # without those in which a shortage is waited out
    CASES = [case for case in CASES if case[1] not in ("1 processes", "2 processes", "12 descriptors")][::5]


@pytest.mark.skipif(bool(os.geteuid() or subprocess.call(["unshare", "-m", "true"])), reason="needs root, and mounts")
@pytest.mark.parametrize(("command", "hardship", "user"), CASES)
def test_hardship(command, hardship, user):
    site = Site(tempfile.mkdtemp())
    (site.path / "tab").write_text("@reboot ./job k\n")
    subprocess.run(["chown", "-R", "54321" if USERS[user] else "0", site.path], check=True)
    (program, *arguments), ids = COMMANDS[command]
    argv = [shutil.which(program), *arguments]
    if hardship == "env -i":
        argv = [word.replace("pp_sched.sh", shutil.which("pp_sched.sh")) for word in argv]
    setup, prefix = HARDSHIPS[hardship]
    wrapped = ["unshare", "-m", "sh", "-c", f'{setup} exec {USERS[user]} {prefix} "$@"', "sh", *argv]
    process = site.start(wrapped, stderr=subprocess.PIPE, text=True)
    try:
        said = process.communicate(timeout=150)[1]
        assert "Traceback" not in said and "Exception" not in said and process.returncode >= 0, said
        if process.returncode == 0:
            assert sorted(site.lines("ended")) == ids, said
        else:
            assert said and hardship not in BEARABLE, said
        assert site.start(argv).wait(30) == 0
        assert set(site.lines("ended")) == set(ids)
    finally:
        process.kill()
        site.assert_clean()
        shutil.rmtree(site.path)
