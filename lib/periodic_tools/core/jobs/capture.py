"""Reading a job's output, and handing it to the job's destinations.

Output always travels through pipes, so `>/dev/stderr` truncates nothing. A job ends when its
own process does, whoever still holds its pipes. Such a holder is one of two things:

- A filter, such as the tee of `exec > >(tee log)`, which has the job's last lines yet to pass
  on. We wait a moment for the end of the pipe, and longer while a filter is seen at work.
- A daemon, which never closes it. Its pipe becomes a stray: we go on reading it while we live,
  and pipes.py says what becomes of it then.

While a destination is crowded we stop reading, which holds the job back. The job's clock
stands still for that time.
"""

import fcntl
import os
import time
lazy from collections.abc import Callable, Sequence

lazy from periodic_tools.core.errors import Failure
lazy from periodic_tools.core.jobs.outlet import OnWritten, Outlet
lazy from periodic_tools.core.jobs.pipes import Pipes
lazy from periodic_tools.core.jobs.result import Result
lazy from periodic_tools.core.system.loop import Callback, Timer
lazy from periodic_tools.core.system.members import has_unfinished_filter
lazy from periodic_tools.core.system.tree import Tree

STDOUT = 1
STDERR = 2
_USUAL_PIPE = 1 << 16
_BUSY_PIPE = 1 << 18
_LARGEST_PIPE = 1 << 20
_SMALL_READ = 1024
_SMALL_READS_AT_ONCE = 8
_GATHERING = 0.003
_LINGER = 0.15
_LONGEST_LINGER = 600
# Once glibc has freed a block this large, it keeps freed memory instead of faulting it in anew (mallopt(3)).
_MALLOC_HINT = 8 << 20


class Destination:
    """One place for one job's output, through all its attempts."""

    keeps_streams_apart = True  # if no destination does, one pipe keeps the order of the two
    discards_stdout = False  # it would only pass it on to our own stdout, which is /dev/null

    def begin_attempt(self, number: int) -> None:
        pass

    def write(self, stream: int, data: bytes) -> Outlet | None:
        """Returns an outlet for which the job must wait. A daemon may write even after `flush`."""
        return None

    def end_stream(self, stream: int) -> None:
        """No more is coming for now, so a last line without its end must not wait."""

    def end_attempt(self, result: Result) -> None:
        pass

    def flush(self, result: Result, then: OnWritten) -> None:
        """After the last attempt. Call back when all is written; a Failure spoils the job's success."""
        then(None)


def enlarge(fd: int, size: int = _BUSY_PIPE) -> None:
    """For much output: fewer, larger reads and writes."""
    try:
        if fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ) < size:
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, size)
    except OSError:  # not a pipe, or past the user's quota
        pass


class Pipe:
    __slots__ = ("_capture", "_pipes", "_size", "held", "reader", "stream", "writer")

    def __init__(self, pipes: Pipes, capture: Capture, stream: int) -> None:
        self._pipes = pipes
        self._capture = capture
        self._size = _USUAL_PIPE
        self.stream = stream
        self.held = False
        self.reader, self.writer = pipes.make(self.abandon)
        pipes.loop.watch(self.reader, self._read_some)

    def close_writer(self) -> None:
        if self.writer >= 0:
            os.close(self.writer)
            self.writer = -1

    def drain(self) -> None:
        """Read what is in the pipe now, however crowded the destinations are."""
        if self.reader >= 0:
            os.set_blocking(self.reader, False)
            if self._read(_LARGEST_PIPE):
                self._read(_USUAL_PIPE)

    def hold(self, behind: Outlet) -> None:
        if not self.held:
            self._set_held(True)
            self._pipes.loop.unwatch(self.reader)
            behind.when_written(self._resume)

    def rest(self) -> None:
        if not self.held:
            self._pipes.loop.unwatch(self.reader)
            self._pipes.loop.after(_GATHERING, self._end_rest)

    def _end_rest(self) -> None:
        if not self.held and self.reader >= 0:
            self._pipes.loop.watch(self.reader, self._read_some)

    def abandon(self) -> None:
        self.close_writer()
        self.drain()
        if self.reader >= 0:
            self._pipes.hand_over(self._forget(), self.stream)
            self._capture.pipe_ended(self)

    def _resume(self, failure: Failure | None) -> None:
        if self.held:
            self._set_held(False)
            self._pipes.loop.watch(self.reader, self._read_some)

    def _set_held(self, held: bool) -> None:
        if held != self.held:
            self.held = held
            self._capture.on_hold(held)

    def _read_some(self) -> None:
        self._read(self._size)

    def _read(self, size: int) -> bool:
        try:
            data = os.read(self.reader, size)
        except BlockingIOError:
            return False
        if not data:
            self._pipes.take_back(self._forget())
            self._capture.pipe_ended(self)
            return False
        if len(data) == self._size == _USUAL_PIPE:
            self._size = _BUSY_PIPE
            enlarge(self.reader)
            bytes(_MALLOC_HINT)
        self._capture.deliver(self, data)
        return True

    def _forget(self) -> int:
        reader = self.reader
        self.reader = -1
        self._set_held(False)
        self._pipes.loop.unwatch(reader)
        return reader


