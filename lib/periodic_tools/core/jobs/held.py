"""Output that must wait its turn. A little stays in memory, and the rest in a temporary file."""

import os
lazy import tempfile
lazy from collections.abc import Iterator
lazy from typing import IO

from periodic_tools.core.errors import attempt, write_all

_BLOCK = 1 << 16
_IN_MEMORY = 1 << 20  # for all the jobs that have ended
_SPILL_FILE = 256 << 20  # a file is freed with the last extent in it
_READ_SIZE = 1 << 20


def temporary_file() -> IO[bytes]:
    return tempfile.TemporaryFile(buffering=0)


class _Extent:
    __slots__ = ("end", "file", "start")

    def __init__(self, file: IO[bytes], start: int, end: int) -> None:
        self.file = file
        self.start = start
        self.end = end


class Spill:
    """The temporary file that all waiting output shares, so that it takes one descriptor."""

    def __init__(self) -> None:
        self.in_memory = 0
        self._file: IO[bytes] | None = None

    def write(self, data: bytes | bytearray) -> _Extent:
        with attempt("write", "a temporary file for output that must wait"):
            if self._file is None or self._file.tell() > _SPILL_FILE:
                self._file = temporary_file()
            start = self._file.tell()
            write_all(self._file.fileno(), data)
        return _Extent(self._file, start, start + len(data))


class Held:
    """One run of bytes. `add` and `park` may raise Failure."""

    __slots__ = ("_extents", "_parked", "_spill", "_tail", "ends_line", "size")

    def __init__(self, spill: Spill) -> None:
        self.size = 0
        self.ends_line = False
        self._spill = spill
        self._extents: list[_Extent] = []
        self._tail = bytearray()
        self._parked = 0

    def add(self, data: bytes | memoryview) -> None:
        self.size += len(data)
        self.ends_line = data[-1:] == b"\n"
        self._tail += data
        if len(self._tail) >= _BLOCK:
            self._write_tail()

    def park(self) -> None:
        """Its job has ended, and thousands may wait like it."""
        if self._spill.in_memory > _IN_MEMORY:
            self._write_tail()
        self.unpark()
        self._parked = len(self._tail)
        self._spill.in_memory += self._parked

    def unpark(self) -> None:
        self._spill.in_memory -= self._parked
        self._parked = 0

    def pieces(self) -> Iterator[bytes]:
        """Any thread may read them, once nothing more is added."""
        for extent in self._extents:
            for offset in range(extent.start, extent.end, _READ_SIZE):
                yield os.pread(extent.file.fileno(), min(_READ_SIZE, extent.end - offset), offset)
        if self._tail:
            yield bytes(self._tail)

    def _write_tail(self) -> None:
        if not self._tail:
            return
        tail = self._tail
        self._tail = bytearray()
        extent = self._spill.write(tail)
        last = self._extents[-1] if self._extents else None
        if last and last.file is extent.file and last.end == extent.start:
            last.end = extent.end
        else:
            self._extents.append(extent)
