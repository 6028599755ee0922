"""A batch's two timeouts, idle and total, for pp_sched and the shell library."""

lazy from collections.abc import Callable

from periodic_tools.core.jobs.countdown import Countdown
from periodic_tools.core.system.timekeeper import LAST_CHANCE
from periodic_tools.sched.endings import IDLE_TIMEOUT, TOTAL_TIMEOUT
lazy from periodic_tools.core.system.supervisor import Child, Supervisor


class BatchClock:
    """A timeout of 0 means none. The total is set first, so it wins a tie."""

    def __init__(self, supervisor: Supervisor, idle: float, total: float, on_timeout: Callable[[int], object]) -> None:
        self._supervisor = supervisor
        self._on_timeout = on_timeout
        self._idle_seconds = idle
        self._holds = 0
        self._total = Countdown(supervisor, total, lambda: on_timeout(TOTAL_TIMEOUT), LAST_CHANCE) if total else None
        self._idle: Countdown | None = None
        self.touch()

    def cover(self, child: Child | None) -> None:
        """The total timeout ends this job even if we are killed."""
        if self._total:
            self._total.cover(child)

    def touch(self) -> None:
        """A job has started or finished, so the idle time begins again."""
        if not self._idle_seconds:
            return
        if self._idle:
            self._idle.cancel()
        self._idle = Countdown(self._supervisor, self._idle_seconds, lambda: self._on_timeout(IDLE_TIMEOUT))
        if self._holds:
            self._idle.hold(True)

    def hold(self, held: bool) -> None:
        """While we hold the batch back, it is not idle. Each True needs its False."""
        was_held = bool(self._holds)
        self._holds += 1 if held else -1
        if self._idle and was_held != bool(self._holds):
            self._idle.hold(held)

    def cancel(self) -> None:
        self._idle_seconds = 0
        for countdown in (self._idle, self._total):
            if countdown:
                countdown.cancel()
