"""periodic is called at drawn hours of several days, while drawn parts fail."""

import os
import random
from datetime import datetime, timedelta

from rig import SEED, Verdict, scaled
from sites import Site

FAKETIME = os.path.abspath(f"{__file__}/../../tools/bin/faketime")
PARTS = ["10-dump.sh", "20-upload.sh", "30-prune.sh"]
PART = """#!/bin/sh
name=${0##*/}
[ ! -e "$SITE/broken.$name" ] && result=ok || result=failed
echo "$PP_DATE $name $result" >>"$SITE/results"
[ $result = ok ]
"""
CONF = """PERIODIC_DIRS=(parts:day) PERIODIC_NICE=0 PERIODIC_NOT_BEFORE=03:00
PERIODIC_LOGDIR=state/log PERIODIC_TIMEDIR=state/times PERIODIC_LOCKFILE=state/lock
"""
FIRST_DAY = datetime(2027, 6, 1)


def live_one_day(site, day, chance, verdict):
    broken = chance.choice([None, *PARTS])
    hours = chance.choice([[0, 4], [0, 4], [0, 4, 23], [1], [4], []])
    verdict.story.append(f"{day:%Y%m%d}: {broken} fails; calls at {hours}")
    if broken:
        site.touch(f"broken.{broken}")
    for hour in hours:
        status = site.start([FAKETIME, str(day + timedelta(hours=hour)), "periodic", "conf"]).status()
        verdict.check("only a failed part fails the call", status == 0 or broken, site.calls[-1].stderr.so_far())
    if broken:
        (site.path / f"broken.{broken}").unlink()

    results = [line.split()[1:] for line in site.lines("results") if line.startswith(f"{day:%Y%m%d}")]
    done = []
    for name, result in results:
        verdict.check("parts run in order", done == PARTS[: PARTS.index(name)], results)
        if result == "ok":
            done.append(name)
    if not broken and 4 in hours:
        verdict.check("a plain call finishes the work", sorted(done) == PARTS, results)


def test_each_day_runs_the_parts_once_and_in_order():
    chance = random.Random(SEED)
    verdict = Verdict()
    for _ in range(scaled(40)):
        with Site() as site:
            site.environment |= {"FAKETIME_DONT_FAKE_MONOTONIC": "1"}
            site.write("conf", CONF)
            for name in PARTS:
                site.write(f"parts/{name}", PART)
                os.utime(site.path / "parts" / name, (FIRST_DAY.timestamp(),) * 2)
            verdict.story = []
            for number in range(5):
                live_one_day(site, FIRST_DAY + timedelta(days=number), chance, verdict)
    verdict.assert_all_held()
