"""The daemon: one loop around the planner, with reloads and a clean stop.

The order of a shutdown:

1. Start nothing more, tell the jobs to end, and leave our place, so that the next daemon may come.
2. Wait until no job has a process. The grace bounds this, and a second signal cuts the grace to 0.
3. Give the stores, hooks and alerts five seconds together, or half a second after a second signal.
   Then say what was not stored.
4. End the hooks and alerts that are left, and wait for their processes.
5. Close the stores. This comes after all processes, since it frees every lock.
6. Drain the logs, for as long as their readers make progress.
"""

import sys
import time
lazy from collections.abc import Callable

from periodic_tools.core.calendar.duration import format_duration
from periodic_tools.core.calendar.schedule import Reboot
from periodic_tools.core.errors import Failure
from periodic_tools.core.shortcuts import signal
from periodic_tools.core.store.base import UnfitStore
from periodic_tools.core.system.loop import NEVER
from periodic_tools.core.system.signals import FATAL_SIGNALS, without_echo
from periodic_tools.core.system.threads import Clerk
from periodic_tools.cron.planner import LEAD, Occasion, Planner
from periodic_tools.cron.recall import Recall
from periodic_tools.cron.run import CronRun
lazy from periodic_tools.cron.job import Job
lazy from periodic_tools.cron.site import Site
lazy from periodic_tools.cron.sources import Loaded, Sources

_RELOAD_SIGNALS = (signal.SIGHUP, signal.SIGUSR2)
_MOST_IN_LINE = 16
_MOST_AT_DESK = 16  # with more, the first jobs of a burst would wait while we prepare the rest
_DEFAULT_GRACE = 30.0
_LAST_ERRANDS = 5  # seconds for hooks, alerts and the store, once the jobs have ended
_READER_AFTER_STOP = 2  # seconds for which a log's reader may take nothing before we leave without it
_READER_WHEN_DONE = 30