class Capture:
    """The pipes of one attempt."""

    __slots__ = ("_allowance", "_destinations", "_on_collected", "_open", "_pipes", "_small_reads", "_timer", "on_hold")

    def __init__(self, pipes: Pipes, destinations: Sequence[Destination], on_hold: Callable[[bool], object]) -> None:
        self._pipes = pipes
        self._destinations = destinations
        self.on_hold = on_hold
        self._open: list[Pipe] = []
        self._on_collected: Callback | None = None
        self._timer: Timer | None = None
        self._allowance = 0  # bytes that we read without holding anything back
        self._small_reads = 0

    def open(self, user: int | None) -> dict[int, int]:
        """The job's stdout and stderr. Another user must own them, to reopen them as /dev/stderr."""
        if user is None and len(self._destinations) == 1 and self._destinations[0].discards_stdout:
            self._open.append(Pipe(self._pipes, self, STDERR))
            return {STDOUT: STDOUT, STDERR: self._open[0].writer}
        self._open.append(Pipe(self._pipes, self, STDOUT))
        for destination in self._destinations:
            if destination.keeps_streams_apart:
                self._open.append(Pipe(self._pipes, self, STDERR))
                break
        if user is not None:
            for pipe in self._open:
                os.fchown(pipe.writer, user, -1)
        return {STDOUT: self._open[0].writer, STDERR: self._open[-1].writer}

    def close_writers(self) -> None:
        for pipe in self._open:
            pipe.close_writer()

    def cancel(self) -> None:
        """The job did not start."""
        self.close_writers()
        for pipe in list(self._open):
            pipe.drain()

    def collect(self, tree: Tree, then: Callback) -> None:
        """The job's process has ended. Call back, perhaps at once, when we have the rest of its output."""
        self._allowance = _LARGEST_PIPE  # all that a filter such as tee can still have on its way
        self.cancel()
        if not self._open:
            then()
            return
        self._on_collected = then
        give_up_at = time.monotonic() + _LONGEST_LINGER
        self._timer = self._pipes.loop.after(_LINGER, lambda: self._linger(tree, give_up_at))

    def hurry(self) -> None:
        """Wait for no filter."""
        if self._on_collected:
            self._leave_strays()

    def deliver(self, pipe: Pipe, data: bytes) -> None:
        self._allowance -= len(data)
        for destination in self._destinations:
            crowded = destination.write(pipe.stream, data)
            if crowded and self._allowance < 0:
                pipe.hold(crowded)
        if len(data) < _SMALL_READ:
            self._small_reads += 1
            if (
                self._small_reads > _SMALL_READS_AT_ONCE
            ):  # to wake for each line of a chatty job costs more than the job
                for each in self._open:
                    each.rest()

    def pipe_ended(self, pipe: Pipe) -> None:
        self._open.remove(pipe)
        for destination in self._destinations:
            destination.end_stream(pipe.stream)
        if not self._open:
            self._collected()

    def _linger(self, tree: Tree, give_up_at: float) -> None:
        held_back = any(pipe.held for pipe in self._open)
        try:
            waits = time.monotonic() < give_up_at and has_unfinished_filter(tree, held_back)
        except OSError:  # no descriptor is left to look with
            waits = False
        if waits:
            self._timer = self._pipes.loop.after(_LINGER, lambda: self._linger(tree, give_up_at))
        else:
            self._leave_strays()

    def _leave_strays(self) -> None:
        for pipe in list(self._open):
            pipe.drain()
        for pipe in self._open:
            self._pipes.strays.add(pipe.reader)
            for destination in self._destinations:
                destination.end_stream(pipe.stream)
        self._collected()

    def _collected(self) -> None:
        then = self._on_collected
        self._on_collected = None
        if self._timer:
            self._timer.cancel()
        if then:
            then()
