"""The runner's table, under drawn sequences of events. Its processes are stand-ins; tests/contract has real ones."""

import os
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from periodic_tools.core.errors import Failure
from periodic_tools.core.jobs.result import FAILED, OK, UNDISPATCHED
from periodic_tools.core.jobs.runner import Owner, Runner
from periodic_tools.core.jobs.spec import JobSpec, Rules
from periodic_tools.core.system.loop import Loop
from periodic_tools.core.system.supervisor import Child

RULES = Rules().but(retries=1, retry_delay=0)
MOVES = ["submit"] * 3 + ["wait"] * 3 + ["grant", "grant", "ok", "fail", "record", "spoil", "abort"]


class StandIns:
    opens_pipes_late = False

    def __init__(self):
        self.running = {}
        self.told_to_stop = set()

    def start(self, spec, variables, fds, on_exit):
        assert spec.name not in self.running
        self.running[spec.name] = Child(SimpleNamespace(pid=1, name=spec.name), 0, on_exit)
        return self.running[spec.name]

    def end(self, child, grace):
        self.told_to_stop.add(child.tree.name)

    def exit(self, name, code):
        child = self.running.pop(name)
        child.code = code
        child.on_exit(code)


class SlowOwner(Owner):
    def __init__(self, claims, records):
        self.steps = []
        self._claims = claims
        self._records = records

    def claim(self, then):
        self._claims.append(then)

    def record(self, result, then):
        self.steps.append("record")
        self._records.append(then)

    def release(self):
        self.steps.append("release")

    def show(self, result):
        self.steps.append("show")
        self.result = result


@given(st.lists(st.tuples(st.sampled_from(MOVES), st.integers(0, 5)), min_size=20, max_size=150), st.booleans())
def test_every_job_is_shown_once_and_slots_are_never_shared(moves, stops):
    descriptors = os.listdir("/proc/self/fd")
    loop = Loop(owns_process=False)
    processes, claims, records, runs = StandIns(), [], [], []
    runner = Runner(SimpleNamespace(loop=loop), None, 3, launcher=processes)
    for move, number in moves:
        if move == "submit":
            runs.append(runner.submit(JobSpec(str(len(runs)), ["x"], {}, RULES), SlowOwner(claims, records)))
        elif move == "wait":
            loop.wait(0)
        elif move == "grant" and claims:
            claims.pop(number % len(claims))(None)
        elif move in ("ok", "fail") and processes.running:
            processes.exit(list(processes.running)[number % len(processes.running)], int(move == "fail"))
        elif move in ("record", "spoil") and records:
            records.pop(0)(Failure("full") if move == "spoil" else None)
        elif move == "abort" and runs:
            runs[number % len(runs)].abort()
        slots = [run.slot for run in runs if run.slot]
        assert len(set(slots)) == len(slots) and set(slots) <= {1, 2, 3} and len(processes.running) <= len(slots)
    if stops:
        runner.stop("stopped")
    for _ in range(10 * len(runs)):
        loop.wait(0)
        for waiting in (claims, records):
            while waiting:
                waiting.pop(0)(None)
        for name in list(processes.running):
            processes.exit(name, 0)
    loop.close()
    assert not runner.runs and not runner.taken and os.listdir("/proc/self/fd") == descriptors
    for run in runs:
        result = run.owner.result
        assert run.owner.steps == ["record", "release", "show"]
        assert result.attempts == run.attempts <= 2
        assert result.outcome != OK or run.spec.name not in processes.told_to_stop
        assert result.attempts or result.outcome in (UNDISPATCHED, FAILED)


def test_backoff_doubles_up_to_an_hour():
    assert [Rules().backoff(failures) for failures in (1, 2, 3, 10_000)] == [10, 20, 40, 3600]