class Daemon:
    def __init__(self, sources: Sources, site: Site, grace: float | None, verbose: bool) -> None:
        self.sources = sources
        self.site = site
        self.planner = Planner()
        self.recall = Recall(site, self.planner)
        self.active: set[CronRun] = set()
        self.reload_errors = 0
        self.bad_files = 0
        self.passed_over: list[tuple[str, str]] = []
        self.heartbeat = time.monotonic()
        self._loop = site.loop
        self._log = site.log
        self._grace_option = grace
        self._grace = _DEFAULT_GRACE
        self._verbose = verbose
        self._loader = Clerk(site.loop)
        self._stops = 0
        self._is_loaded = False
        self._has_refused = False
        stop_signals = [number for number in FATAL_SIGNALS if number not in _RELOAD_SIGNALS]
        self._loop.on_signals(stop_signals, without_echo(self._stop))
        self._loop.on_signals(_RELOAD_SIGNALS, lambda number: self._look_at_files(at_once=True))
        sys.setswitchinterval(0.0002)  # a busy thread of ours must not hold up a start

    @property
    def is_serving(self) -> bool:
        return self._is_loaded and not self._stops

    def run(self, loaded: Loaded, until_done: bool) -> int:
        books = self.site.books
        if not books.take_place():
            self._stand_by()
            loaded = self.sources.load()
        if not self._stops:
            books.own.earlier_spares.look()
            self._apply(loaded, first=True)
            books.archive.ask(books.read_pauses, self._start_first_runs, self._start_first_runs)
        self._loop.after(1, self._each_second)
        while not self._stops:
            next_start = self._start_due()
            if until_done and not self._has_work():
                break
            self._loop.wait(next_start)
        self._wind_up()
        return int(self._has_refused or (until_done and self.site.any_failed))

    def start(self, job: Job, occasion: Occasion) -> CronRun:
        run = CronRun(self.site, self.planner, job, occasion, self.active)
        run.submit()
        return run

    def _stand_by(self) -> None:
        self._log.say("warn", "standing_by", "another pp_cron runs these files with this --state; standing by")
        while not self._stops and not self.site.books.take_place():
            self.heartbeat = time.monotonic()
            self._loop.wait(self.heartbeat + 0.2)

    def _start_first_runs(self, answer: object) -> None:
        """Once we know which jobs are paused, or that the store cannot say."""
        if isinstance(answer, UnfitStore):  # to stay up would look like health
            self.site.books.archive.complain(answer)
            self._has_refused = True
            self._stop(0)
            return
        for job, occasion in self.planner.at_start(time.time()):
            self.start(job, occasion)

    def _start_due(self) -> float:
        """Returns when to come again, on the monotonic clock."""
        now = time.time()
        self.heartbeat = time.monotonic()
        step = self.planner.timetable.notice_step(now, self.heartbeat)
        if step:
            cause = "stepped back" if step < 0 else "stepped forward, or we were suspended,"
            self._log.say("warn", "clock_stepped", f"the clock {cause} by {format_duration(abs(step))}; planned again")
        if self._is_behind():
            return NEVER
        for job, occasions in self.planner.due(now + LEAD):
            for occasion in occasions:
                self.start(job, occasion)
            if self._is_behind():
                break
        return self.heartbeat + self.planner.timetable.next_start() - LEAD - now

    def _is_behind(self) -> bool:
        """More jobs may be due than the machine can start. They wait in the timetable, where they cost nothing."""
        return len(self.site.runner.line) >= _MOST_IN_LINE or self.site.books.own.backlog >= _MOST_AT_DESK

    def _each_second(self) -> None:
        """It also makes us read the clock, which may have stepped."""
        self._loop.after(1, self._each_second)
        self._look_at_files(at_once=False)
        books = self.site.books
        for name in self.planner.long_gone():
            if not self.site.tallies[name].active:
                del self.site.tallies[name]
                books.forget(name)
        if books.archive.shared and not books.archive.busy and int(self.heartbeat) % 5 == 0:
            books.archive.ask(books.keep_in_touch)

    def _has_work(self) -> bool:
        return bool(self.planner.timetable.entries or self.site.runner.runs or self.recall.busy or self._has_errands())

    def _has_errands(self) -> bool:
        return any(desk.busy for desk in self.site.books.desks) or self.site.is_alerting

    def _look_at_files(self, at_once: bool) -> None:
        def look() -> Loaded | None:  # on the loader's thread, so that no job waits for a disk or a parser
            return self.sources.load() if at_once or self.sources.has_changed() else None

        def failed(failure: Failure) -> None:
            self._log.say("error", "reload_failed", f"cannot reload: {failure}")

        if self._is_loaded and self._loader.unanswered < (3 if at_once else 1):
            self._loader.ask(look, lambda loaded: self._apply(loaded) if loaded else None, failed)

    def _apply(self, loaded: Loaded, first: bool = False) -> None:
        log = self._log
        self._is_loaded = True
        log.level = "debug" if self._verbose else next((file.level for file in loaded.files if file.level), "info")
        graces = [self._grace_option, *(file.grace_period for file in loaded.files), _DEFAULT_GRACE]
        self._grace = next(grace for grace in graces if grace is not None)
        self.bad_files = loaded.bad_files
        self.reload_errors += loaded.bad_files
        for error in loaded.errors:
            log.say("error", "reload_failed", f"{error} (the last good version stays)")
        for warning in loaded.warnings:
            log.say("warn", "warning", warning)
        for path, reason in loaded.passed_over:
            if (path, reason) not in self.passed_over:
                log.say("warn", "passed_over", f"{path} is passed over: {reason}")
        self.passed_over = loaded.passed_over
        self.site.books.share_memory(len(loaded.jobs))
        self._carry_pauses(loaded.jobs)
        planned = self.planner.load(loaded.jobs, time.time())
        for job in planned:
            self._tell_plan(job)
            if job.repeat:
                self.planner.note_runs(job, self.site.tallies[job.name].begun)
        self.recall.after_load(planned)
        event = "started" if first else "going on" if loaded.errors else "reloaded"
        log.say("info", "loaded", f"{event} with {len(loaded.jobs)} job{'' if len(loaded.jobs) == 1 else 's'}")

    def _carry_pauses(self, jobs: dict[str, Job]) -> None:
        """Editing the schedule of a job without a name renames it, and must not end its pause."""
        gone = {job.identity: name for name, job in self.planner.jobs.items() if name not in jobs}
        if not gone:
            return
        for name, job in jobs.items():
            if name not in self.planner.jobs and job.identity in gone:
                self.site.books.carry_pause(gone[job.identity], name)

    def _tell_plan(self, job: Job) -> None:
        scheduled = self.planner.next_time(job.name)
        if scheduled is None and job.enabled and not isinstance(job.times, Reboot):
            self._log.say("warn", "warning", f"never runs: '{job.schedule}' matches no time to come", job.name)
        elif scheduled and self._log.shows("debug"):
            self._log.say("debug", "planned", f"next run at {job.times.format(scheduled + job.offset)}", job.name)

    def _stop(self, number: int) -> None:
        self._stops += 1
        is_second = self._stops > 1
        grace = 0 if is_second else self._grace
        self._log.say("info", "stopping", f"stopping; {len(self.active)} running, with {format_duration(grace)} to end")
        if not is_second:
            self._tell_unstarted()
        self.site.runner.stop("stopped with the daemon", grace=grace, at_once=is_second)
        for desk in self.site.books.desks:
            desk.withdraw_requests(Failure("the daemon stopped"))
        self.site.books.leave_place()

    def _tell_unstarted(self) -> None:
        """Runs that are due, and have not reached a store. They leave no record, so another daemon may have them."""
        in_line = [run.spec.name for run in self.site.runner.line if run.owner not in self.active]
        for name in in_line + self.planner.timetable.overdue(time.time()):
            if name not in self.site.books.paused:
                self._log.say("warn", "missed", "the daemon stopped just as it was to start", name)

    def _wind_up(self) -> None:
        site = self.site
        self._wait_while(lambda: any(run.has_process for run in self.active), NEVER, patient=True)
        if site.books.archive.shared:
            site.books.archive.ask_last(site.books.sign_off)
        self._wait_while(
            lambda: bool(site.runner.runs) or self._has_errands(), _LAST_ERRANDS if self._stops < 2 else 0.5
        )
        if site.runner.runs or any(desk.busy for desk in site.books.desks):
            self._log.say("error", "store_failed", "stopped while a store or the spool had yet to answer")
        for desk in site.books.desks:
            desk.stop_waiting(Failure("the daemon stopped"))
        for name in site.books.unwritten_results():
            self._log.say("error", "not_stored", "its result is not stored: the daemon stopped first", name)
        site.stop_alerts(grace=0 if self._stops > 1 else 1)
        self._wait_while(lambda: bool(site.supervisor.children), NEVER, patient=True)
        site.pipes.abandon_strays()
        for desk in site.books.desks:
            desk.close()
        self._drain_logs()

    def _drain_logs(self) -> None:
        """A reader that makes progress gets all of it."""
        patience = _READER_AFTER_STOP if self._stops else _READER_WHEN_DONE
        streams = {self._log.stdout, self._log.stderr}
        outlets = [*self.site.log_files.values(), *streams]
        self._wait_while(lambda: any(each.backlog and each.stuck_for < patience for each in outlets), NEVER)
        for stream in streams:
            if stream.backlog:
                stream.give_up()
        self._wait_while(lambda: any(stream.backlog for stream in streams), 0.3, patient=True)

    def _wait_while(self, condition: Callable[[], bool], seconds: float, patient: bool = False) -> None:
        """Unless it is `patient`, a further stop signal ends the wait."""
        deadline = time.monotonic() + seconds
        stops = self._stops
        self._loop.wait(0)
        while condition() and time.monotonic() < deadline and (patient or self._stops == stops):
            self.heartbeat = time.monotonic()
            self._loop.wait(min(deadline, self.heartbeat + 0.01))  # a thread that catches up wakes no one
