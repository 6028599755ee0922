"""What pp_sched and the shell library share about a batch: its statuses, its outcomes and its two timeouts."""

from __future__ import annotations

from periodic_tools.core.jobs.countdown import Countdown
from periodic_tools.core.jobs.result import ABORTED, EXPIRED, FAILED, OK, UNDISPATCHED, UNFINISHED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.system.supervisor import Supervisor

# A batch's exit statuses.
IDLE_TIMEOUT = 81
TOTAL_TIMEOUT = 82
STOPPED_BY_USR1 = 83
STOPPED_BY_SIGNAL = 84
JOB_FAILED = 123

OUTCOMES = (OK, FAILED, UNFINISHED, UNDISPATCHED, EXPIRED, ABORTED)  # in the order of a final callback's lists


class BatchClock:
    """A timeout of 0 means none. The total is set first, so it wins a tie."""

    def __init__(self, supervisor: Supervisor, idle: float, total: float, on_timeout: Callable[[int], object]) -> None:
        self._supervisor = supervisor
        self._on_timeout = on_timeout
        self._idle_seconds = idle
        self._holds = 0
        self._total = Countdown(supervisor, total, lambda: on_timeout(TOTAL_TIMEOUT)) if total else None
        self._idle: Countdown | None = None
        self.touch()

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
