"""Running the due parts, stage by stage. The caller holds the run lock."""

from __future__ import annotations

import _signal
import os
import time

from periodic_tools.core.batch import EXPIRED, UNFINISHED, Batch, Job
from periodic_tools.core.calendar.duration import format_duration
from periodic_tools.core.errors import BUSY, TIMED_OUT, Failure
from periodic_tools.core.killer import GRACE, GRACE_AFTER_LOSS
from periodic_tools.core.process import describe_exit, shell_status
from periodic_tools.core.supervisor import Supervisor
from periodic_tools.periodic.alerts import Alerts
from periodic_tools.periodic.attempt import Attempt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.loop import Loop
    from periodic_tools.core.process import Environment
    from periodic_tools.periodic.log import Log
    from periodic_tools.periodic.parts import Part
    from periodic_tools.periodic.plan import Plan
    from periodic_tools.periodic.screen import Screen

_STOP_SIGNALS = {
    _signal.SIGHUP: "SIGHUP",
    _signal.SIGINT: "SIGINT",
    _signal.SIGQUIT: "SIGQUIT",
    _signal.SIGTERM: "SIGTERM",
}


class Run:
    def __init__(self, plan: Plan, log: Log, screen: Screen, loop: Loop) -> None:
        self.plan, self.settings, self.log, self.screen, self.loop = plan, plan.settings, log, screen, loop
        self.supervisor = Supervisor(loop)
        self.environment = self._part_environment()
        self.alerts = Alerts(self.settings, self.environment, self.supervisor, log, screen)
        self.attempts: list[Attempt] = []
        self.status = 0  # not 0 once the run must stop, whatever --keep-going says
        self._stop_reason = ""
        self._batch = Batch(1, 0)
        self._running: dict[Job, Attempt] = {}
        self._locks_held: set[str] = set()
        for number, name in _STOP_SIGNALS.items():
            loop.on_signal(number, lambda n=number, s=name: self._stop(-n, f"stopped by {s}"))  # type: ignore[misc]
        plan.store.on_loss(lambda: loop.post(lambda: self._stop(1, str(plan.store.lost))))

    def execute(self) -> int:
        """Returns periodic's exit status."""
        self._take_on_settings()
        try:
            for stage in self.plan.stages():
                self._run_stage(stage)
                if self.status or (not self.settings.keep_going and self._batch.closed):
                    break
        finally:
            self.supervisor.drain()
        failures = [attempt for attempt in self.attempts if attempt.status]
        if self._stop_reason and not failures:
            self.screen.warn(self._stop_reason)
        if failures:
            self.alerts.failure(failures[0])
        elif self.attempts and not self.status and not self.plan.listing.missing:
            self.alerts.success(self.attempts[-1])
        skipped = sum(1 for part in self.plan.listing.files if part.skip)
        left = len(self.plan.listing.files) - skipped - len(self.attempts)
        self.screen.summarise(failures, len(self.attempts) - len(failures), skipped, left)
        return 1 if failures and self.status >= 0 else self.status

    def _run_stage(self, stage: list[Part]) -> None:
        batch = self._batch = Batch(self.settings.jobs, time.monotonic(), halt=not self.settings.keep_going)
        self.supervisor.on_resume = batch.postpone
        due = [part for part in stage if not part.skip]
        for part in stage:
            if part.skip:
                self.screen.skipped(part)
            else:
                batch.add(Job(b"", self.plan.timeout_of(part)))
        self.loop.wait(0)  # a stop signal may have come between two parts
        while not batch.empty:
            if job := batch.take(time.monotonic()):
                self._start(job, due[job.order - 1], len(due) > 1)
                continue
            self.loop.wait(batch.next_deadline())
            for job in batch.expire(time.monotonic()):
                self.supervisor.end(self._running[job].child)

    def _start(self, job: Job, part: Part, has_siblings: bool) -> None:
        store, lock_name = self.plan.store, self.plan.ledger.part_lock(part)
        if lock_name in self._locks_held:  # a sibling is a link to the same script
            self._batch.put_back(job, time.monotonic() + 0.05)
            return
        attempt = Attempt(part, self.plan, self.log)
        try:
            self.plan.ledger.check_writable()
            attempt.lock = store.lock(lock_name)
            if not self._may_run(attempt, lock_name):
                self._release(job, attempt)
                return
            if part.forced:  # so that the next tick resumes it if this attempt fails
                store.forget(part.marker, part.key)
            attempt.begin(has_siblings)
        except Failure as failure:
            attempt.status, attempt.reason = 1, str(failure)
            self.attempts.append(attempt)
            self.log.note(f"FAIL {part.path} ({failure})")
            self.screen.ended("FAIL", part, attempt.reason)
            self._halt(1)
            self._release(job, attempt)
            return
        self.attempts.append(attempt)
        self._launch(job, attempt, lock_name)

    def _may_run(self, attempt: Attempt, lock_name: str) -> bool:
        part, store = attempt.part, self.plan.store
        if attempt.lock is None:
            from periodic_tools.core.holders import describe

            self.screen.warn(f"{part.path} is still being run by {describe(store.holders(lock_name))}")
            self._halt(BUSY)
            return False
        if not part.forced and store.is_done(part.marker, part.key):  # by another config, just now
            part.skip = f"done for {part.key}"
            self.screen.skipped(part)
            return False
        if not self.attempts:
            self.alerts.start(part)
        if self.settings.verbose:
            self.screen.warn(f"executing {part.folder.written}/{part.name}")
        return not self.status

    def _launch(self, job: Job, attempt: Attempt, lock_name: str) -> None:
        def exited(code: int, reason: str = "") -> None:
            self._running.pop(job, None)
            self._locks_held.discard(lock_name)
            self._finish(job, attempt, code, reason)

        argv = [attempt.part.path, *self.settings.part_arguments]
        self.screen.started(attempt.part)
        try:
            attempt.child = self.supervisor.start(
                argv, self.environment, attempt.descriptors, exited, argv[0], marked=bool(job.timeout)
            )
        except Failure as failure:
            self._batch.started(job, time.monotonic())
            exited(failure.status, str(failure).removeprefix(f"cannot run {argv[0]}: "))
            return
        self._batch.started(job, time.monotonic())
        self._running[job] = attempt
        self._locks_held.add(lock_name)
        attempt.prepare_marker()

    def _finish(self, job: Job, attempt: Attempt, code: int, reason: str) -> None:
        status = shell_status(code)
        self._batch.finish(job, status, time.monotonic())
        if job.outcome == EXPIRED:
            status, reason = TIMED_OUT, f"timed out after {format_duration(job.timeout or 0)}"
        elif job.outcome == UNFINISHED:
            status, reason = shell_status(self.status), self._stop_reason
        if not attempt.conclude(status, reason or (describe_exit(code) if code else "")):
            self._halt(1)
        self.screen.ended("FAIL" if attempt.status else "ok", attempt.part, attempt.details)
        self._release(job, attempt)

    def _release(self, job: Job, attempt: Attempt) -> None:
        if attempt.lock:
            attempt.lock.release()
        self._batch.release(job, time.monotonic())

    def _halt(self, status: int) -> None:
        self.status = self.status or status
        self._batch.close()

    def _stop(self, status: int, reason: str) -> None:
        if self._stop_reason:
            self.supervisor.end_all(0)
            return
        self.status, self._stop_reason = status, reason
        self._batch.stop(status, time.monotonic())
        self.supervisor.end_all(GRACE_AFTER_LOSS if self.plan.store.lost else GRACE)

    def _take_on_settings(self) -> None:
        self.settings.config.hand_down()
        if self.settings.umask is not None:
            os.umask(self.settings.umask)
        try:
            os.nice(self.settings.nice)
        except PermissionError:
            self.screen.warn(f"cannot set the nice level {self.settings.nice}: only root may raise priority")

    def _part_environment(self) -> Environment:
        environment = self.settings.config.environment | {
            b"PERIODIC_LOGDIR": os.fsencode(self.settings.logdir),
            b"PERIODIC_TIMEDIR": os.fsencode(self.settings.timedir),
        }
        tracer = os.fsencode(os.path.join(os.path.dirname(__file__), "trace.bash"))
        if self.settings.trace and environment.get(b"BASH_ENV") != tracer:
            environment |= {b"PP_BASH_ENV": environment.get(b"BASH_ENV", b""), b"BASH_ENV": tracer}
        return environment
