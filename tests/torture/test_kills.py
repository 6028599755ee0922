import random
import shutil
import time

import pytest
from rig import IDS, SEED, Site, scaled


def periodic_marks(site):
    return {id for id in IDS for marker in site.path.glob(f"state/times/per*_{id}") if marker.read_text()}


def journal_marks(site):
    return set(site.lines("state/journal")[1:])


SCHED = ["pp_sched", "-j2", "-a", "ids", "--resume", "state/journal"]
COMMANDS = {
    "periodic": (["periodic", "conf"], IDS, periodic_marks),
    "pp_every": (
        ["pp_every", "run", "year", "state/k", "./job", "k"],
        ["k"],
        lambda site: {"k" for _ in site.lines("state/k")},
    ),
    "pp_sched": ([*SCHED, "./job"], IDS, journal_marks),
    "pp_sched -c": ([*SCHED, "-c", '. ./job "$1"'], IDS, journal_marks),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_kill_at_a_random_moment_then_resume(name, tmp_path):
    argv, ids, marks = COMMANDS[name]
    chance, span, kills, repeated = random.Random(SEED), 0.05, 0, 0
    while kills < scaled(1000):
        site = Site(tmp_path / "site")
        first = site.start(argv)
        time.sleep(chance.uniform(span / 3, span))
        first.kill()
        was_killed = first.wait() == -9
        span *= 1.01 if was_killed else 0.95  # settles on the length of a run, whatever the machine
        marked = marks(site)
        assert marked <= set(site.lines("ended"))
        deadline = time.monotonic() + 20
        while (status := site.start(argv).wait(20)) == 75 and time.monotonic() < deadline:
            pass
        assert status == 0 and marks(site) == set(ids) == set(site.lines("ended"))
        started = site.lines("started")
        assert all(started.count(id) == 1 for id in marked) and len(started) <= len(ids) + (2 if "sched" in name else 1)
        kills, repeated = kills + was_killed, repeated + (len(started) > len(ids))
        site.assert_clean()
        shutil.rmtree(site.path)
    print(f"\n{name}: {kills} kills, of which {repeated} repeated a job in flight")
