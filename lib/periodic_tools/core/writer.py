"""Writes, and other work that may block, done in order on a thread so that they delay no timer."""

from __future__ import annotations

import _signal
import _thread
import time
from _queue import SimpleQueue

from periodic_tools.core.errors import Failure, write_all
from periodic_tools.core.loop import NEVER, ignore

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.loop import Callback, Loop

_STACK = 1 << 20  # the default of 8 MiB counts against ulimit -v
_CAPACITY = 1 << 20
_OVERHEAD = 200  # roughly what a queued item costs besides its bytes


def start_thread(work: Callback) -> None:
    """The thread blocks every signal, so that they all reach the main one."""
    _thread.stack_size(_STACK)
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    try:
        _thread.start_new_thread(work, ())
    except RuntimeError:
        raise Failure("cannot start a thread: out of processes or memory") from None
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


class Writer:
    def __init__(self, loop: Loop, on_error: Callable[[Exception], object], patience: float = NEVER) -> None:
        """The loop is woken whenever the writer catches up.

        Once one write has taken `patience` seconds, it no longer counts as full: the caller then drops data.
        """
        self._patience, self._busy_since = patience, NEVER
        self._loop, self._on_error = loop, on_error
        self._queue: SimpleQueue[tuple[Callback, int]] = SimpleQueue()
        self._submitted = self._completed = 0  # each has one writing thread
        self._errors: list[Exception] = []
        start_thread(self._work)

    @property
    def backlog(self) -> int:
        return self._submitted - self._completed

    @property
    def full(self) -> bool:
        return self.backlog > _CAPACITY and time.monotonic() - self._busy_since < self._patience

    @property
    def idle(self) -> bool:
        """All is written, and every error has been reported."""
        return self._submitted == self._completed and not self._errors

    def submit(self, work: Callback, size: int = 0) -> None:
        self._submitted += size + _OVERHEAD
        self._queue.put((work, size + _OVERHEAD))

    def write(self, fd: int, data: bytes | memoryview) -> None:
        self.submit(lambda: write_all(fd, data), len(data))

    def _work(self) -> None:
        while True:
            work, size = self._queue.get()
            self._busy_since = time.monotonic()
            try:
                work()
            except Exception as error:
                self._errors.append(error)
                self._loop.post(lambda: self._on_error(self._errors.pop(0)))
            self._busy_since = NEVER
            del work  # it may hold a temporary file open
            self._completed += size
            if self._queue.empty():
                self._loop.post(ignore)
