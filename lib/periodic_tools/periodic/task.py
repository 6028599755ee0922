"""periodic's side of one part's life, which core/jobs/runner.py leads.

    claim    Take the part's lock, and look at its marker once more. Let the start hook finish.
             Write `run` in the log, and a running entry in the history.
    record   The output is in the log by now. Write the marker if it succeeded, then the history.
    release  Only now may another run have the part, so its history never has two writers.

Calls to the store go through the clerk, so a slow database delays no timeout.
"""

import os
import time
lazy from collections.abc import Callable, Sequence

from periodic_tools.core.calendar.duration import format_duration
from periodic_tools.core.errors import Failure
from periodic_tools.core.history.entries import RUNNING, Entry
from periodic_tools.core.jobs.result import EXPIRED, FAILED, LATER, OK, SKIPPED, UNDISPATCHED, Result
from periodic_tools.core.jobs.runner import Owner, Run, Runner
from periodic_tools.core.jobs.spec import JobSpec
from periodic_tools.core.jobs.tail import Tail, last_lines
from periodic_tools.core.system.loop import ignore
from periodic_tools.periodic.output import IntoLog, IntoSideFile, LogPipes, RunPartsReport
from periodic_tools.periodic.screen import LiveLine
from periodic_tools.periodic.settings import STOPS_NOTHING
from periodic_tools.periodic.tally import PartEnding, Tally
lazy from periodic_tools.core.jobs.capture import Destination
lazy from periodic_tools.core.jobs.outlet import OnWritten
lazy from periodic_tools.core.store.base import Lock, PendingMark
lazy from periodic_tools.core.store.holders import describe
lazy from periodic_tools.periodic.alerts import PeriodicAlerts
lazy from periodic_tools.periodic.parts import Part
lazy from periodic_tools.periodic.plan import Plan
lazy from periodic_tools.periodic.workshop import PeriodicWorkshop

_LONGEST_TAIL = 256 << 10


class Bench:
    """What all the tasks of a run work with."""

    def __init__(self, workshop: PeriodicWorkshop, plan: Plan, alerts: PeriodicAlerts, tally: Tally) -> None:
        self.workshop = workshop
        self.plan = plan
        self.alerts = alerts
        self.tally = tally
        self.pipes = LogPipes(workshop.supervisor, workshop.log)
        self.live_line = LiveLine(workshop.loop, workshop.console.stderr)
        self.placement = plan.settings.config.placement(plan.settings.umask)


