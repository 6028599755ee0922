"""Reading jobs' output. A job ends when its process does, whoever still holds its pipes."""

from __future__ import annotations

import fcntl
import os

from periodic_tools.core.errors import Failure
from periodic_tools.core.loop import ignore
from periodic_tools.core.process import spawn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.loop import Loop
    from periodic_tools.core.writer import Writer

    Sink = Callable[[bytes], object]  # gets b"" at the end of the output, or of the job

# Once glibc has freed a block this large, it keeps freed memory instead of faulting it in anew (mallopt(3)).
_MALLOC_HINT = 8 << 20
_SECOND_LOOK = 0.25
_USUAL_PIPE, _BUSY_PIPE, _LARGEST_PIPE = 1 << 16, 1 << 18, 1 << 20


def enlarge(fd: int) -> None:
    """For much output: fewer, larger reads and writes."""
    try:
        if fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ) < _BUSY_PIPE:
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _BUSY_PIPE)
    except OSError:  # not a pipe, or past the user's quota
        pass


class Pipe:
    __slots__ = ("reader", "sink", "size", "writer")

    def __init__(self, sink: Sink) -> None:
        self.sink, self.size = sink, _USUAL_PIPE
        self.reader, self.writer = os.pipe()

    def close_writer(self) -> None:
        if self.writer >= 0:
            os.close(self.writer)
            self.writer = -1


class Pipes:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._open: set[Pipe] = set()
        self._paused: dict[Pipe, Writer] = {}
        self._strays: list[Pipe] = []  # a daemon holds these, after its job ended

    def open(self, sink: Sink) -> Pipe:
        pipe = Pipe(sink)
        self._open.add(pipe)
        self._watch(pipe)
        return pipe

    def pause(self, pipe: Pipe, behind: Writer) -> None:
        """Until the writer has room. The job blocks once its pipe is full."""
        if not self._paused:
            self._loop.after(_SECOND_LOOK, ignore)  # a writer may give up waiting, which wakes no one
        self._paused[pipe] = behind
        self._loop.unwatch(pipe.reader)

    def resume_paused(self) -> None:
        for pipe in [pipe for pipe, writer in self._paused.items() if not writer.full] if self._paused else ():
            del self._paused[pipe]
            self._watch(pipe)

    def _watch(self, pipe: Pipe) -> None:
        self._loop.watch(pipe.reader, lambda: self._read(pipe, pipe.size))

    def finish(self, pipe: Pipe) -> None:
        """The job has ended, so all that it wrote is in the pipe now."""
        pipe.close_writer()
        if pipe in self._open:
            os.set_blocking(pipe.reader, False)
            if self._read(pipe, _LARGEST_PIPE):
                self._read(pipe, _USUAL_PIPE)
        if pipe in self._open:
            pipe.sink(b"")
            self._strays = [*filter(self._open.__contains__, self._strays), pipe]

    def abandon_strays(self) -> None:
        """Leave a cat behind for each, or the daemon would die of SIGPIPE at its next word."""
        while self._strays:
            if (pipe := self._strays.pop()) in self._open:
                os.set_blocking(pipe.reader, True)
                null = os.open(os.devnull, os.O_WRONLY)
                try:
                    spawn(["cat"], {}, {0: pipe.reader, 1: null, 2: null}, session=True)
                except Failure:
                    pass
                os.close(null)
                self._close(pipe)

    def _read(self, pipe: Pipe, size: int) -> bool:
        try:
            data = os.read(pipe.reader, size)
        except BlockingIOError:
            return False
        if len(data) == pipe.size == _USUAL_PIPE:
            pipe.size = _BUSY_PIPE
            enlarge(pipe.reader)
            bytes(_MALLOC_HINT)
        if data:
            pipe.sink(data)
        else:
            self._close(pipe)
        return bool(data)

    def _close(self, pipe: Pipe) -> None:
        self._loop.unwatch(pipe.reader)
        self._open.remove(pipe)
        self._paused.pop(pipe, None)
        os.close(pipe.reader)
        pipe.sink(b"")
