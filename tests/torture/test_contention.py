"""Many callers, many endings, many runs."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from rig import SCALE, SEED, leftover_files, scaled
from servers import cluster, database_url  # noqa: F401
from sites import Site, comes_true

MOST_SPARE_PIPES = 8


def test_64_contenders_with_flock_among_them():
    turns = scaled(80)
    work = "mkdir inside || echo x >>overlaps; read n <count; echo $((n + 1)) >count; rmdir inside"
    with Site() as site:
        site.write("count", "0\n")
        loops = [
            site.start(["sh", "-c", f"for i in $(seq {turns}); do {locker} -w 600 L sh -c '{work}' || exit; done"])
            for locker in ["pp_lock", "flock"] * 32
        ]
        assert [loop.status(900) for loop in loops] == [0] * 64
        assert site.lines("count") == [str(64 * turns)]
        assert not site.has("overlaps")
        site.assert_nothing_runs()
    print(f"{64 * turns} acquisitions")


@pytest.mark.parametrize("store", ["files", "postgres"])
def test_8_contenders_do_each_round_once(store, request):
    url = request.getfixturevalue("database_url") if store == "postgres" else ""
    rounds = max(30, scaled(1000))
    argv = [sys.executable, str(Path(__file__).with_name("contend.py")), url, str(rounds)]
    with Site() as site:
        contenders = [site.start(argv) for _ in range(8)]
        assert [contender.status(900) for contender in contenders] == [0] * 8
        assert site.lines("rounds") == [str(number) for number in range(rounds)]


def test_every_id_has_one_outcome_whatever_ends_the_batch():
    chance = random.Random(SEED)
    ids = [str(each) for each in range(60)]
    code = 'echo "$1" >>started; case $1 in *3) exit 1;; *7) setsid sleep 60 & wait; exit 1;; esac; echo "$1" >>ended'
    for _ in range(scaled(150)):
        options = chance.choice([[], ["--halt"], ["-k"], ["--retries=1", "--retry-delay=0.01"], ["--on-done=true"]])
        job = chance.choice([["-c", code], ["sh", "-c", code, "sh"]])
        argv = ["pp_sched", "-j5", "-a", "ids", "--report=report", "--fifo=fifo", "--job-timeout=0.05", *options, *job]
        with Site() as site:
            site.write("ids", "\n".join(ids))
            batch = site.start(argv)
            assert comes_true(lambda site=site, batch=batch: site.has("started") or batch.has_ended(), 30)
            subprocess.run(["sh", "-c", f"[ ! -p fifo ] || echo abort {chance.choice(ids)} 1<>fifo"], cwd=site.path)
            time.sleep(chance.uniform(0, 0.1))
            batch.signal(chance.choice([signal.SIGTERM, signal.SIGUSR1]))
            assert batch.status() in (83, 84, 123)
            report = [json.loads(line) for line in site.lines("report")]
            assert sorted(row["id"] for row in report) == sorted(ids)
            assert {row["id"] for row in report if row["outcome"] == "ok"} <= set(site.lines("ended"))
            assert not {row["id"] for row in report if row["outcome"] == "undispatched"} & set(site.lines("started"))
            site.assert_nothing_runs()
            assert not leftover_files(site)


def resident_kib(site, pid):
    return next(int(row.split()[1]) for row in site.lines(f"/proc/{pid}/status") if row.startswith("VmRSS"))


def fewest_descriptors(pid):
    """Over some seconds, so as to meet a moment between runs. Spare pipes come and go, so they do not count."""
    counts = []
    for _ in range(40):
        with contextlib.suppress(FileNotFoundError):
            files = Counter(map(os.readlink, Path(f"/proc/{pid}/fd").iterdir()))
            whole_pipes = sum(name.startswith("pipe:") and ends == 2 for name, ends in files.items())
            counts.append(files.total() - 2 * min(whole_pipes, MOST_SPARE_PIPES))
        time.sleep(0.05)
    return min(counts)


def test_10000_cron_runs_with_flat_memory():
    jobs = 50 if SCALE >= 1 else 10
    rounds = max(4, scaled(200))
    line = (
        "# pp_cron: timeout=1m allow_overlap=yes\n* * * * * * * echo $PP_JOB_NAME $PP_SCHEDULED_AT >>runs; echo out\n"
    )
    samples = []
    with Site() as site:
        site.write("tab", line * jobs)
        daemon = site.start(["pp_cron", "tab"])
        for share in (0.5, 1):  # by half-time, each job's history is full
            while len(site.lines("runs")) < jobs * rounds * share:
                assert not daemon.has_ended()
                time.sleep(0.2)
            samples.append((resident_kib(site, daemon.process.pid), fewest_descriptors(daemon.process.pid)))
        daemon.signal(signal.SIGTERM)
        assert daemon.status() == 0
        runs = site.lines("runs")
        site.assert_nothing_runs()
    assert len(runs) == len(set(runs))
    (early_memory, early_descriptors), (late_memory, late_descriptors) = samples
    assert late_memory - early_memory < 1024
    assert late_descriptors == early_descriptors
    print(f"{len(runs)} runs; (KiB, descriptors) at half-time and at the end: {samples}")
