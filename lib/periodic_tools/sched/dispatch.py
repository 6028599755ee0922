"""Driving the batch: start what it hands out, end what it gives up on, report what it settles."""

from __future__ import annotations

import os
import time

from periodic_tools.core.batch import EXPIRED, FAILED, OK, Batch, Job
from periodic_tools.core.errors import Failure
from periodic_tools.core.killer import GRACE_AFTER_LOSS
from periodic_tools.core.process import Shortage, shell_status
from periodic_tools.sched.journal import FREE, OUTLIVED, SETTLED
from periodic_tools.sched.limits import affordable_slots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.supervisor import Child
    from periodic_tools.sched.callbacks import Callback
    from periodic_tools.sched.feed import Feed
    from periodic_tools.sched.launch import Launcher
    from periodic_tools.sched.session import Session
    from periodic_tools.sched.settings import Settings

_STARTS_PER_TURN = 8  # between two looks at the deadlines
_MOST_DELAYED = 1000  # under --store, each retry that waits holds a lock
_RECHECK = 0.1


class Dispatcher:
    def __init__(self, session: Session, settings: Settings, feed: Feed, launcher: Launcher, on_done: Callback | None):
        self._session, self._settings, self._feed = session, settings, feed
        self._launcher, self._on_done = launcher, on_done
        self._loop, self._output, self._journal = session.loop, session.output, session.journal
        self._children: dict[Job, Child] = {}
        self._announced: set[bytes] = set()
        self._short_since = 0.0
        self._pausing = False
        self._most_slots = affordable_slots(
            max(settings.jobs, 4096 if settings.fifo else 0), launcher.descriptors_per_job
        )
        self.batch = Batch(
            min(settings.jobs, self._most_slots),
            time.monotonic(),
            job_timeout=settings.job_timeout,
            idle_timeout=settings.idle_timeout,
            timeout=settings.timeout,
            retries=settings.retries,
            retry_delay=settings.retry_delay,
            halt=settings.halt,
        )

    def run(self) -> None:
        batch = self.batch
        self._launcher.supervisor.on_resume = batch.postpone
        while True:
            try:
                more_to_start = self._start_some()
                self._collect()
            except Failure as failure:
                self._session.fail(failure)
                continue
            if batch.empty and self._feed.exhausted:
                return
            self._output.pipes.resume_paused()
            self._loop.wait(0 if more_to_start else batch.next_deadline(can_start=self._can_start()))
            was_stopped = batch.stop_status is not None
            self._end(batch.expire(time.monotonic()))
            if batch.stop_status is not None and not was_stopped:
                self._session.stop(batch.stop_status)

    def stop(self, status: int) -> None:
        self._end(self.batch.stop(status, time.monotonic()))
        if on_done := self._on_done:  # jobs that did finish get a little time for their callbacks
            self._loop.after(min(self._settings.grace, 1), lambda: on_done.cancel(self._settings.grace))

    def obey(self, verb: str, operands: list[bytes]) -> None:
        now = time.monotonic()
        if verb == "jobs":
            self.batch.slots = min(int(operands[0]), self._most_slots)
        elif verb != "abort":
            self.batch.pause(verb == "pause", now)
        for id in operands if verb == "abort" else ():
            if jobs := self.batch.abort(id, now):
                self._end(jobs)
            elif not self._feed.withdraw(id):
                self._session.warn(f"cannot abort {os.fsdecode(id)}: no such job is running or waiting")

    def _can_start(self) -> bool:
        return not (self._output.writer.full or self._pausing)

    def _start_some(self) -> bool:
        batch = self.batch
        for _ in range(_STARTS_PER_TURN):
            if batch.closed or not batch.has_room or not self._can_start():
                return False
            job = batch.take(time.monotonic())
            if job:
                self._start(job)
            elif self._output.crowded or len(batch.delayed) >= _MOST_DELAYED or not (job := self._feed.next()):
                return False
            elif job.outcome == FAILED:
                batch.settled.append(job)
                if batch.halt:
                    batch.close()
            else:
                batch.add(job)
                self._output.expect(job.order)
        return True

    def _start(self, job: Job) -> None:
        self._journal.claim(job, lambda claim: self._claimed(job, claim))

    def _claimed(self, job: Job, claim: str) -> None:
        batch = self.batch
        if claim == SETTLED or batch.closed or self._feed.is_withdrawn(job.id):
            batch.settle(job)
        elif claim == FREE:
            self._launch(job)
        else:
            batch.put_back(job, time.monotonic() + _RECHECK)
            if claim == OUTLIVED and job.id not in self._announced:
                self._announced.add(job.id)
                self._session.warn(f"job {os.fsdecode(job.id)} is still running from before; waiting for it to end")

    def _launch(self, job: Job) -> None:
        variables = {b"PP_JOB_ID": job.id, b"PP_JOB_SLOT": b"%d" % job.slot}
        try:
            self._children[job] = self._launcher.start(
                self._settings.arguments_for(job.id),
                job.params | variables if job.params else variables,
                self._output,
                lambda code: self._exited(job, code),
                job,
            )
        except Shortage as shortage:
            self.batch.put_back(job)
            self._slow_down(shortage)
        except Failure as failure:
            self._session.warn(str(failure))
            self.batch.started(job, time.monotonic())
            self._exited(job, failure.status)
        else:
            self.batch.started(job, time.monotonic())
            self._short_since = 0

    def _slow_down(self, shortage: Shortage) -> None:
        now = time.monotonic()
        self._output.pipes.abandon_strays()
        self._short_since = now if self._children else self._short_since or now
        if now - self._short_since > Shortage.PATIENCE:
            self._session.fail(shortage)
        self._pausing = True
        self._loop.after(Shortage.PAUSE, lambda: setattr(self, "_pausing", False))

    def _end(self, jobs: list[Job]) -> None:
        grace = min(self._settings.grace, GRACE_AFTER_LOSS) if self._journal.lost else self._settings.grace
        for job in jobs:
            if job in self._children:
                self._launcher.supervisor.end(self._children[job], grace)

    def _exited(self, job: Job, code: int) -> None:
        batch, child = self.batch, self._children.pop(job, None)
        batch.finish(job, shell_status(code), time.monotonic())
        final = job.outcome in (OK, FAILED, EXPIRED) and not batch.will_retry(job)
        try:
            if final:
                self._journal.conclude(job)
        except Failure as failure:
            self._session.fail(failure)
        if not (final and self._on_done):
            batch.release(job, time.monotonic())
            return
        arguments = [job.id, b"%d" % (job.status or 0)]
        if child and job.outcome == EXPIRED:
            arguments.append(b"%d" % (child.tree.pid or child.group))
        self._on_done.call(arguments, job.params or {}, lambda status: self._called_back(job, status))

    def _called_back(self, job: Job, status: int) -> None:
        """The job kept its slot until now, so nothing started in its place if the callback says stop."""
        if status and self._on_done and self.batch.stop_status is None:
            self._on_done.cancel(0)
            self._session.stop(status)
        self.batch.release(job, time.monotonic())

    def _collect(self) -> None:
        batch = self.batch
        while batch.settled:
            job = batch.settled.popleft()
            if self._output.ordered:
                self._output.settle(job.order)
            self._session.results.add(job)
            self._journal.release(job)
        if batch.closed:
            self._feed.abandon()
