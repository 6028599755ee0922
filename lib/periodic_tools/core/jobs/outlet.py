"""Writing to something that may be slow, on a thread, with a backlog that the loop can see.

While an outlet is crowded, the jobs that feed it are held back, so memory stays bounded and a
slow reader loses nothing. An outlet that has patience, as the daemon's logs do, stops holding
them back once a write has been stuck for that long. Its user then drops what overflows.
"""

import time
lazy from collections.abc import Callable

from periodic_tools.core.errors import Failure
from periodic_tools.core.shortcuts import deque
from periodic_tools.core.system.loop import NEVER, Callback, Loop
from periodic_tools.core.system.threads import Clerk

type OnWritten = Callable[[Failure | None], object]


_CROWDED = 1 << 20
_OVERFLOWING = 8 << 20
_OVERHEAD = 200  # roughly what a queued task costs besides its bytes
_SECOND_LOOK = 0.1


class Outlet:
    def __init__(self, loop: Loop, patience: float = NEVER) -> None:
        self.failure: Failure | None = None  # once it is set, nothing more is written
        self._loop = loop
        self._patience = patience
        self._clerk = Clerk(loop)
        self._submitted = 0  # only the loop changes this count, and only the thread the next two
        self._completed = 0
        self._stuck_since = NEVER
        self._waiters: deque[tuple[int, OnWritten]] = deque()  # each with the count that it waits for
        self._wake_at = NEVER  # the thread wakes the loop when it has completed this much
        self._watching = False

    @property
    def backlog(self) -> int:
        return self._submitted - self._completed

    @property
    def crowded(self) -> bool:
        return self.backlog > _CROWDED and not self.failure and not self.stalled

    @property
    def overflowing(self) -> bool:
        return self.backlog > _OVERFLOWING

    @property
    def stuck_for(self) -> float:
        return max(0, time.monotonic() - self._stuck_since)

    @property
    def stalled(self) -> bool:
        return self.stuck_for > self._patience

    def send(self, task: Callback, size: int = 0) -> None:
        """`size` is the number of bytes that the task keeps waiting. It may raise Failure."""
        self._submitted += size + _OVERHEAD
        self._clerk.do(lambda: self._perform(task, size + _OVERHEAD))

    def progressed(self) -> None:
        """For a long task, on the thread: a reader that takes something has not stalled."""
        self._stuck_since = time.monotonic()

    def when_written(self, then: OnWritten) -> None:
        """Call back, perhaps at once, when all that was sent is written, has failed or has stalled."""
        self._waiters.append((self._submitted, then))
        self._answer_waiters()

    def abandon(self, failure: Failure) -> None:
        """Wait no longer for the reader."""
        self.failure = self.failure or failure
        self._answer_waiters()

    def _perform(self, task: Callback, size: int) -> None:
        if self.failure:
            return  # to count it as completed would make up for the task that failed
        self.progressed()
        try:
            task()
        except (Failure, MemoryError) as error:
            self.failure = error if isinstance(error, Failure) else Failure("cannot write the output: out of memory")
            self._loop.post(self._answer_waiters)
            return  # never completed, so no waiter takes it for written
        finally:
            self._stuck_since = NEVER
        self._completed += size
        if self._completed >= self._wake_at:
            self._wake_at = NEVER
            self._loop.post(self._answer_waiters)

    def _answer_waiters(self) -> None:
        while self._waiters:
            needed, then = self._waiters[0]
            self._wake_at = needed  # before the look, or the thread could finish in between and not wake us
            written = self._completed >= needed
            if not (written or self.failure or self.stalled):
                self._watch_for_stall()
                return
            self._waiters.popleft()
            then(None if written else self.failure or Failure("the output is not being read"))

    def _watch_for_stall(self) -> None:
        def look() -> None:
            self._watching = False
            self._answer_waiters()

        if self._patience != NEVER and not self._watching:
            self._watching = True
            self._loop.after(_SECOND_LOOK, look)
