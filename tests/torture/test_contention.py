import json
import random
import signal
import subprocess
import time

from rig import SCALE, SEED, Site, scaled


def test_64_contenders_with_flock_among_them(tmp_path):
    site, turns = Site(tmp_path), scaled(157)
    (tmp_path / "count").write_text("0\n")
    work = "mkdir inside || echo x >>overlaps; read n <count; echo $((n + 1)) >count; rmdir inside"
    loops = [
        site.start(["sh", "-c", f"for i in $(seq {turns}); do {locker} -w 600 L sh -c '{work}' || exit; done"])
        for locker in ["pp_lock", "flock"] * 32
    ]
    assert [loop.wait(900) for loop in loops] == [0] * 64
    assert site.lines("count") == [str(64 * turns)]
    site.assert_clean()
    print(f"\n{64 * turns} acquisitions")


def test_every_id_has_one_outcome_whatever_ends_the_batch(tmp_path):
    chance = random.Random(SEED)
    for number in range(scaled(200)):
        site, ids = Site(tmp_path / str(number)), [str(each) for each in range(60)]
        (site.path / "ids").write_text("\n".join(ids))
        code = 'echo "$1" >>started; case $1 in *3) exit 1;; *7) setsid sleep 60 & wait;; esac; echo "$1" >>ended'
        options = chance.choice([[], ["--halt"], ["-k"], ["--retries=1", "--retry-delay=0.01"], ["--on-done=true"]])
        job = chance.choice([["-c", code], ["sh", "-c", code, "sh"]])
        argv = ["pp_sched", "-j5", "-a", "ids", "--report=report", "--fifo=fifo", "--job-timeout=0.05", *options, *job]
        batch = site.start(argv)
        while not site.lines("started"):
            time.sleep(0.001)
        subprocess.run(["sh", "-c", f"[ ! -p fifo ] || echo abort {chance.choice(ids)} 1<>fifo"], cwd=site.path)
        time.sleep(chance.uniform(0, 0.1))
        batch.send_signal(chance.choice([signal.SIGTERM, signal.SIGUSR1]))
        assert batch.wait(30) in (83, 84, 123)
        report = [json.loads(line) for line in site.lines("report")]
        assert sorted(row["id"] for row in report) == sorted(ids)
        assert {row["id"] for row in report if row["outcome"] == "ok"} <= set(site.lines("ended"))
        assert not {row["id"] for row in report if row["outcome"] == "undispatched"} & set(site.lines("started"))
        site.assert_clean()


def test_20000_cron_runs_with_flat_memory(tmp_path):
    site, jobs, rounds = Site(tmp_path), 200 if SCALE >= 1 else 20, max(4, scaled(100))
    line = (
        "# pp_cron: timeout=1m allow_overlap=yes\n* * * * * * * echo $PP_JOB_NAME $PP_SCHEDULED_AT >>slots; echo out\n"
    )
    (tmp_path / "tab").write_text(line * jobs)
    daemon, samples = site.start(["pp_cron", "tab"]), []
    for share in (0.25, 1):
        while len(site.lines("slots")) < jobs * rounds * share:
            assert daemon.poll() is None
            time.sleep(0.2)
        status = site.lines(f"/proc/{daemon.pid}/status")
        resident = next(int(row.split()[1]) for row in status if row.startswith("VmRSS"))
        counts = [len(list((tmp_path / f"/proc/{daemon.pid}/fd").iterdir())) for _ in range(20) if not time.sleep(0.05)]
        samples.append((resident, min(counts)))
    daemon.terminate()
    assert daemon.wait(30) == 0
    slots = site.lines("slots")
    assert len(slots) == len(set(slots))
    assert samples[1][0] - samples[0][0] < 1024 and samples[1][1] == samples[0][1]
    site.assert_clean()
    print(f"\n{len(slots)} runs; (KiB, descriptors) after a quarter and at the end: {samples}")
