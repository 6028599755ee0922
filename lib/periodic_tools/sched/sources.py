"""Where records come from: a file or pipe, or the words after :::."""

import os
import stat

from periodic_tools.core.errors import Failure, attempt, cannot
from periodic_tools.core.shortcuts import deque
from periodic_tools.sched.records import Cutter
lazy from periodic_tools.core.system.loop import Loop

_READ_AHEAD = 1 << 20
_CHUNK = 1 << 15


class Source:
    """Records that are all there from the start."""

    def __init__(self, records: list[bytes]) -> None:
        self._records = records
        self.name = "the words after :::"
        self.fd: int | None = None
        self.waiting = len(records)  # about this many have arrived and have not been taken
        self.ended = True  # no more will arrive
        self.cut_short = False  # we stopped reading before the end
        self.failure: Failure | None = None

    @property
    def exhausted(self) -> bool:
        return self.ended and not self.waiting

    def take(self, with_blanks: bool = False) -> list[bytes]:
        """The next records. None only if no more have arrived."""
        records = self._records
        self._records = []
        self.waiting = 0
        return records

    def may_hold(self, text: bytes) -> bool:
        return not self.ended or any(text in record for record in self._records)

    def stop_unless_finite(self) -> None:
        """A file is read to its end, so that all its IDs are accounted for. A pipe may never end."""

    def stop(self) -> None:
        """Read no more."""


class Reader(Source):
    """It reads a little ahead and keeps that as raw text, so memory does not grow with the input."""

    fd: int

    def __init__(self, loop: Loop, path: str, separator: bytes) -> None:
        super().__init__([])
        self._loop = loop
        self._cutter = Cutter(separator)
        self._chunks: deque[tuple[bytes, int]] = deque()  # each with its estimate
        self._buffered = 0
        self.name = "standard input" if path == "-" else path
        with attempt("open", self.name):
            self.fd = 0 if path == "-" else os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            self._is_file = stat.S_ISREG(os.fstat(self.fd).st_mode)
        self.ended = False
        loop.watch(self.fd, self._read)

    def take(self, with_blanks: bool = False) -> list[bytes]:
        while self._chunks:
            chunk, estimate = self._chunks.popleft()
            self.waiting -= estimate
            self._buffered -= len(chunk)
            if not self.ended:
                self._loop.watch(self.fd, self._read)
            records = self._cutter.pieces(chunk) if with_blanks else self._cutter.records(chunk)
            if records:
                return records
        return []

    def may_hold(self, text: bytes) -> bool:
        return not self.ended or any(text in chunk for chunk, _ in self._chunks)

    def stop_unless_finite(self) -> None:
        if not self._is_file:
            self.stop()

    def stop(self) -> None:
        if not self.ended:
            self.cut_short = True
            self._end()

    def _end(self) -> None:
        self.ended = True
        self._loop.unwatch(self.fd)

    def _read(self) -> None:
        self._read_chunk()
        while self._is_file and not self.ended and self._buffered <= _READ_AHEAD:
            self._read_chunk()
        if self._buffered > _READ_AHEAD:
            self._loop.unwatch(self.fd)

    def _read_chunk(self) -> None:
        try:
            data = os.read(self.fd, _CHUNK)
        except BlockingIOError:
            return
        except OSError as error:
            self.failure = cannot("read", self.name, error)
            self._end()
            return
        chunk = self._cutter.feed(data)
        if chunk:
            estimate = self._cutter.estimate(chunk)
            self._chunks.append((chunk, estimate))
            self._buffered += len(chunk)
            self.waiting += estimate
        self.failure = self._cutter.failure
        if self.failure or not data:
            self._end()
