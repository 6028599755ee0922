"""The one timeout: a timer that stands still while its job cannot run."""

import time

from periodic_tools.core.system.timekeeper import TIMEOUT
lazy from periodic_tools.core.system.loop import Callback, Timer
lazy from periodic_tools.core.system.supervisor import Child, Supervisor


class Countdown:
    """It is held during Ctrl-Z, and by whoever else calls `hold`."""

    def __init__(self, supervisor: Supervisor, seconds: float, on_end: Callback, kind: str = TIMEOUT) -> None:
        """`kind` is what the timekeeper takes it for."""
        self._supervisor = supervisor
        self._kind = kind
        self._covered: set[Child] = set()
        self._on_end = on_end
        self._left = seconds
        self._holds = 0
        self._timer: Timer = supervisor.loop.after(seconds, self._end)
        supervisor.clock_holders.add(self.hold)

    def cover(self, child: Child | None) -> None:
        """If this child is ours to end, that will happen on time even if we are killed."""
        self._covered &= self._supervisor.children
        if child and child in self._supervisor.children:
            self._covered.add(child)
            self._tell_timekeeper(child)

    def hold(self, held: bool) -> None:
        """Each True needs its False. A False for a hold from before our time is ignored."""
        if self.hold not in self._supervisor.clock_holders or not (held or self._holds):
            return
        self._holds += 1 if held else -1
        if held and self._holds == 1:
            self._left = self._timer.when - time.monotonic()
            self._timer.cancel()
        elif not self._holds:
            self._timer = self._supervisor.loop.after(self._left, self._end)
        for child in self._covered & self._supervisor.children:
            self._tell_timekeeper(child)

    def cancel(self) -> None:
        self._timer.cancel()
        self._supervisor.clock_holders.discard(self.hold)
        while self._covered:
            self._supervisor.timekeeper.forget(self._covered.pop().tree, (self._kind,))

    def _tell_timekeeper(self, child: Child) -> None:
        left = self._left if self._holds else self._timer.when - time.monotonic()
        self._supervisor.timekeeper.note(child.tree, self._kind, left, child.grace, is_held=bool(self._holds))

    def _end(self) -> None:
        self.cancel()
        self._on_end()
