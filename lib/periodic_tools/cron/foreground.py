"""--run NAME with files: one run, here and now, with no daemon.

It has the job's environment, user, folder, rules and lock. Its output is ours, and it leaves no
history and alerts no one, since a person is watching.
"""

import os
import time
lazy from collections.abc import Sequence

from periodic_tools.core.errors import BUSY, Failure
from periodic_tools.core.jobs.console import BROKEN_PIPE
from periodic_tools.core.jobs.pipes import Pipes
from periodic_tools.core.jobs.relay import Relay
from periodic_tools.core.jobs.result import UNDISPATCHED, Result
from periodic_tools.core.jobs.runner import Owner, Run, Runner
from periodic_tools.core.jobs.workshop import Workshop
from periodic_tools.core.store import store_url
from periodic_tools.core.system.loop import Loop
from periodic_tools.core.system.signals import signal_name
from periodic_tools.cron.books import Books
from periodic_tools.cron.client import running_daemons
from periodic_tools.cron.followers import remark_by_hand, status_by_hand
from periodic_tools.cron.log import DaemonLog
from periodic_tools.cron.specs import Specs
lazy from periodic_tools.core.cli import Arguments
lazy from periodic_tools.core.jobs.capture import Destination
lazy from periodic_tools.core.store.base import Store
lazy from periodic_tools.cron.job import Job


class _Foreground(Workshop, Owner):
    def __init__(self, loop: Loop, job: Job) -> None:
        super().__init__(loop)
        self._own_status = 0  # set if we had to stop it
        self._runner = Runner(self.supervisor, Pipes(self.supervisor))
        self._job = job
        self._lock_fds: list[int] = []
        self._result = Result(UNDISPATCHED)
        self._specs = Specs()

    def run(self, store: Store, lock_names: list[str]) -> int:
        """Returns our exit status."""
        locks = store.try_locks(lock_names)
        held = list(filter(None, locks))
        try:
            if not all(locks):
                raise Failure(f"{self._job.name} is running already", BUSY)
            self._lock_fds = [fd for lock in held for fd in lock.fds]
            self.catch_signals(self._job.rules.grace)
            self.use_store(store)
            self._runner.submit(self._specs.command(self._job, time.time()), self)
            while self._runner.runs:
                self.loop.wait()
        finally:
            self.supervisor.drain()  # after an error, the job must be gone before its locks are
            store.release_locks(held)
            store.close()
        remark = remark_by_hand(self._job.name, self._result)
        if remark and self._own_status != BROKEN_PIPE:
            self.console.warn(remark)
        self.drain()
        return self._own_status or status_by_hand(self._result)

    def destinations(self) -> Sequence[Destination]:
        return [Relay(self.console)]

    def before_start(self, run: Run) -> Sequence[int]:
        self._specs.prepare_attempt(run.spec, self._job)
        return self._lock_fds

    def retrying(self, result: Result, delay: float) -> None:
        self.console.warn(f"{self._job.name}: {result.reason}; trying again")

    def show(self, result: Result) -> None:
        self._result = result

    def _signalled(self, number: int, grace: float) -> None:
        self._stop(Failure(f"stopped by {signal_name(number)}", -number), grace)

    def _store_lost(self, failure: Failure, grace: float) -> None:
        self._stop(failure, grace)

    def _cannot_print(self, failure: Failure) -> None:
        self._stop(failure, self.grace)

    def _stop(self, why: Failure, grace: float) -> None:
        self._own_status = self._own_status or why.status
        self._runner.stop(str(why), grace=grace, at_once=True)


def _state_and_store(job: Job, options: Arguments) -> tuple[str | None, str | None]:
    """Where the job's lock is. Unless we are told, a daemon that has this job's file knows."""
    if options["--state"] is None and options["--store"] is None:
        for daemon in running_daemons(options["--socket"]):
            if os.path.realpath(job.path) in daemon.files:
                return daemon.state, daemon.store
    return options["--state"], store_url(options["--store"])


def run_in_foreground(job: Job, paths: list[str], options: Arguments) -> int:
    loop = Loop()
    books = Books(loop, DaemonLog(loop, False, False), paths, *_state_and_store(job, options))
    books.own.earlier_spares.look()
    if books.own.earlier_spares.holder(books.lock_names(job)):
        raise Failure(f"{job.name} is running already", BUSY)
    return _Foreground(loop, job).run(books.desk_of(job).store(), books.lock_names(job))
