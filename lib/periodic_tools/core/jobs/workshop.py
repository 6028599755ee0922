"""What the jobs of one call share, and how that call stops: one policy for all but the daemon.

    event            running jobs get           and then
    ---------------  -------------------------  --------------------------------------------------
    a first signal   TERM, and the grace time   a reader that stalls for the grace time is given up
    a later signal   KILL                       so is a reader that stalls at all
    a lost store     TERM, and a short grace    readers are waited for as usual

After a signal, a store whose call blocks is closed, which fails that call. Closing also frees
our locks, so it waits until no job is left.

A command subclasses this to say what each event means for its own runners, messages and status.
"""

import time
from abc import ABC, abstractmethod

from periodic_tools.core.errors import Failure
from periodic_tools.core.jobs.console import Console
from periodic_tools.core.system.signals import FATAL_SIGNALS, GRACE, GRACE_AFTER_LOSS, without_echo
from periodic_tools.core.system.supervisor import Supervisor
from periodic_tools.core.system.threads import Clerk
lazy from periodic_tools.core.store.base import Store
lazy from periodic_tools.core.store.clerk import clerk_for
lazy from periodic_tools.core.system.loop import Loop

_STALL_CHECK = 0.1
_STORE_PATIENCE = 2  # for the last records, once the jobs are gone


class Workshop(ABC):
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.supervisor = Supervisor(loop)
        self.console = Console(loop, self._cannot_print)
        self.clerk = Clerk(loop, inline=True)  # makes every call to the store
        self.grace = GRACE
        self.signals = 0
        self._store: Store | None = None

    def catch_signals(self, grace: float) -> None:
        """From here on only the loop hears a signal, so nothing may block on its thread."""
        self.grace = grace
        self.loop.on_signals(FATAL_SIGNALS, without_echo(self._hear_signal))

    def use_store(self, store: Store) -> None:
        def lost() -> None:
            self._store_lost(Failure(str(store.lost)), GRACE_AFTER_LOSS)

        self._store = store
        self.clerk = clerk_for(store, self.loop)
        store.on_loss(lambda: self.loop.post(lost))

    def drain(self) -> None:
        """The last step: end any job that is left, and wait for the store's answers and for our readers."""
        self.supervisor.drain()
        while self.clerk.unanswered:
            self.loop.wait()
        self.console.drain()

    @abstractmethod
    def _signalled(self, number: int, grace: float) -> None:
        """End the running jobs. It is called again, with no grace, at each later signal."""

    @abstractmethod
    def _store_lost(self, failure: Failure, grace: float) -> None:
        """End the running jobs, since another host may now have their locks."""

    @abstractmethod
    def _cannot_print(self, failure: Failure) -> None:
        """A printer has failed, or its reader has been given up."""

    @property
    def _grace_now(self) -> float:
        return self.grace if self.signals == 1 else 0

    def _hear_signal(self, number: int) -> None:
        self.signals += 1
        self._signalled(number, self._grace_now)
        if self.signals == 1:
            self._watch_readers()
            self._watch_store(time.monotonic())

    def _watch_readers(self) -> None:
        for printer in self.console.printers:
            if printer.stuck_for > max(self._grace_now, _STALL_CHECK) and not printer.failure:
                failure = Failure(f"cannot write {printer.name}: it is not being read")
                printer.abandon(failure)
                self._cannot_print(failure)
        self.loop.after(_STALL_CHECK, self._watch_readers)

    def _watch_store(self, since: float) -> None:
        """`since` is when we last had more to wait for than the store, or did not wait for it."""
        if not self._store:
            return
        now = time.monotonic()
        if self.supervisor.children or not self.clerk.unanswered:
            since = now
        if now - since < _STORE_PATIENCE:
            self.loop.after(_STALL_CHECK, lambda: self._watch_store(since))
        else:
            self._store.close()
