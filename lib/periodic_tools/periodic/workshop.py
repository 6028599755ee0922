"""What the parts and the alerts of one run share: processes, output, a thread for the store, and the signals."""

from __future__ import annotations

import os

from periodic_tools.core.errors import Failure
from periodic_tools.core.jobs.console import BROKEN_PIPE, Console
from periodic_tools.core.store.clerk import clerk_for
from periodic_tools.core.system.killer import GRACE, GRACE_AFTER_LOSS
from periodic_tools.core.system.signals import FATAL_SIGNALS, signal_name
from periodic_tools.core.system.spawn import without_store
from periodic_tools.core.system.supervisor import Supervisor
from periodic_tools.core.system.threads import Clerk
from periodic_tools.periodic.screen import Screen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.store.base import Store
    from periodic_tools.core.system.loop import Loop
    from periodic_tools.core.system.spawn import Environment
    from periodic_tools.periodic.log import TickLog
    from periodic_tools.periodic.settings import PeriodicSettings

_READER_PATIENCE = 2  # after a stop, for a reader that takes nothing


class Workshop:
    def __init__(self, settings: PeriodicSettings, store: Store | None, log: TickLog, loop: Loop) -> None:
        """There is no store if it could not be opened."""
        self.settings = settings
        self.log = log
        self.loop = loop
        self.supervisor = Supervisor(loop)
        self.clerk = clerk_for(store, loop) if store else Clerk(loop, inline=True)
        self.console = Console(loop, self._cannot_print)
        self.screen = Screen(log, self.console.stderr.say)
        self.environment = _environment(settings)
        self.stop: Failure | None = None  # why the run was stopped, with our exit status
        self.on_stop: list[Callable[[Failure, float], object]] = []  # each also gets the grace for what it ends
        self._store = store
        loop.on_signals(FATAL_SIGNALS, self._signalled)
        if store:
            store.on_loss(lambda: loop.post(self._lost))

    def close(self) -> None:
        self.supervisor.drain()
        while self.clerk.unanswered:
            self.loop.wait()
        if self.stop:
            self.loop.after(_READER_PATIENCE, self._give_up_on_readers)
        self.console.drain()

    def _signalled(self, number: int) -> None:
        """A second signal waits for nothing."""
        grace = 0 if self.stop else GRACE
        self._stop(Failure(f"stopped by {signal_name(number)}", -number), grace)
        self.loop.after(grace + _READER_PATIENCE, self._give_up_on_readers)
        self.loop.after(grace + _READER_PATIENCE, self._give_up_on_store)

    def _lost(self) -> None:
        assert self._store
        self._stop(Failure(str(self._store.lost)), GRACE_AFTER_LOSS)

    def _stop(self, why: Failure, grace: float) -> None:
        self.stop = self.stop or why
        for listener in self.on_stop:
            listener(why, grace)

    def _give_up_on_readers(self) -> None:
        for printer in self.console.printers:
            if printer.stuck_for:
                printer.abandon(Failure("the output is not being read"))

    def _give_up_on_store(self) -> None:
        """Closing it fails the call that is blocked. It also frees the locks, so no part may be left."""
        if self.supervisor.children:
            self.loop.after(_READER_PATIENCE, self._give_up_on_store)
        elif self._store and self.clerk.unanswered:
            self._store.close()

    def _cannot_print(self, failure: Failure) -> None:
        if failure.status != BROKEN_PIPE:
            self.screen.warn(str(failure))


def _environment(settings: PeriodicSettings) -> Environment:
    environment = without_store(settings.config.environment)
    environment[b"PERIODIC_LOGDIR"] = os.fsencode(settings.logdir)
    environment[b"PERIODIC_TIMEDIR"] = os.fsencode(settings.timedir)
    tracer = os.fsencode(os.path.join(os.path.dirname(__file__), "trace.bash"))
    if settings.trace and environment.get(b"BASH_ENV") != tracer:
        environment[b"PP_BASH_ENV"] = environment.get(b"BASH_ENV", b"")
        environment[b"BASH_ENV"] = tracer
    return environment
