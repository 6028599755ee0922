"""Drawn jobs under drawn options meet drawn faults. Then a plain call must finish the work, and only the rest of it."""

import os
import random
import signal
import subprocess
import time

import pytest
from rig import (
    BASIC_OPTIONS,
    SCALE,
    SEED,
    Verdict,
    attempts,
    leftover_files,
    scaled,
    write_job,
)
from sites import OTHER_SIGNALS, PATIENCE, STOP_SIGNALS, Site, comes_true

TIMEOUT = 1


class Plan:
    """One trial's jobs and command line."""

    names = ("10-a.sh", "20-b.sh", "20-c.sh", "20-d.sh", "30-e.sh")
    outputs = ("prompt", "prompt", "slow", "stalled", "full")
    has_records = True

    def __init__(self, site, chance, url):
        self.site = site
        self.chance = chance
        self.store_options = [f"--store={url}"] if url else []
        self.url = url
        self.kinds = ["quick", "slow", "parent", "polite", "polite", "loud", "reopening", "tee", "flaky"]
        self.in_order = False
        self.in_flight = None  # how many finished jobs a fault may cause to run again, if that is bounded
        self.shares_fate = False  # a job may run again for another's failure
        self.argv = self.draw()
        self.jobs = {name: chance.choice(self.kinds) for name in self.names}
        for name, kind in self.jobs.items():
            write_job(site, name, kind)

    def maybe(self, new=False):
        return self.chance.random() < 0.35 and not (new and BASIC_OPTIONS)

    def recorded(self):
        """The jobs that the command says it would skip."""
        call = self.site.start([self.argv[0], "--dry-run", *self.argv[1:]])
        assert call.status() == 0
        return {name for name in self.names if name not in call.stdout.whole()}

    def output(self):
        return "".join(call.stdout.whole() for call in self.site.calls)


class LockPlan(Plan):
    names = ("10-a.sh",)
    outputs = ("prompt",)
    has_records = False

    def draw(self):
        options = []
        if self.maybe():
            options.append(f"--max-time={TIMEOUT}")
            self.kinds.append("hanging")
        if self.maybe():
            options.append("--wait=10")
        return ["pp_lock", *self.store_options, *options, f"{self.site.path}/state/lock", "jobs/10-a.sh"]

    def recorded(self):
        return set()


class EveryPlan(Plan):
    names = ("10-a.sh",)
    outputs = ("prompt",)

    def draw(self):
        self.marker = f"{self.site.path}/state/marker"
        options = []
        if self.maybe(new=True):
            options.append("--ok-status=24")
            self.kinds.append("warning")
        return ["pp_every", *self.store_options, *options, "run", "year", self.marker, "jobs/10-a.sh"]

    def recorded(self):
        call = self.site.start(["pp_every", *self.store_options, "read", "year", self.marker])
        assert call.status() == 0
        return set(self.names) if "notyet" in call.stdout.whole() else set()


class PeriodicPlan(Plan):
    def draw(self):
        settings = [
            "PERIODIC_DIRS=(jobs:year) PERIODIC_NICE=0",
            "PERIODIC_LOGDIR=state/log PERIODIC_TIMEDIR=state/times PERIODIC_LOCKFILE=state/lock",
        ]
        slots = self.chance.choice([1, 1, 2, 3])
        options = [f"-j{slots}"]
        self.in_flight = 1 if slots == 1 else 3  # within a stage, a part may start while another is being recorded
        self.in_order = not self.maybe()
        if not self.in_order:
            options.append("--keep-going")
        if self.maybe():
            options.append("--report")
        if self.maybe():
            settings.append(f"PERIODIC_TIMEOUT={TIMEOUT}")
            self.kinds.append("hanging")
        if self.maybe():
            settings.append("PERIODIC_METRICS_FILE=state/metrics PERIODIC_ON_START=true PERIODIC_ON_FAILURE=true")
        if self.maybe(new=True):
            settings.append("PERIODIC_RETRIES=1 PERIODIC_RETRY_DELAY=0.05")
        if self.maybe(new=True):
            settings.append(f"declare -A PERIODIC_OK_STATUS=({' '.join(f'[{name}]=24' for name in self.names)})")
            self.kinds.append("warning")
        if self.url:
            settings.append(f"PERIODIC_STORE={self.url} PERIODIC_NAME={self.site.path.name}")
        self.site.write("conf", "\n".join(settings) + "\n")
        return ["periodic", *options, "conf"]

    def output(self):
        return self.site.text_of("state/log/*.log")


