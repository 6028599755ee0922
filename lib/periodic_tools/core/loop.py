"""The one wait: descriptors, signals, children and the earliest timer.

Callers keep their own `while` and call `wait` in it. Callbacks run on the waiting thread.
"""

from __future__ import annotations

import _signal
import os
import select
import time
from _heapq import heapify, heappop, heappush

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Callback = Callable[[], object]

NEVER = float("inf")
_LONGEST_POLL = 3600


def ignore(*arguments: object) -> None:
    """The callback for news that needs no action."""


class Timer:
    __slots__ = ("callback", "when")

    def __init__(self, when: float, callback: Callback) -> None:
        self.when = when
        self.callback: Callback | None = callback

    def __lt__(self, other: Timer) -> bool:
        return self.when < other.when

    def cancel(self) -> None:
        self.callback = None


class Loop:
    def __init__(self, owns_process: bool = True) -> None:
        """A loop inside someone else's program leaves signals and children alone."""
        self._poll = select.poll()
        self._watched: dict[int, Callback] = {}
        self._children: dict[int, Callable[[int], object]] = {}
        self._signals: dict[int, Callback] = {}
        self._timers: list[Timer] = []
        self._sweep_at = 64
        self._posted: list[Callback] = []
        self._wake_reader, self._wake_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.watch(self._wake_reader, self._woken)
        self._caught: set[int] = set()
        if owns_process:
            _signal.set_wakeup_fd(self._wake_writer, warn_on_full_buffer=False)
            _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
            self.on_signal(_signal.SIGCHLD, self._reap)

    def close(self) -> None:
        os.close(self._wake_reader)
        os.close(self._wake_writer)

    def watch(self, fd: int, callback: Callback, writable: bool = False) -> None:
        self._watched[fd] = callback
        self._poll.register(fd, select.POLLOUT if writable else select.POLLIN)

    def unwatch(self, fd: int) -> None:
        if self._watched.pop(fd, None):
            self._poll.unregister(fd)

    def on_signal(self, number: int, callback: Callback) -> None:
        """A signal that our caller ignored (nohup) stays ignored."""
        if _signal.getsignal(number) != _signal.SIG_IGN:
            self._signals[number] = callback
            _signal.signal(number, lambda caught, frame: self._caught.add(caught))
            _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [number])

    def restore_signal(self, number: int) -> None:
        if self._signals.pop(number, None):
            _signal.signal(number, _signal.SIG_DFL)
            if number in self._caught:
                os.kill(os.getpid(), number)

    def on_exit(self, pid: int, callback: Callable[[int], object]) -> None:
        """Call back with the child's exit code, or -N for death by signal N."""
        self._children[pid] = callback

    def after(self, seconds: float, callback: Callback) -> Timer:
        if len(self._timers) >= self._sweep_at:  # cancelled timers must not pile up
            self._timers[:] = [timer for timer in self._timers if timer.callback]
            heapify(self._timers)
            self._sweep_at = 2 * len(self._timers) + 64
        timer = Timer(time.monotonic() + seconds, callback)
        heappush(self._timers, timer)
        return timer

    def post(self, callback: Callback) -> None:
        """Run the callback soon. This alone may be called from another thread."""
        self._posted.append(callback)
        try:
            os.write(self._wake_writer, b"\0")
        except BlockingIOError:
            pass

    def wait(self, deadline: float = NEVER) -> None:
        """Block until something happens or the monotonic deadline, and run what is ready."""
        timers = self._timers
        if timers:
            deadline = min(deadline, timers[0].when)
        left = min(deadline - time.monotonic(), _LONGEST_POLL)
        # poll counts whole milliseconds and may overrun by 0.5 %: stop short, and sleep the rest.
        if 0 < left < 0.001:
            select.select([], [], [], left)
        ready = [(fd, self._watched[fd]) for fd, _ in self._poll.poll(max(0, int(left * 994)))]
        for fd, callback in ready:
            if self._watched.get(fd) is callback:
                callback()
        now = time.monotonic()
        while timers and timers[0].when <= now:
            if due := heappop(timers).callback:
                due()

    def _woken(self) -> None:
        os.read(self._wake_reader, 4096)
        while self._caught:
            # Lowest first: a stop request is seen before the exits that came with it.
            number = min(self._caught)
            self._caught.remove(number)
            self._signals[number]()
        for _ in range(len(self._posted)):
            self._posted.pop(0)()

    def _reap(self) -> None:
        """Reap every child: as PID 1 we also get orphans, which nobody waits for."""
        while True:
            try:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            if callback := self._children.pop(pid, None):
                callback(os.waitstatus_to_exitcode(wait_status))
