"""The one wait: descriptors, signals, children and the earliest timer.

A command keeps its own `while` and calls `wait` in it. Every callback runs on that thread, in
this order: those left by `soon`, signals, exits, descriptors, timers.

A timer fires only after a look at everything else that began later than its time. So if we
were stopped or starved while a job ended in good time, we hear of its exit before its deadline.
"""

import os
import select
import time
lazy from collections.abc import Callable

from periodic_tools.core.shortcuts import deque, heapify, heappop, heappush, signal

type Callback = Callable[[], object]


NEVER = float("inf")
_LONGEST_POLL = 3600


def ignore(*arguments: object) -> None:
    """The callback for news that needs no action."""


class Timer:
    __slots__ = ("callback", "when")

    def __init__(self, when: float, callback: Callback) -> None:
        self.when = when  # on the monotonic clock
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
        self._handlers: dict[int, Callable[[int], object]] = {}
        self._caught: set[int] = set()
        self._timers: list[Timer] = []
        self._tidy_at = 64
        self._soon: deque[Callback] = deque()
        self._posted: deque[Callback] = deque()
        self._wake_reader, self._wake_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.watch(self._wake_reader, self._woken)
        if owns_process:
            signal.set_wakeup_fd(self._wake_writer, warn_on_full_buffer=False)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, the kernel drops each status
            self.on_signals([signal.SIGCHLD], self._reap)

    def close(self) -> None:
        os.close(self._wake_reader)
        os.close(self._wake_writer)

    def watch(self, fd: int, callback: Callback) -> None:
        self._watched[fd] = callback
        self._poll.register(fd, select.POLLIN)

    def unwatch(self, fd: int) -> None:
        if self._watched.pop(fd, None):
            self._poll.unregister(fd)

    def on_signals(self, numbers: list[int] | tuple[int, ...], callback: Callable[[int], object]) -> None:
        """Call back with the signal's number. One that our caller ignored (nohup) stays ignored."""
        wanted = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
        for number in wanted:
            self._handlers[number] = callback
            signal.signal(number, self._catch)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, wanted)

    def restore_signals(self, numbers: list[int] | tuple[int, ...]) -> None:
        for number in numbers:
            if self._handlers.pop(number, None):
                signal.signal(number, signal.SIG_DFL)
                if number in self._caught:
                    os.kill(os.getpid(), number)

    def on_exit(self, pid: int, callback: Callable[[int], object]) -> None:
        """Call back with our child's exit code, or -N for death by signal N."""
        self._children[pid] = callback

    def after(self, seconds: float, callback: Callback) -> Timer:
        if len(self._timers) >= self._tidy_at:  # cancelled timers must not pile up
            self._timers[:] = [timer for timer in self._timers if timer.callback]
            heapify(self._timers)
            self._tidy_at = 2 * len(self._timers) + 64
        timer = Timer(time.monotonic() + seconds, callback)
        heappush(self._timers, timer)
        return timer

    def soon(self, callback: Callback) -> None:
        """Run the callback before the next wait, when the present one has returned."""
        self._soon.append(callback)

    def post(self, callback: Callback) -> None:
        """Wake the loop and run the callback. This alone may be called from another thread."""
        self._posted.append(callback)
        try:
            os.write(self._wake_writer, b"\0")
        except BlockingIOError:
            pass

    def wait(self, deadline: float = NEVER) -> None:
        """Block until something happens or the monotonic deadline, and run what is ready."""
        if self._soon:
            deadline = 0  # the caller must see what these change
            for _ in range(len(self._soon)):
                self._soon.popleft()()
        timers = self._timers
        if timers and timers[0].when < deadline:
            deadline = timers[0].when
        looked_at = time.monotonic()
        left = min(deadline - looked_at, _LONGEST_POLL)
        # poll counts whole milliseconds and may overrun by 0.5 %: stop short, and sleep the rest.
        if 0 < left < 0.001:
            select.select([], [], [], left)
            looked_at = time.monotonic()
        ready = [(fd, self._watched[fd]) for fd, _ in self._poll.poll(max(0, int(left * 994)))]
        for fd, callback in ready:
            if self._watched.get(fd) is callback:  # an earlier callback may have closed it
                callback()
        while timers and timers[0].when <= looked_at:
            due = heappop(timers).callback
            if due:
                due()

    def _catch(self, number: int, frame: object) -> None:
        self._caught.add(number)

    def _woken(self) -> None:
        os.read(self._wake_reader, 4096)
        try:
            self._hear_news()
        except BaseException:  # the clean-up waits on this loop too, and no second signal will tell it the rest
            if signal.SIGCHLD in self._handlers:
                self._caught.add(signal.SIGCHLD)
            self.post(ignore)
            raise

    def _hear_news(self) -> None:
        while self._caught:
            # A service manager signals us and our jobs together. We must hear "stop" before their exits.
            number = min(self._caught - {signal.SIGCHLD}, default=signal.SIGCHLD)
            self._caught.remove(number)
            self._handlers[number](number)
        for _ in range(len(self._posted)):
            self._posted.popleft()()

    def _reap(self, number: int) -> None:
        """Reap every child: as PID 1 we also get orphans, which nobody waits for."""
        while True:
            try:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            callback = self._children.pop(pid, None)
            if callback:
                callback(os.waitstatus_to_exitcode(wait_status))