class SchedPlan(Plan):
    def draw(self):
        self.site.write("ids", "\n".join(self.names))
        self.site.write("each", '#!/bin/sh\nfor id; do "jobs/$id" || exit; done\n')
        job = self.chance.choice([["env", "jobs/{}"], ["-c", '"jobs/$1"'], ["-c", 'exec "jobs/$1"']])
        options = [f"-j{self.chance.randint(1, 4)}", *self.chance.choice([[], [], ["-k"], ["--group"], ["--tag"]])]
        options += [option for option in ("--halt", "--on-done=true", "--report=report") if self.maybe()]
        if self.maybe():
            options += ["--retries=1", "--retry-delay=0.05"]
        if self.maybe(new=True) and "--tag" not in options:
            options.append(f"--batch={self.chance.choice(['2', 'auto'])}")
            job = ["./each"]
            self.shares_fate = True
            self.kinds = [kind for kind in self.kinds if kind != "polite"]  # `each` would go on after it
        elif self.maybe():
            options.append(f"--job-timeout={TIMEOUT}")
            self.kinds.append("hanging")
        elif self.maybe(new=True):
            options.append("--ok-status=24")
            self.kinds.append("warning")
        journal = f"--resume={self.site.path}/state/journal"
        return ["pp_sched", "-a", "ids", journal, *self.store_options, *options, *job]


def send(call, number, to_group):
    if to_group and not call.has_ended():  # until it is reaped, its pid is still ours
        os.killpg(call.process.pid, number)
    else:
        call.signal(number)


def strike(plan, verdict):
    """Start the command and do it some harm."""
    site = plan.site
    chance = plan.chance
    output = chance.choice(plan.outputs)
    number = chance.choice(
        [signal.SIGKILL, signal.SIGSTOP, chance.choice(OTHER_SIGNALS), *chance.sample(STOP_SIGNALS, 2)]
    )
    to_group = number in STOP_SIGNALS and chance.random() < 0.25  # as timeout(1) and a terminal do
    # An INT that comes while Python itself starts is beyond our reach.
    events = chance.randint(1 if number == signal.SIGINT else 0, 2 * len(plan.names) - 1)
    delay = chance.uniform(0, 0.03 if events else 0.1)
    pause = chance.choice([0.01, 0.2, TIMEOUT + 0.2])
    verdict.story.append(f"{output} output; signal {number} {to_group=} after {events} events and {delay:.3f} s")

    earlier_events = len(site.lines("events"))
    earlier_attempts = len(attempts(site))
    had_orphans = bool(site.survivors())
    with open("/dev/full", "w") as full:
        call = site.start(plan.argv, full if output == "full" else subprocess.PIPE, stalled=output == "stalled")
    call.stdout.pause = 0.05 if output == "slow" else 0
    if not comes_true(lambda: call.has_ended() or len(site.lines("events")) >= earlier_events + events, 2):
        number = signal.SIGTERM if number == signal.SIGINT else number  # it may still be starting
    time.sleep(delay)
    send(call, number, to_group)
    if number == signal.SIGSTOP:
        time.sleep(pause)
        call.signal(signal.SIGCONT)
    comes_true(call.has_ended, 0.5)
    call.stdout.start()
    verdict.check("it ends", comes_true(call.has_ended, PATIENCE), call.stderr.so_far())
    call.process.kill()
    verdict.story.append(f"status {call.status()}: {call.stderr.so_far()[-300:]!r}")

    if number != signal.SIGKILL and not had_orphans:
        left = [line for line in site.survivors().values() if b"sleep" in line]
        verdict.check("no catchable signal orphans a job", not left, left)
    if number == signal.SIGSTOP and output == "prompt" and not plan.shares_fate and plan.has_records:
        mine = attempts(site)[earlier_attempts:]
        in_time = [each.name for each in mine if each.end and each.end - each.start < TIMEOUT / 4]
        holds = len(in_time) == len(set(in_time)) and set(in_time) <= plan.recorded()
        verdict.check("STOP and CONT spoil no success", holds, in_time)


