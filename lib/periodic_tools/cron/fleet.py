"""--store: each (job, slot) is claimed in PostgreSQL by one replica, which also locks the job.

Every query runs on a thread, so a database that hangs delays no other job. A slot that
cannot be claimed is tried again each second, until it is too late or the job's next one comes.
"""

from __future__ import annotations

import os
import time

from periodic_tools.core.calendar.timetable import LATEST_START
from periodic_tools.core.errors import BUSY, Failure
from periodic_tools.core.killer import GRACE_AFTER_LOSS
from periodic_tools.core.postgres import PostgresStore, check_url
from periodic_tools.core.writer import Writer, start_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.lock import Lock
    from periodic_tools.cron.daemon import Daemon
    from periodic_tools.cron.job import Job
    from periodic_tools.cron.run import Run

    Answer = Callable[[Failure | None], object]

_RETRY = 1
_PRUNE_EVERY = 3600


class _Request:
    def __init__(self, job: Job, slot: float, answer: Answer | None) -> None:
        self.job, self.slot, self.answer = job, slot, answer  # only a run by hand awaits an answer
        self.token = os.urandom(8)  # if the answer to a claim is lost, the retry knows it for its own
        self.made = time.monotonic()
        self.won = answer is not None
        self.reported = False
        self.lock: Lock | None = None


class Fleet:
    def __init__(self, url: str, daemon: Daemon) -> None:
        check_url(url)
        self._url, self._daemon, self._log, self._loop = url, daemon, daemon.log, daemon.runner.loop
        self._thread = Writer(self._loop, lambda error: self._log.say("error", error))
        self._store: PostgresStore | None = None
        self._waiting: list[_Request] = []
        self._runs: dict[Run, tuple[PostgresStore, Lock | None]] = {}
        self._asking = self._stopped = False
        self._retry_at = self._prune_at = 0.0
        self._thread.submit(self._connected)

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._asking)

    def request(self, job: Job, slot: float, answer: Answer | None = None) -> None:
        self._waiting.append(_Request(job, slot, answer))

    def claim_waiting(self) -> None:
        if self._waiting and not self._asking and time.monotonic() >= self._retry_at:
            requests, self._waiting, self._asking = self._waiting, [], True
            self._thread.submit(lambda: self._claim(requests))

    def ended(self, run: Run) -> None:
        store, lock = self._runs.pop(run, (None, None))
        if store and lock:
            self._thread.submit(lock.release)
            self._close_if_unused(store)

    def stop(self) -> None:
        self._stopped = True

    def close(self) -> None:
        self._thread.submit(lambda: self._store.close() if self._store else None)
        deadline = time.monotonic() + 2
        while not self._thread.idle and time.monotonic() < deadline:
            self._loop.wait(deadline)
        self._loop.wait(0)
        if self._asking:
            self._log.say("error", "stopped while the database had yet to answer a claim; that run may be lost")

    def _connected(self) -> PostgresStore:
        """On the thread."""
        if self._store is None or self._store.lost:
            store = self._store = PostgresStore(self._url)
            store.on_loss(lambda: self._loop.post(lambda: self._lost(store)))
        if time.monotonic() >= self._prune_at:
            self._store.prune_claims()
            self._prune_at = time.monotonic() + _PRUNE_EVERY
        return self._store

    def _claim(self, requests: list[_Request]) -> None:
        """On the thread. The claim comes first, so a skip is counted on one replica only."""
        try:
            store = self._connected()
            asked = [each for each in requests if not each.won]
            verdicts = store.claim([(each.job.name, int(each.slot), each.job.catch_up, each.token) for each in asked])
            for each, won in zip(asked, verdicts, strict=True):
                each.won = won
            exclusive = [each for each in requests if each.won and not each.job.allow_overlap]
            for each, lock in zip(
                exclusive, store.try_locks([f"pp_cron:{e.job.name}" for e in exclusive]), strict=True
            ):
                each.lock = lock
        except (Failure, OSError) as failure:
            message = str(failure)
            self._loop.post(lambda: self._unreachable(requests, message))
        else:
            self._loop.post(lambda: self._claimed(requests, store))

    def _claimed(self, requests: list[_Request], store: PostgresStore) -> None:
        if store.lost:
            self._unreachable(requests, store.lost)
            return
        self._asking = False
        for each in requests:
            run = None
            if not each.won:
                self._daemon.count_run(each.job)
            elif not (each.lock or each.job.allow_overlap):
                self._daemon.skip(each.job)
            elif self._stopped:
                self._give_up(each, "the daemon stopped just as it had claimed it")
            elif run := self._daemon.prepare(each.job, each.slot, by_hand=bool(each.answer)):
                self._runs[run] = store, each.lock
                run.start()
            if each.lock and not run:
                self._thread.submit(each.lock.release)
            if each.answer:
                each.answer(None if run else Failure(f"{each.job.name} is running already", BUSY))

    def _unreachable(self, requests: list[_Request], message: str) -> None:
        now = time.monotonic()
        self._asking, self._retry_at = False, now + _RETRY
        requests += self._waiting
        newest, self._waiting = {each.job.name: each for each in requests if not each.answer}, []
        for each in requests:
            job, each.lock = each.job, None  # a lock is only ever dropped here with its session
            if each.answer:
                each.answer(Failure(message))
            elif newest[job.name] is not each or now - each.made > LATEST_START:
                self._give_up(each, message)
            else:
                self._waiting.append(each)
                if not each.reported:
                    each.reported = True
                    self._log.say("error", f"cannot start yet: {message}", job.name)

    def _give_up(self, request: _Request, reason: str) -> None:
        job, self._daemon.any_failed = request.job, True
        self._daemon.records[job.name].count("could not be claimed", 0, time.time())
        self._log.say("error", f"gave up on its run at {job.times.format(request.slot)}: {reason}", job.name)

    def _lost(self, store: PostgresStore) -> None:
        self._log.say("error", store.lost)
        for run in self._locked_runs(store):
            run.end(str(store.lost), GRACE_AFTER_LOSS)
        self._close_if_unused(store)

    def _locked_runs(self, store: PostgresStore) -> list[Run]:
        return [run for run, (used, lock) in self._runs.items() if used is store and lock]

    def _close_if_unused(self, store: PostgresStore) -> None:
        """At once, and not behind a reconnect, or its guard would end the host's own jobs too."""
        if store.lost and not self._locked_runs(store):
            start_thread(store.close)
