"""Many more kill -9 than the drawn trials can afford, to hit the short moments at which state is written."""

import random
import time

import pytest
from rig import SEED, attempts, leftover_files, scaled, write_job
from sites import Site, eventually

NAMES = ["a.sh", "b.sh", "c.sh", "d.sh"]
CONF = "PERIODIC_DIRS=(jobs:year) PERIODIC_LOGDIR=log PERIODIC_TIMEDIR=state PERIODIC_LOCKFILE=lock PERIODIC_NICE=0\n"


def periodic_records(site):
    return {name for name in NAMES if site.text_of(f"state/per*_{name}")}


def every_records(site):
    return {"a.sh"} if site.lines("state/marker") else set()


def journal_records(site):
    return set(site.lines("state/journal")) & set(NAMES)


SCHED = ["pp_sched", "-j2", "-a", "ids", "--resume", "state/journal"]
# name: the command, its jobs, how many may be in flight, and what is on record.
COMMANDS = {
    "periodic": (["periodic", "conf"], NAMES, 1, periodic_records),
    "pp_every": (["pp_every", "run", "year", "state/marker", "jobs/a.sh"], ["a.sh"], 1, every_records),
    "pp_sched": ([*SCHED, "env", "jobs/{}"], NAMES, 2, journal_records),
    "pp_sched -c": ([*SCHED, "-c", '. "jobs/$1"'], NAMES, 2, journal_records),
}


def kill_and_resume(command, delay):
    """Whether the kill came before the end."""
    argv, names, in_flight, records = COMMANDS[command]
    with Site() as site:
        site.write("conf", CONF)
        site.write("ids", "\n".join(names))
        for name in names:
            write_job(site, name, "quick")
        first = site.start(argv)
        time.sleep(delay)
        first.process.kill()
        was_killed = first.status() == -9
        recorded = records(site)
        assert recorded <= {each.name for each in attempts(site) if each.end}

        eventually(lambda: site.start(argv).status() != 75, "the lock is free")
        assert site.calls[-1].status() == 0
        site.assert_nothing_runs()
        history = attempts(site)
        assert records(site) == set(names) == {each.name for each in history if each.end}
        started = [each.name for each in history]
        assert all(started.count(name) == 1 for name in recorded)
        assert len(started) <= len(names) + in_flight
        assert not site.has("overlaps")
        assert not leftover_files(site)
    return was_killed


@pytest.mark.parametrize("command", COMMANDS)
def test_kill_at_a_random_moment_then_resume(command):
    chance = random.Random(SEED)
    span = 0.1
    kills = 0
    while kills < scaled(300):
        was_killed = kill_and_resume(command, chance.uniform(span / 3, span))
        span *= 1.01 if was_killed else 0.95  # settles on the length of a run, whatever the machine
        kills += was_killed
    print(f"{kills} kills")
