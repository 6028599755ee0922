"""Root never writes through a link that another user made. Its own links work."""

import os

import pytest
from sites import STRANGER, needs_root

PLACES = "PERIODIC_NICE=0 PERIODIC_LOGDIR=state/log PERIODIC_TIMEDIR=state/times PERIODIC_LOCKFILE=state/lock"
# Each command creates or writes `app/out`.
FILES = {
    "pp_lock": "pp_lock app/out true",
    "pp_every-run": "pp_every run day app/out true",
    "pp_every-write": "pp_every write 20270102 app/out",
    "periodic-metrics": f"{PLACES} PERIODIC_METRICS_FILE=app/out periodic parts",
    "pp_sched-resume": "echo a | pp_sched --resume app/out true",
    "pp_sched-report": "echo a | pp_sched --report app/out true",
    "pp_cron-log_file": "printf '# pp_cron: log_file=app/out\\n@reboot echo a\\n' >tab; pp_cron --until-done tab",
}
# Each command writes something below `app/out`.
FOLDERS = {
    **{f"{name}-folder": command.replace("app/out", "app/out/file") for name, command in FILES.items()},
    "periodic-logs": f"{PLACES} PERIODIC_LOGDIR=app/out periodic parts",
    "periodic-markers": f"{PLACES} PERIODIC_TIMEDIR=app/out periodic parts",
    "periodic-lock": f"{PLACES} PERIODIC_LOCKFILE=app/out/lock periodic parts",
    "pp_sched-results": "echo a | pp_sched --results app/out echo",
    "pp_cron-spool": "echo '@reboot echo a' >tab; pp_cron --until-done -o app/out tab",
    "pp_cron-state": "printf '# pp_cron: repeat=1\\n@every 1s true\\n' >tab; pp_cron --until-done --state app/out tab",
}
CASES = [
    *(pytest.param(command, "private/missing", id=name) for name, command in FILES.items()),
    *(pytest.param(command, "private", id=name) for name, command in FOLDERS.items()),
]
EXISTING = [pytest.param(command, "private/empty", id=f"{name}-existing") for name, command in FILES.items()]
UNTOUCHED = {"empty": 0}


def run_through_link(site, command, target, owner):
    """What is in root's private folder afterwards, and the command's status."""
    site.write("parts/a", "#!/bin/sh\necho a\n")
    site.write("private/empty", "")
    (site.path / "private").chmod(0o700)
    (site.path / "app").mkdir()
    (site.path / "app/out").symlink_to(site.path / target)
    for name in ("app", "app/out"):
        os.lchown(site.path / name, owner, -1)
    status = site.start(["sh", "-c", command]).status()
    return {path.name: path.stat().st_size for path in (site.path / "private").iterdir()}, status


@needs_root
@pytest.mark.parametrize(("command", "target"), CASES + EXISTING)
def test_another_users_link_is_not_followed(command, target, site):
    found, _ = run_through_link(site, command, target, STRANGER)
    assert found == UNTOUCHED


@pytest.mark.parametrize(("command", "target"), CASES)
def test_our_own_link_is_followed(command, target, site):
    found, status = run_through_link(site, command, target, os.geteuid())
    assert status == 0
    assert found != UNTOUCHED


# Each makes something below `app/out` that is gone at its end, so its job notes that it was there.
SEE = "ls private/seen && echo seen >private/empty"
PASSING = {
    "pp_sched-fifo": f"echo a | pp_sched --fifo app/out/seen -c '{SEE}'",
    "pp_cron-socket": f"echo '@reboot {SEE}' >tab; pp_cron --until-done --socket app/out/seen tab",
    "pp_cron-runtime": "echo '@reboot true' >tab; XDG_RUNTIME_DIR=app/out TMPDIR=$PWD pp_cron --until-done tab",
}


@needs_root
@pytest.mark.parametrize("command", PASSING.values(), ids=PASSING)
@pytest.mark.parametrize("owner", [STRANGER, 0], ids=["theirs", "ours"])
def test_fifos_and_sockets_follow_only_our_own_link(command, owner, site):
    found, _ = run_through_link(site, command, "private", owner)
    assert (found == UNTOUCHED) == (owner == STRANGER)