def finish(plan):
    """Call it until it succeeds. A flaky job fails once, and an orphan holds its lock for a while."""
    deadline = time.monotonic() + PATIENCE
    failures = 0
    while failures <= len(plan.names) and time.monotonic() < deadline:
        status = plan.site.start(plan.argv).status()
        if status == 0:
            return True
        failures += status != 75
    return False


def check_order(plan, verdict):
    """Parts that share a prefix are one stage. No stage starts before the last has ended, or after the next began."""
    history = attempts(plan.site)
    stages = [attempt.name[:2] for attempt in history]
    verdict.check("parts run in order", stages == sorted(stages), stages)
    for attempt in history:
        ended = {each.name for each in history if each.end and each.end_line < attempt.start_line}
        earlier = {name for name in plan.names if name[:2] < attempt.name[:2]}
        verdict.check("parts run in order", earlier <= ended, f"{attempt.name} started before {earlier - ended} ended")


def run_trial(plan, verdict):
    site = plan.site
    strikes = plan.chance.randint(1, 2)
    for _ in range(strikes):
        strike(plan, verdict)
    recorded = plan.recorded() if plan.chance.random() < 0.5 else set()  # asking gives orphans time to end
    before = len(attempts(site))
    verdict.check("a plain call finishes the work", finish(plan), site.calls[-1].stderr.so_far())
    verdict.check("no process is left", comes_true(lambda: not site.survivors(), 5), site.survivors())

    history = attempts(site)
    output = plan.output()
    for name in plan.names:
        ended = [each for each in history if each.name == name and each.end]
        verdict.check("nothing unfinished is recorded", ended, name)
        if ended:
            verdict.check("what is recorded has its output", any(each.is_shown_in(output) for each in ended), name)
    again = recorded & {each.name for each in history[before:]}
    verdict.check("what is recorded does not run again", not again, again)
    if plan.has_records:
        verdict.check("every success is recorded", plan.recorded() == set(plan.names))
    if plan.in_flight:
        repeats = sum(bool(each.end) for each in history) - len(plan.names)
        allowed = plan.in_flight * strikes + list(plan.jobs.values()).count("hanging")
        verdict.check("only the jobs in flight run again", repeats <= allowed, repeats)
    if plan.in_order:
        check_order(plan, verdict)
    verdict.check("no job runs beside itself", not site.has("overlaps"), site.lines("overlaps"))
    verdict.check("no temporary file is left", not leftover_files(site), leftover_files(site))


PLANS = {"pp_lock": LockPlan, "pp_every": EveryPlan, "periodic": PeriodicPlan, "pp_sched": SchedPlan}
TRIALS = {"pp_lock": 80, "pp_every": 120, "periodic": 240, "pp_sched": 320}  # with files; a quarter with PostgreSQL
SHARES = 4 if SCALE > 0.1 else 1  # so that several workers can take them


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("store", ["files", "postgres"])
@pytest.mark.parametrize("command", PLANS)
def test_faults_then_a_plain_call(command, store, share, store_url):
    verdict = Verdict()
    numbers = range(share, scaled(TRIALS[command] / (4 if store_url else 1)), SHARES)
    for number in numbers:
        with Site() as site:
            plan = PLANS[command](site, random.Random(f"{SEED} {command} {store} {number}"), store_url)
            verdict.story = [f"trial {number}: {plan.argv}", str(plan.jobs), *site.lines("conf")[2:]]
            run_trial(plan, verdict)
    verdict.assert_all_held()
    print(f"{len(numbers)} trials")
