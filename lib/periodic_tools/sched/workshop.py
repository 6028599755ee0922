"""pp_sched's workshop: its callbacks, its messages, and what a stop does to the batch.

The first reason to stop sets the exit status. core/jobs/workshop.py says how long we then wait.
"""

import os
import stat
lazy from collections.abc import Callable

from periodic_tools.core.errors import Failure
from periodic_tools.core.jobs.capture import STDERR, STDOUT
from periodic_tools.core.jobs.console import BROKEN_PIPE
from periodic_tools.core.jobs.pipes import Pipes
from periodic_tools.core.jobs.workshop import Workshop
from periodic_tools.core.shortcuts import signal
from periodic_tools.core.system.loop import Callback, Loop, ignore
from periodic_tools.sched.callbacks import UserCallback
from periodic_tools.sched.endings import STOPPED_BY_SIGNAL, STOPPED_BY_USR1
lazy from periodic_tools.core.system.spawn import Environment

# We die of INT, so that a calling shell stops its loop too.
_SIGNAL_STATUSES: dict[int, int] = {signal.SIGUSR1: STOPPED_BY_USR1, signal.SIGINT: -signal.SIGINT}


class BatchWorkshop(Workshop):
    def __init__(self, environment: Environment, raw: bool) -> None:
        super().__init__(Loop())
        self.environment = environment  # for jobs and callbacks
        self.pipes = Pipes(self.supervisor, _stray_output())
        self.status = 0
        self.stopped = False
        self._raw = raw
        self._callbacks: list[UserCallback] = []
        self._on_error: UserCallback | None = None
        self._halters: list[Callback] = []
        self._stoppers: list[Callable[[float], object]] = []
        self._told: set[str] = set()
        self._finishing = False

    def callback(self, name: str | None) -> UserCallback | None:
        if not name:
            return None
        callback = UserCallback(name, self.supervisor, self.pipes, self.console, self.environment, self._raw)
        self._callbacks.append(callback)
        return callback

    def send_messages_to(self, name: str | None) -> None:
        self._on_error = self.callback(name)

    def on_halt(self, callback: Callback) -> None:
        self._halters.append(callback)

    def on_stop(self, callback: Callable[[float], object]) -> None:
        """The callback gets the grace time for running jobs. It may be called again with a shorter one."""
        self._stoppers.append(callback)

    def warn(self, message: object) -> None:
        if self._on_error and not self._on_error.runner.closed:
            self._on_error.call([os.fsencode(str(message))], {}, ignore)
        else:
            self.console.warn(message)

    def halt(self, failure: Failure) -> None:
        """Start nothing more, and let running jobs finish."""
        if failure.status != BROKEN_PIPE and str(failure) not in self._told:
            self._told.add(str(failure))
            self.warn(failure)
        self.status = self.status or failure.status
        for halter in self._halters:
            halter()

    def fail(self, failure: Failure, grace: float | None = None) -> None:
        """End the running jobs too."""
        self.halt(failure)
        self.loop.soon(lambda: self.stop(failure.status, grace))  # not from the middle of some job's start

    def stop(self, status: int, grace: float | None = None) -> None:
        self.status = self.status or status
        self.stopped = True
        for stopper in self._stoppers:
            stopper(self.grace if grace is None else min(grace, self.grace))

    def settle(self) -> None:
        """Wait for the callbacks, and for the readers of our output."""
        self._finishing = True
        while any(callback.runner.runs for callback in self._callbacks):
            self.loop.wait()
        self.pipes.abandon_strays()  # a daemon that never stops talking must not keep us here
        self.console.drain()
        if any(callback.runner.runs for callback in self._callbacks):  # a failed write has gone to --on-error
            self.settle()

    def close(self) -> None:
        self.settle()
        self.drain()
        for callback in self._callbacks:
            callback.close()

    def _signalled(self, number: int, grace: float) -> None:
        self.stop(_SIGNAL_STATUSES.get(number, STOPPED_BY_SIGNAL), grace)
        if self._finishing:
            for callback in self._callbacks:
                callback.runner.stop("stopped by a signal", grace=grace)

    def _store_lost(self, failure: Failure, grace: float) -> None:
        self.fail(failure, grace)

    def _cannot_print(self, failure: Failure) -> None:
        self.fail(failure)


def _stray_output() -> dict[int, int]:
    """A job's daemon may go on writing to a file or a terminal. A pipe's reader would have to wait for it."""
    mode = os.fstat(STDOUT).st_mode
    is_piped = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
    targets = {STDOUT: STDERR if is_piped else STDOUT, STDERR: STDERR}
    return {stream: target for stream, target in targets.items() if _has_no_reader(target)}


def _has_no_reader(fd: int) -> bool:
    return stat.S_ISREG(os.fstat(fd).st_mode) or os.isatty(fd)
