"""Passing on jobs' output in whole lines, live or grouped, with bounded memory."""

from __future__ import annotations

import os
from _heapq import heappop, heappush

from periodic_tools.core.errors import Failure, attempt, copy_range, error_line, tell, write_all
from periodic_tools.core.pipes import Pipes, enlarge
from periodic_tools.core.terminal import CLEAR_LINE
from periodic_tools.core.writer import Writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import IO

    from periodic_tools.core.batch import Job
    from periodic_tools.core.loop import Loop

    Piece = bytes | tuple[IO[bytes], int, int]  # in memory, or a range of a spill file
    Held = list[tuple[int, Piece]]

_IN_MEMORY = 1 << 20
_SPILL_FILE = 256 << 20  # a file is freed with the last piece in it
_MOST_WAITING = 10_000


def temporary_file() -> IO[bytes]:
    import tempfile

    return tempfile.TemporaryFile(buffering=0)


class Stream:
    """One descriptor of one job. Only whole lines leave it, and the rest when the job ends."""

    __slots__ = ("_fd", "_output", "_partial", "_tag", "held", "pipe")

    def __init__(self, output: Output, fd: int, tag: bytes, held: Held | None) -> None:
        self._output, self._fd, self._tag = output, fd, tag
        self.held = held  # where lines wait, if it is not their turn
        self._partial: Held = []
        self.pipe = output.pipes.open(self._feed)

    def _feed(self, data: bytes) -> None:
        output = self._output
        if data and self._tag:
            opening = b"" if self._partial else self._tag
            data = opening + data[:-1].replace(b"\n", b"\n" + self._tag) + data[-1:]
        cut = data.rfind(b"\n") + 1
        if cut or (self._partial and not data):
            lines, self._partial = self._partial, []
            if self.held is None:
                output.emit(lines)
                output.write(self._fd, memoryview(data)[:cut])
            else:
                self.held += lines
                output.hold(self.held, self._fd, data[:cut])
            if not data:
                output.end_mid_line(self._fd, self.held)
        output.hold(self._partial, self._fd, data[cut:])
        if data and output.writer.full:
            output.pipes.pause(self.pipe, output.writer)


class Output:
    def __init__(self, loop: Loop, on_error: Callable[[Exception], object]) -> None:
        self.pipes, self.writer = Pipes(loop), Writer(loop, on_error)
        self._on_error = on_error
        enlarge(1)
        self.raw = self.tagged = self.grouped = self.ordered = False
        self._in_memory = 0
        self._spill: IO[bytes] | None = None
        self._mid_line: set[int] = set()
        self._bar_shown = False
        self.wrote_stdout = False
        # For --keep-order, by input position.
        self._unsettled: dict[int, Held] = {}
        self._waiting: list[tuple[int, Held]] = []
        self._streams: dict[int, list[Stream]] = {}

    @property
    def crowded(self) -> bool:
        """Too much finished output waits behind a slow job."""
        return len(self._waiting) >= _MOST_WAITING

    def open(self, job: Job | None) -> list[Stream]:
        """The stdout and stderr of a job, or of a callback."""
        if self.raw:
            return []
        tag = job.id + b"\t" if job and self.tagged else b""
        held: Held | None = [] if job and self.grouped else None
        if job and self.ordered:
            held = None if job.order == next(iter(self._unsettled)) else self._unsettled[job.order]
        streams = [Stream(self, 1, tag, held)]
        try:
            streams.append(Stream(self, 2, tag, held))
        except OSError:
            self.close(streams)
            raise
        if job and self.ordered:
            self._streams[job.order] = streams
        return streams

    def close(self, streams: list[Stream]) -> None:
        for stream in streams:
            self.pipes.finish(stream.pipe)
        for stream in streams:
            if stream.held and not self.ordered:
                self.emit(stream.held)
            stream.held = None  # what a daemon writes later is passed on live

    def expect(self, order: int) -> None:
        if self.ordered:
            self._unsettled[order] = []

    def settle(self, order: int) -> None:
        """The job at this position will write no more. Pass on all that waited for it."""
        self._streams.pop(order, None)
        if held := self._unsettled.pop(order, None):
            heappush(self._waiting, (order, held))
        first = next(iter(self._unsettled), None)
        while self._waiting and (first is None or self._waiting[0][0] < first):
            self.emit(heappop(self._waiting)[1])
        if first is not None:
            self.emit(self._unsettled[first])
            for stream in self._streams.get(first, ()):
                stream.held = None

    def hold(self, held: Held, fd: int, data: bytes) -> None:
        if not data:
            return
        if self._in_memory < _IN_MEMORY:
            self._in_memory += len(data) + 100
            held.append((fd, data))
            return
        try:
            with attempt("write", "a temporary file for output that must wait"):
                if self._spill is None or self._spill.tell() > _SPILL_FILE:
                    self._spill = temporary_file()
                start = self._spill.tell()
                write_all(self._spill.fileno(), data)
        except Failure as failure:
            self._on_error(failure)
            return
        end = start + len(data)
        if (
            held
            and isinstance(last := held[-1][1], tuple)
            and (held[-1][0], last[0], last[2]) == (fd, self._spill, start)
        ):
            start = last[1]
            held.pop()
        held.append((fd, (self._spill, start, end)))

    def end_mid_line(self, fd: int, held: Held | None) -> None:
        """An empty piece records that the job's last line has no end."""
        if held is None:
            self._mid_line.add(fd)
        else:
            held.append((fd, b""))

    def emit(self, held: Held) -> None:
        for fd, piece in held:
            if isinstance(piece, tuple):
                self._make_way(fd)
                self._copy(*piece, fd)
            elif piece:
                self._in_memory -= len(piece) + 100
                self.write(fd, piece)
            else:
                self._mid_line.add(fd)
        held.clear()

    def write(self, fd: int, data: bytes | memoryview) -> None:
        if data:
            self._make_way(fd)
            self.writer.write(fd, data)

    def warn(self, message: object) -> None:
        self.clear_bar()
        line = b"\n" * (2 in self._mid_line) + error_line(message)
        self._mid_line.discard(2)
        self.writer.submit(lambda: tell(line), len(line))

    def draw_bar(self, render: Callable[[], str]) -> None:
        if self.writer.idle and not any(map(os.isatty, self._mid_line)):
            self._bar_shown = True
            self.writer.submit(lambda: tell(os.fsencode(CLEAR_LINE + render())))

    def clear_bar(self) -> None:
        if self._bar_shown:
            self._bar_shown = False
            self.writer.submit(lambda: tell(CLEAR_LINE.encode()))

    def _make_way(self, fd: int) -> None:
        self.clear_bar()
        self.wrote_stdout |= fd == 1
        if fd in self._mid_line:
            self._mid_line.remove(fd)
            if self.tagged:  # a tag starts a line
                self.writer.write(fd, b"\n")

    def _copy(self, file: IO[bytes], start: int, end: int, fd: int) -> None:
        self.writer.submit(lambda: copy_range(file.fileno(), start, end, fd), end - start)
