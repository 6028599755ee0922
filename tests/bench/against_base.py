"""`make compare BASE=COMMIT [ONLY=suite]`: the benchmarks' work, done by this tree and by that commit in turn.

It has the work that release 0.1.0 can do too. Each side has a folder of its own, since an older one may not
read a newer one's state. The ratio is the median of the rounds' ratios, since the machine's speed drifts.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import bench_cron
import bench_fleet
import bench_library
import bench_periodic
import bench_sched
from harness import duration, elapsed

PATH = os.environ["PATH"]
SIDES = {"new": os.path.abspath(sys.argv[1]), "old": os.path.abspath(sys.argv[2])}


def on_side(side, action):
    os.environ["PATH"] = f"{SIDES[side]}:{PATH}"
    os.environ["XDG_RUNTIME_DIR"] = os.path.abspath(side)
    os.makedirs(side, exist_ok=True)
    os.chdir(side)
    try:
        return action()
    finally:
        os.chdir("..")


def prepare(action):
    on_side("old", action)
    return on_side("new", action)


def take_turns(work, measure, rounds):
    show(work, [one_round(number, measure) for number in range(rounds)])


def one_round(number, measure):
    taken = {side: on_side(side, measure) for side in sorted(SIDES, reverse=number % 2)}
    return taken["new"], taken["old"]


def due_parts(lives=12, rounds=5):
    """Files are made faster in some folders than in others, by a tenth of a part's time. So we use several."""
    pairs = []
    for life in range(lives):
        name = f"due{life}"
        command, _ = one_round(life, partial(bench_periodic.config, name, 1000))
        one_round(life, partial(elapsed, command))
        measure = partial(elapsed, command, partial(bench_periodic.make_due, name))
        pairs += [one_round(number, measure) for number in range(rounds)]
    show("periodic, 1,000 parts, all due", pairs)


def take_bursts(work, command, replicas, jobs, summary, lives=6):
    """A daemon may be some 5 % off for all its life, so each side is started several times."""
    pairs = []
    for life in range(lives):
        seconds = {"new": life % 2, "old": 1 - life % 2}
        line = f"{bench_cron.STAMP} # {life}"  # a new job, which has missed no run
        pairs += bursts_of_one_life(command, replicas, line, jobs, summary, seconds)
    show(work, pairs)


def bursts_of_one_life(command, replicas, line, jobs, summary, seconds, rounds=12):
    """Both sides' daemons are up. One has the even seconds, and the other the odd ones."""

    def start(side):
        Path("stamps").write_text("")
        Path("tab").write_text(f"{seconds[side]}-59/2 * * * * * * {line}\n" * jobs)
        return [subprocess.Popen([*command, "tab"], stderr=subprocess.DEVNULL) for _ in range(replicas)]

    def lateness(side):
        bursts = {}
        for stamp in map(float, Path("stamps").read_text().split()):
            number, late = divmod(stamp - seconds[side], 2)
            bursts.setdefault(number, []).append(late)
        return {number: summary(burst) for number, burst in bursts.items() if len(burst) == jobs}

    daemons = [each for side in SIDES for each in on_side(side, partial(start, side))]
    time.sleep(2 * rounds)
    for daemon in daemons:
        daemon.terminate()
        daemon.wait()
    new, old = (on_side(side, partial(lateness, side)) for side in SIDES)
    return [(new[number], old[number]) for number in new if number in old]


def show(work, pairs):
    new, old = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(ours / theirs for ours, theirs in pairs)
    print(f"| {work} | {duration(new)} | {duration(old)} | {ratio:.2f} |", flush=True)


def timed(work, command, rounds, before=None):
    take_turns(work, partial(elapsed, command, before), rounds)


def small():
    def quick(command, label="", before=None):
        timed(f"`{command}`{label}", command.split(), 700, before)

    quick("python -c pass")
    quick("pp_lock L true")
    quick("pp_every write 20270102 k")
    quick("pp_every read day k")
    quick("pp_every run day k true", ", due", lambda: Path("k").unlink(missing_ok=True))
    quick("pp_every run day k true", ", done")
    quick("pp_lock -w 5 L true")


def periodic():
    def fill_histories():
        for history in Path("idle1000.times/.periodic/history").iterdir():
            bench_periodic.fill(history)

    for count in (10, 1000):
        command = prepare(partial(bench_periodic.config, f"idle{count}", count))
        prepare(partial(elapsed, command))
        timed(f"periodic, {count:,} parts, none due", command, 150)
    due_parts()
    prepare(fill_histories)
    timed("periodic --status, 1,000 full histories", [*command, "--status"], 40)
    stage = prepare(partial(bench_periodic.config, "stage", 8, "sleep 1"))
    timed("periodic -j 8, eight 1 s parts", [*stage, "-j", "8"], 3, partial(bench_periodic.make_due, "stage"))


def sched():
    source, four, million = (prepare(partial(bench_sched.ids, count)) for count in (2000, 4, 1_000_000))
    timed("pp_sched, 2,000 x /bin/true", f"pp_sched -j4 /bin/true <{source}", 15)
    timed("pp_sched, 2,000 function calls", f"f() {{ :; }}; export -f f; pp_sched -j4 f <{source}", 15)
    timed("pp_sched, 1 GB of lines", f"pp_sched -j4 -c {bench_sched.QUARTER_GIGABYTE} <{four} | cat", 7)
    prepare(lambda: Path("journal").write_text("pp_sched journal v1\n" + Path(million).read_text()))
    timed("pp_sched, resuming 1,000,000 IDs", ["pp_sched", "--resume", "journal", "-a", million, "false"], 11)
    take_turns("pp_sched, the latest of 40 job timeouts", lambda: max(bench_sched.timeout_lateness()), 7)


def library():
    timed("pp_sched.sh, 500 empty jobs", bench_library.batch(500), 41)
    timed("the same under ash", ["busybox", "ash", "-c", bench_library.batch(500)], 41)
    timed("the same with parameters and a callback", bench_library.batch(500, bench_library.PARAMS), 41)
    timed("pp_sched.sh, 5 jobs", bench_library.batch(5), 150)


def cron():
    def cpu():
        return bench_cron.watch(bench_cron.commands(bench_cron.rare_jobs(10_000))[0], 1.2)[2]

    take_bursts("pp_cron, one job: lateness", ["pp_cron"], 1, 1, statistics.median, lives=4)
    take_bursts("pp_cron, 500 jobs at once: lateness", ["pp_cron"], 1, 500, statistics.median)
    take_bursts("the same with `--state`", ["pp_cron", "--state=state"], 1, 500, statistics.median, lives=2)
    take_turns("pp_cron, 10,000 jobs: CPU", cpu, 25)


def fleet():
    with bench_fleet.database() as url:
        work = f"-j4 -a {prepare(partial(bench_sched.ids, 2000))} /bin/true"
        timed("two pp_sched share 2,000 x /bin/true", bench_fleet.hosts(2, url, work), 5)
        timed("`pp_lock --store URL L true`", ["pp_lock", "--store", url, "L", "true"], 30)
        take_bursts("3 pp_cron, 100 jobs at once: the last start", ["pp_cron", "--store", url], 3, 100, max)


print("| Work | This tree | Base | Ratio |\n|---|---|---|---|")
for suite in (small, periodic, sched, library, cron, fleet):
    if suite.__name__ in sys.argv[3:] or not sys.argv[3:]:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            suite()
