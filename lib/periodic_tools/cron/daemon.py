"""The daemon: one loop around the timetable, with reloads and a clean stop."""

from __future__ import annotations

import _signal
import sys
import time
from collections import defaultdict, deque

from periodic_tools.core.calendar.duration import format_duration
from periodic_tools.core.calendar.schedule import Reboot
from periodic_tools.core.calendar.timetable import LATEST_START, Entry, Timetable
from periodic_tools.core.errors import BUSY, Failure
from periodic_tools.core.writer import Writer
from periodic_tools.cron.record import Record
from periodic_tools.cron.run import Run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.cron.fleet import Fleet
    from periodic_tools.cron.job import Job
    from periodic_tools.cron.run import Runner
    from periodic_tools.cron.sources import Loaded, Sources
    from periodic_tools.cron.state import State

_STARTS_PER_TURN = 32  # between two looks at signals and timeouts
_DEFAULT_GRACE = 30.0
_LAST_WORDS = 2  # seconds for the log's reader, at the end


class Daemon:
    def __init__(self, sources: Sources, runner: Runner, state: State | None, grace: float | None, verbose: bool):
        self.sources, self.runner, self.log, self._loop = sources, runner, runner.log, runner.loop
        self._state, self._grace_option, self._verbose = state, grace, verbose
        self.fleet: Fleet | None = None
        self.jobs: dict[str, Job] = {}
        self.records: defaultdict[str, Record] = defaultdict(Record)
        self.timetable = Timetable(time.time(), time.monotonic())
        self.reload_errors = self.bad_files = 0
        self.heartbeat = time.monotonic()
        self.any_failed = False
        self._starting: deque[tuple[Job, float]] = deque()
        self._loader = Writer(self._loop, lambda error: self.log.say("error", f"cannot reload: {error}"))
        self._stops = 0
        for number in (_signal.SIGINT, _signal.SIGTERM):
            self._loop.on_signal(number, self._stop)
        for number in (_signal.SIGHUP, _signal.SIGUSR2):
            self._loop.on_signal(number, lambda: self._look_at_files(at_once=True))
        sys.setswitchinterval(0.0002)  # a busy thread of ours must not hold up a start

    def run(self, loaded: Loaded, until_done: bool) -> int:
        self._apply(loaded, first=True)
        next_look = time.monotonic() + 1
        while not self._stops:
            now = self._tick()
            if self.heartbeat >= next_look:
                next_look = self.heartbeat + 1
                self._look_at_files(at_once=False)
            if until_done and not self._has_work():
                break
            next_start = self.heartbeat + self.timetable.next_start() - now
            self._loop.wait(0 if self._starting else min(next_start, next_look + 0.01))
        self._wind_up()
        return int(until_done and self.any_failed)

    def run_now(self, name: str, answer: Callable[[Failure | None], object]) -> None:
        job = self.jobs.get(name)
        if not job or self._stops:
            answer(Failure("the daemon is stopping" if self._stops else f"there is no job called '{name}'"))
        elif self.records[name].active and not job.allow_overlap:
            answer(Failure(f"{name} is running already", BUSY))
        else:
            self._request(job, time.time(), answer)

    def prepare(self, job: Job, slot: float, by_hand: bool) -> Run | None:
        """None if it would overlap. A run by hand counts for no schedule."""
        record = self.records[job.name]
        if record.active and not job.allow_overlap:
            self.skip(job)
            return None
        if not by_hand:
            self.count_run(job)
        served = None if by_hand else max(slot, time.time() - job.offset)
        record.served = served or record.served
        return Run(self.runner, job, record, slot, lambda ended: self._ended(ended, served))

    def skip(self, job: Job) -> None:
        self.records[job.name].skipped += 1
        self.log.say("warn", "skipped, since its previous run is still going", job.name)

    def count_run(self, job: Job) -> None:
        self.records[job.name].begun += 1
        if job.repeat and self.records[job.name].begun >= job.repeat:
            self.timetable.remove(job.name)

    def _tick(self) -> float:
        now, self.heartbeat = time.time(), time.monotonic()
        if step := self.timetable.notice_step(now, self.heartbeat):
            cause = "stepped back" if step < 0 else "stepped forward, or we were suspended,"
            self.log.say("warn", f"the clock {cause} by {format_duration(abs(step))}; planned again")
        for entry, slot in self.timetable.due(now):
            job, late = self.jobs[entry.name], now - slot - entry.offset
            if late > LATEST_START and not job.catch_up:
                self._miss(job, slot)
                continue
            if (
                late >= 1
                and not job.catch_up
                and (passed := job.times.next_after(slot, slot)) != entry.scheduled
                and passed
            ):
                self._miss(job, passed)
            self._starting.append((job, slot))
        for _ in range(min(len(self._starting), _STARTS_PER_TURN)):
            self._request(*self._starting.popleft())
        if self.fleet:
            self.fleet.claim_waiting()
        self.runner.pipes.resume_paused()
        return now

    def _miss(self, job: Job, slot: float) -> None:
        self.any_failed = True
        self.log.say("warn", f"missed its runs from {job.times.format(slot)} until now", job.name)

    def _request(self, job: Job, slot: float, answer: Callable[[Failure | None], object] | None = None) -> None:
        if self.fleet and not job.every_host and not isinstance(job.times, Reboot):  # @reboot is each host's own
            self.fleet.request(job, slot, answer)
        elif run := self.prepare(job, slot, by_hand=bool(answer)):
            run.start()
            if answer:
                answer(None)

    def _ended(self, run: Run, served: float | None) -> None:
        job = run.job
        self.any_failed |= bool(run.failure or run.cut_short)
        if self._state and served and (job.catch_up or job.repeat) and not run.cut_short:
            self._state.write(job.name, served, self.records[job.name].begun)
        if self.fleet:
            self.fleet.ended(run)
        if job.name not in self.jobs and not self.records[job.name].active:
            del self.records[job.name]

    def _has_work(self) -> bool:
        waiting = self.timetable.entries or self._starting or (self.fleet and self.fleet.busy)
        return bool(waiting or self.runner.runs or self.runner.supervisor.children)

    def _look_at_files(self, at_once: bool) -> None:
        def look() -> None:  # on the loader's thread, so that no job waits for a disk or a parser
            if at_once or self.sources.has_changed():
                loaded = self.sources.load()
                self._loop.post(lambda: self._apply(loaded))

        if (at_once and self._loader.backlog < 1000) or self._loader.idle:
            self._loader.submit(look)

    def _apply(self, loaded: Loaded, first: bool = False) -> None:
        log, before, now = self.log, self.jobs, time.time()
        log.level = "debug" if self._verbose else next((file.level for file in loaded.files if file.level), "info")
        graces = [self._grace_option, *(file.grace_period for file in loaded.files), _DEFAULT_GRACE]
        self._grace = next(grace for grace in graces if grace is not None)
        self.bad_files = loaded.bad_files
        self.reload_errors += loaded.bad_files
        for error in loaded.errors:
            log.say("error", f"{error} (the last good version stays)")
        for warning in loaded.warnings:
            log.say("warn", warning)
        self.jobs = loaded.jobs
        for name in before.keys() - self.jobs.keys():
            self.timetable.remove(name)
            if name in self.records and not self.records[name].active:
                del self.records[name]
        for name, job in self.jobs.items():
            if name not in before or _timing(before[name]) != _timing(job):
                self._plan(job, now, first)
        event = "started" if first else "going on" if loaded.errors else "reloaded"
        log.say("info", f"{event} with {len(self.jobs)} job{'s' * (len(self.jobs) != 1)}")

    def _plan(self, job: Job, now: float, at_start: bool) -> None:
        self.timetable.remove(job.name)
        first = self._restore(job, now) if self._state and (job.catch_up or job.repeat) else None
        if not job.enabled or (job.repeat and self.records[job.name].begun >= job.repeat):
            return
        if isinstance(job.times, Reboot):
            if not at_start:
                return
            first = now
        entry = Entry(job.name, job.times, job.offset)
        self.timetable.add(entry, now, first)
        if entry.scheduled is None:
            self.log.say("warn", f"never runs: '{job.schedule}' matches no time to come", job.name)
        elif self.log.verbose:
            self.log.say("debug", f"next run at {job.times.format(entry.scheduled + entry.offset)}", job.name)

    def _restore(self, job: Job, now: float) -> float | None:
        """The first slot that the state says is still owed, which may have passed."""
        assert self._state
        try:
            saved = self._state.read(job.name)
        except Failure as failure:
            self.log.say("error", failure, job.name)
            return None
        if saved is None:
            self._state.write(job.name, now, 0)
            return None
        self.records[job.name].begun = max(self.records[job.name].begun, saved[1])
        return job.times.next_after(min(max(saved[0], self.records[job.name].served), now)) if job.catch_up else None

    def _stop(self) -> None:
        self._stops += 1
        grace = self._grace if self._stops == 1 else 0
        self.log.say("info", f"stopping; {len(self.runner.runs)} running, with {format_duration(grace)} to end")
        for run in list(self.runner.runs):
            run.end("stopped with the daemon", grace)
        self.runner.supervisor.end_all(grace)
        if self.fleet:
            self.fleet.stop()

    def _wind_up(self) -> None:
        runner = self.runner
        while runner.supervisor.children:
            self.heartbeat = time.monotonic()
            runner.pipes.resume_paused()
            self._loop.wait(self.heartbeat + 1)
        runner.pipes.abandon_strays()
        if self.fleet:
            self.fleet.close()
        for writer, seconds in ((runner.disk, _DEFAULT_GRACE), (self.log.writer, _LAST_WORDS)):
            deadline, stops = time.monotonic() + seconds, self._stops
            while not writer.idle and time.monotonic() < deadline and self._stops == stops:
                self._loop.wait(deadline)


def _timing(job: Job) -> tuple[object, ...]:
    """While this stays the same, a reload leaves the job's next run alone."""
    return job.schedule, job.times.zone, job.jitter, job.enabled, job.repeat
