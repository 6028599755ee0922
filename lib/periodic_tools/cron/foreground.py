"""--run NAME with files: one run, here and now, with no daemon.

It has the job's environment, user, folder, rules and lock. Its output is ours, and it leaves no
history and alerts no one, since a person is watching.
"""

from __future__ import annotations

import os
import time

from periodic_tools.core.errors import BUSY, Failure
from periodic_tools.core.jobs.capture import Pipes
from periodic_tools.core.jobs.console import BROKEN_PIPE, Console
from periodic_tools.core.jobs.relay import Relay
from periodic_tools.core.jobs.result import Result
from periodic_tools.core.jobs.runner import Owner, Runner
from periodic_tools.core.store import store_url
from periodic_tools.core.system.killer import GRACE_AFTER_LOSS
from periodic_tools.core.system.loop import Loop
from periodic_tools.core.system.signals import FATAL_SIGNALS, signal_name, without_echo
from periodic_tools.core.system.supervisor import Supervisor
from periodic_tools.cron.books import Books
from periodic_tools.cron.client import running_daemons
from periodic_tools.cron.followers import remark_by_hand, status_by_hand
from periodic_tools.cron.log import DaemonLog
from periodic_tools.cron.specs import Specs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from periodic_tools.core.cli import Arguments
    from periodic_tools.core.jobs.capture import Destination
    from periodic_tools.core.jobs.runner import Run
    from periodic_tools.cron.job import Job


class _Foreground(Owner):
    def __init__(self, supervisor: Supervisor, job: Job, lock_fds: list[int]) -> None:
        loop = supervisor.loop
        self.result: Result | None = None
        self.own_status = 0  # set if we had to stop it
        self.runner = Runner(supervisor, Pipes(loop))
        self.console = Console(loop, lambda failure: self.stop(str(failure), failure.status))
        self._job = job
        self._lock_fds = lock_fds
        self._specs = Specs()

    def submit(self) -> None:
        self.runner.loop.on_signals(FATAL_SIGNALS, without_echo(self._signalled))
        self.runner.submit(self._specs.command(self._job, time.time()), self)

    def destinations(self) -> Sequence[Destination]:
        return [Relay(self.console)]

    def before_start(self, run: Run) -> Sequence[int]:
        self._specs.prepare_attempt(run.spec, self._job)
        return self._lock_fds

    def retrying(self, result: Result, delay: float) -> None:
        self.console.warn(f"{self._job.name}: {result.reason}; trying again")

    def show(self, result: Result) -> None:
        self.result = result

    def stop(self, reason: str, status: int, grace: float | None = None) -> None:
        self.own_status = self.own_status or status
        self.runner.stop(reason, grace=grace, at_once=True)

    def _signalled(self, number: int) -> None:
        reason = f"stopped by {signal_name(number)}"
        self.stop(reason, -number, 0 if self.own_status else None)
        for printer in self.console.printers:  # a stalled reader must not keep us
            self.runner.loop.after(self._job.rules.grace, lambda each=printer: each.abandon(Failure(reason)))  # type: ignore[misc]


def _state_and_store(job: Job, options: Arguments) -> tuple[str | None, str | None]:
    """Where the job's lock is. Unless we are told, a daemon that has this job's file knows."""
    if options["--state"] is None and options["--store"] is None:
        for daemon in running_daemons(options["--socket"]):
            if os.path.realpath(job.path) in daemon.files:
                return daemon.state, daemon.store
    return options["--state"], store_url(options["--store"])


def run_in_foreground(job: Job, paths: list[str], options: Arguments) -> int:
    loop = Loop()
    supervisor = Supervisor(loop)
    books = Books(loop, DaemonLog(loop, False, False), paths, *_state_and_store(job, options))
    store = books.desk_of(job).store()
    locks = store.try_locks(books.lock_names(job))
    try:
        if not all(locks):
            raise Failure(f"{job.name} is running already", BUSY)
        owner = _Foreground(supervisor, job, [fd for lock in locks if lock for fd in lock.fds])
        owner.submit()
        store.on_loss(lambda: loop.post(lambda: owner.stop(str(store.lost), 1, GRACE_AFTER_LOSS)))
        while owner.result is None:
            loop.wait()
    finally:
        supervisor.drain()  # after an error, the job must be gone before its locks are
        for lock in filter(None, locks):
            lock.release()
        store.close()
    owner.runner.pipes.abandon_strays()
    remark = remark_by_hand(job.name, owner.result)
    if remark and owner.own_status != BROKEN_PIPE:
        owner.console.warn(remark)
    owner.console.drain()
    return owner.own_status or status_by_hand(owner.result)
