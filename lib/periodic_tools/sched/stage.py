"""What all parts of one call share: the loop, the console, messages, and the decision to stop.

The first reason to stop sets the exit status. After a signal we still wait for running jobs to
be ended and for their output to be read, but not for a reader that has stalled. A second
signal skips every such wait.
"""

from __future__ import annotations

import os

from periodic_tools.core.errors import Failure
from periodic_tools.core.jobs.capture import Pipes
from periodic_tools.core.jobs.console import BROKEN_PIPE, Console
from periodic_tools.core.shortcuts import signal
from periodic_tools.core.system.killer import GRACE
from periodic_tools.core.system.loop import Loop, ignore
from periodic_tools.core.system.signals import FATAL_SIGNALS
from periodic_tools.core.system.supervisor import Supervisor
from periodic_tools.sched.callbacks import UserCallback
from periodic_tools.sched.clock import STOPPED_BY_SIGNAL, STOPPED_BY_USR1

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.system.loop import Callback
    from periodic_tools.core.system.spawn import Environment

_STALL_CHECK = 0.1
# We die of INT, so that a calling shell stops its loop too.
_SIGNAL_STATUSES: dict[int, int] = {signal.SIGUSR1: STOPPED_BY_USR1, signal.SIGINT: -signal.SIGINT}


class Stage:
    def __init__(self, environment: Environment, raw: bool) -> None:
        self.environment = environment  # for jobs and callbacks
        self.loop = Loop()
        self.supervisor = Supervisor(self.loop)
        self.pipes = Pipes(self.loop)
        self.console = Console(self.loop, self.fail)
        self.status = 0
        self.stopped = False
        self.signals = 0
        self._raw = raw
        self._grace = GRACE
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

    def catch_signals(self, grace: float) -> None:
        self._grace = grace
        self.loop.on_signals(FATAL_SIGNALS, self._signalled)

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
            stopper(self._grace if grace is None else min(grace, self._grace))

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
        for callback in self._callbacks:
            callback.close()

    def _signalled(self, number: int) -> None:
        self.signals += 1
        grace = self._grace if self.signals == 1 else 0
        self.stop(_SIGNAL_STATUSES.get(number, STOPPED_BY_SIGNAL), grace)
        for callback in self._callbacks if self._finishing else ():
            callback.runner.stop("stopped by a signal", grace=grace)
        self._give_up_on_stalled_readers()

    def _give_up_on_stalled_readers(self) -> None:
        patience = self._grace if self.signals == 1 else 0
        for printer in self.console.printers:
            if printer.stuck_for > max(patience, _STALL_CHECK) and not printer.failure:
                failure = Failure(f"cannot write {printer.name}: it is not being read")
                printer.abandon(failure)
                self.halt(failure)
        self.loop.after(_STALL_CHECK, self._give_up_on_stalled_readers)