class PartTask(Owner):
    def __init__(self, part: Part, bench: Bench, runner: Runner, has_company: bool) -> None:
        self._part = part
        self._bench = bench
        self._plan = bench.plan
        self._workshop = bench.workshop
        self._log = bench.workshop.log
        self._runner = runner
        self._has_company = has_company
        self._entry = Entry(RUNNING, time.time(), self._plan.periods(part.folder).start, os.urandom(4).hex())
        self._tail = Tail(_LONGEST_TAIL)
        self._lock: Lock | None = None
        self._output: IntoLog | None = None  # None until it has begun
        self._mark: PendingMark | None = None

    def submit(self) -> None:
        part = self._part
        settings = self._plan.settings
        rules = settings.rules_for(part.name, part.path)
        spec = JobSpec(
            part.path,
            [part.path, *settings.part_arguments],
            self._workshop.environment,
            rules,
            variables={b"PP_PERIOD": part.key.encode()},
            program=part.path,
            placement=self._bench.placement,
        )
        self._runner.submit(spec, self)

    def claim(self, then: Callable[[Result | None], object]) -> None:
        def refuse(failure: Failure) -> None:
            self._halt(failure)
            then(Result(FAILED, 1, str(failure)))

        def locked(holders: str | None) -> None:
            if holders:
                self._workshop.screen.warn(f"{self._part.path} is still being run by {holders}")
                self._bench.tally.is_busy = True
                self._runner.close()
                then(Result(UNDISPATCHED))
            elif self._part.skip:
                self._workshop.screen.skipped(self._part)
                then(Result(SKIPPED))
            else:
                self._bench.alerts.before_part(self._part, begin)

        def begin() -> None:
            if self._runner.closed:
                then(Result(UNDISPATCHED))
                return
            try:
                self._output = self._open_output()
            except Failure as failure:
                refuse(failure)
                return
            self._workshop.clerk.ask(self._record_start, lambda _: then(None), refuse)

        self._workshop.clerk.ask(self._take_lock, locked, refuse)

    def destinations(self) -> Sequence[Destination]:
        assert self._output
        destinations = [self._output, self._tail]
        if self._plan.settings.report:
            heading = os.fsencode(f"{self._part.as_written}:\n")
            destinations.append(RunPartsReport(self._workshop.console, held=True, heading=heading))
        return destinations

    def before_start(self, run: Run) -> Sequence[int]:
        assert self._lock
        return self._lock.fds

    def started(self, run: Run) -> None:
        self._bench.live_line.add(self._part)
        if run.attempts == 1:
            self._workshop.clerk.ask(self._prepare_mark, ignore, ignore)

    def retrying(self, result: Result, delay: float) -> None:
        detail = f"{self._reason(result)}; attempt {result.attempts + 1} in {format_duration(delay)}"
        self._workshop.screen.event("retry", self._part, detail)
        self._flush_log()

    def ended(self, result: Result) -> None:
        result.reason = self._reason(result)
        self._bench.live_line.remove(self._part)
        if result.outcome == LATER or (result.alarming and self._plan.settings.failure_stops != STOPS_NOTHING):
            self._runner.close()

    def record(self, result: Result, then: OnWritten) -> None:
        def failed(failure: Failure) -> None:
            self._halt(failure)
            then(failure)

        if not self._output:
            then(None)
            return
        if self._output.is_open:  # it was stopped before the runner asked for its destinations
            self._output.flush(result, ignore)
        if self._output.failure:
            self._halt(self._output.failure)
        self._entry.first = self._output.first
        self._entry.last = self._output.last
        self._workshop.clerk.ask(lambda: self._record_end(result), lambda _: then(None), failed)

    def release(self) -> None:
        if self._lock:
            self._workshop.clerk.ask(self._lock.release, ignore, self._halt)

    def show(self, result: Result) -> None:
        if result.outcome in (UNDISPATCHED, SKIPPED):
            return
        tail = self._tail.end(_LONGEST_TAIL) if result.alarming else b""
        self._bench.tally.endings.append(PartEnding(self._part, result, tail))
        word = "FAIL" if result.alarming else result.outcome
        self._workshop.screen.event(word, self._part, _detail(result))
        lines = last_lines(tail, self._plan.settings.fail_tail)
        if lines:
            self._log.say(f"the last lines of {self._part.path}:")
        self._flush_log(b"".join(line + b"\n" for line in lines))

    def _open_output(self) -> IntoLog:
        part = self._part
        if self._plan.settings.verbose:
            self._workshop.screen.warn(f"executing {part.as_written}")
        self._log.say(f"run {part.path} (in parallel)" if self._has_company else f"run {part.path}")
        self._log.flush()
        return IntoSideFile(self._log, part.path, self._entry.id) if self._has_company else IntoLog(self._log)

    def _flush_log(self, more: bytes = b"") -> None:
        try:
            self._log.flush()
            if more:
                self._log.append(more)
        except Failure as failure:
            self._halt(failure)

    def _halt(self, failure: Failure) -> None:
        """What cannot be recorded would be repeated at every tick, so even --keep-going stops."""
        tally = self._bench.tally
        tally.trouble = tally.trouble or failure
        self._runner.close()

    def _reason(self, result: Result) -> str:
        return result.reason.removeprefix(f"cannot run {self._part.path}: ")

    # The rest runs on the clerk's thread.

    def _take_lock(self) -> str | None:
        """Returns who holds the lock, if we cannot have it."""
        part = self._part
        store = self._plan.store
        name = self._plan.names.part_lock(part)
        self._plan.names.check_writable()
        self._lock = store.lock(name)
        if not self._lock:
            return describe(store.holders(name))
        if not part.forced and store.is_done(part.marker, part.key):  # by another config, just now
            part.skip = f"done for {part.key}"
        return None

    def _record_start(self) -> None:
        assert self._output
        if self._part.forced:
            self._plan.make_due(self._part)
        self._entry.start = time.time()
        self._entry.log = self._log.path
        self._entry.first = self._output.first
        self._plan.add_to_history(self._part, self._entry)

    def _prepare_mark(self) -> None:
        self._mark = self._plan.store.prepare_mark(self._part.marker, self._part.key)

    def _record_end(self, result: Result) -> None:
        try:
            if self._mark and result.outcome == OK:
                self._mark.commit()
            elif self._mark:
                self._mark.discard()
        except Failure as failure:
            result.spoil(failure)
            raise
        finally:
            self._entry.conclude(Result(SKIPPED, None, "the run stopped") if result.outcome == UNDISPATCHED else result)
            self._plan.add_to_history(self._part, self._entry)


def _detail(result: Result) -> str:
    facts = [result.reason] if result.reason else []
    if result.attempts and result.outcome != EXPIRED:
        facts.append(format_duration(result.duration))
    if result.attempts > 1:
        facts.append(f"attempt {result.attempts}")
    return ", ".join(facts)
