"""pp_cron is stopped, killed, frozen and reloaded at drawn moments, and started again on the same state."""

import random
import signal
import time
from collections import Counter

import pytest
from rig import SCALE, SEED, Verdict, attempts, now, scaled, write_job
from sites import OTHER_SIGNALS, PATIENCE, RELOAD_SIGNALS, STOP_SIGNALS, Site, comes_true, eventually

REPEAT = 3
# name: its kind, and its keys
JOBS = {
    "quick": ("quick", ""),
    "long": ("long", ""),
    "polite": ("polite", ""),
    "tee": ("tee", ""),
    "loud": ("loud", "timeout=1m"),
    "counted": ("slow", f"repeat={REPEAT}"),
    "catching": ("slow", "catch_up=yes"),
}
SETTLED = 0.5  # a run that ended this long before a fault was not in flight


def live_one_life(site, argv, chance, verdict):
    """Returns the moment at which the daemon was told to end."""
    had_orphans = bool(site.survivors())
    earlier = len(site.lines("events"))
    daemon = site.start(argv)
    eventually(lambda: len(site.lines("events")) > earlier and "started" in daemon.stderr.so_far(), "it runs a job")
    harm = chance.choice([None, None, signal.SIGSTOP, chance.choice(RELOAD_SIGNALS)])
    if harm:
        time.sleep(chance.uniform(0, 0.5))
        daemon.signal(harm)
    if harm == signal.SIGSTOP:
        time.sleep(chance.uniform(0, 1.5))
        daemon.signal(signal.SIGCONT)
    time.sleep(chance.uniform(0, chance.choice([0.1, 1.5])))
    verdict.check("it outlasts STOP and a reload", not daemon.has_ended(), daemon.stderr.so_far())

    stops = [[each for each in kind if each not in RELOAD_SIGNALS] for kind in (STOP_SIGNALS, OTHER_SIGNALS)]
    number = chance.choice([signal.SIGKILL, *map(chance.choice, stops)])
    verdict.story.append(f"signal {harm}, then {number} at {now()}")
    moment = now()
    daemon.signal(number)
    verdict.check("it ends", comes_true(daemon.has_ended, PATIENCE), daemon.stderr.so_far())
    daemon.process.kill()
    if number != signal.SIGKILL:
        verdict.check("a stop exits 0", daemon.status() == 0, daemon.stderr.so_far())
        left = [line for line in site.survivors().values() if b"sleep" in line]
        verdict.check("no catchable signal orphans a job", had_orphans or not left, left)
    return moment


def check_history(site, names, faults, verdict):
    history = attempts(site)
    settled = [
        each for each in history if each.end and not any(each.start - 1 < at < each.end + SETTLED for at in faults)
    ]
    verdict.check("no job runs beside itself", not site.has("overlaps"), site.lines("overlaps"))

    # With catch_up, a run that was cut short is made up for.
    starts = Counter(
        (each.name, each.scheduled) for each in history if each.name != names["catching"] or each in settled
    )
    twice = [run for run, count in starts.items() if count > 1]
    verdict.check("no scheduled time fires twice", not twice, twice)
    counted = [each for each in settled if each.name == names["counted"]]
    verdict.check("repeat counts across restarts", len(counted) <= REPEAT, counted)

    for file in site.path.glob("spool/*/*.succeeded"):
        text = file.read_text()
        ended = [each for each in history if each.end and each.token in text]
        verdict.check("nothing unfinished is recorded", ended or not text.strip(), f"{file}: {text[:200]}")
        verdict.check("what is recorded has its output", text and all(each.is_shown_in(text) for each in ended), file)


@pytest.mark.parametrize("share", range(4 if SCALE > 0.1 else 1))
@pytest.mark.parametrize("store", ["files", "postgres"])
def test_restarts(store, share, store_url):
    chance = random.Random(f"{SEED} {store} {share}")
    verdict = Verdict()
    with Site() as site:
        names = {job: f"{job}-{share}" for job in JOBS}  # the shares have one database
        tab = ""
        for job, (kind, keys) in JOBS.items():
            write_job(site, names[job], kind)
            tab += f"# pp_cron: name={names[job]} {keys}\n* * * * * * * exec jobs/{names[job]}\n"
        site.write("tab", tab)
        argv = ["pp_cron", "--state=state", "--output=spool", *([f"--store={store_url}"] if store_url else []), "tab"]
        faults = [live_one_life(site, argv, chance, verdict) for _ in range(max(3, scaled(25)))]
        verdict.check("no process is left", comes_true(lambda: not site.survivors(), 5), site.survivors())
        check_history(site, names, faults, verdict)
        print(f"{len(faults)} restarts, {len(attempts(site))} runs")
    verdict.assert_all_held()
