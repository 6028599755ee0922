"""The input. It is read ahead a little, as raw text, so memory does not grow with the batch."""

from __future__ import annotations

import os
import stat
from _collections import deque
from codecs import BOM_UTF8

from periodic_tools.core.batch import Job
from periodic_tools.core.calendar.duration import parse_duration
from periodic_tools.core.errors import Failure, attempt, cannot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.loop import Loop

LONGEST_RECORD = 128_000  # the kernel's limit for one argument is 131,072 bytes
_READ_AHEAD = 1 << 20
_CHUNK = 1 << 15


class Splitter:
    """Cuts a stream into chunks of whole records, and a chunk into records. Pure."""

    def __init__(self, separator: bytes) -> None:
        self._separator = separator
        self._ends = [bytes([each]) for each in (b" \t\r\n\v\f" if separator == b" " else separator)]
        self._rest = b""
        self._at_start = True

    def feed(self, data: bytes) -> bytes:
        """The records that this data completes. Empty data ends the stream."""
        if self._separator != b"\0" and b"\0" in data:
            raise Failure("the input holds a NUL byte; use -0 for such a list, or save UTF-16 text as UTF-8")
        text = self._rest + data
        first_end = min((at for end in self._ends if (at := text.find(end)) >= 0), default=len(text))
        if first_end > LONGEST_RECORD:
            raise Failure(f"an ID may be {LONGEST_RECORD} bytes at most: {os.fsdecode(text[:30])}...")
        if self._separator == b"\n" and self._at_start and not data and b"\r" in text[:-1]:
            raise Failure("the input's lines end in CR alone; convert it with mac2unix")
        cut = max(map(text.rfind, self._ends)) + 1 if data else len(text)
        chunk, self._rest = text[:cut], text[cut:]
        if chunk and self._at_start and self._separator != b"\0":
            chunk, self._at_start = chunk.removeprefix(BOM_UTF8), False
        return chunk

    def split(self, chunk: bytes) -> list[bytes]:
        if self._separator == b" ":
            return chunk.split()
        if self._separator == b"\0":
            return list(filter(None, chunk.split(b"\0")))
        return list(filter(bytes.strip, chunk.replace(b"\r\n", b"\n").removesuffix(b"\r").split(b"\n")))


class Reader:
    def __init__(self, loop: Loop, path: str | None, separator: bytes) -> None:
        self._loop, self._splitter = loop, Splitter(separator)
        self._name = "standard input" if path is None or path == "-" else path
        with attempt("open", self._name):
            self.fd = 0 if path in (None, "-") else os.open(self._name, os.O_RDONLY | os.O_NONBLOCK)
        self._chunks: deque[bytes] = deque()
        self._buffered = 0
        self.count = 0  # records read so far
        self.ended = False
        self.failure: Failure | None = None
        loop.watch(self.fd, self._read)

    @property
    def exhausted(self) -> bool:
        return self.ended and not self._chunks

    def take(self) -> list[bytes]:
        """The next records that have arrived."""
        while self._chunks:
            chunk = self._chunks.popleft()
            self._buffered -= len(chunk)
            if not self.ended:
                self._loop.watch(self.fd, self._read)
            if records := self._splitter.split(chunk):
                return records
        return []

    def may_yield(self, id: bytes) -> bool:
        chunks = (chunk for chunk in self._chunks if id in chunk)
        records = (record for chunk in chunks for record in self._splitter.split(chunk))
        return not self.ended or any(record == id or record.startswith(id + b"\t") for record in records)

    def stop_unless_finite(self) -> None:
        """A file is read to its end, so that all its IDs are accounted for. A pipe may never end."""
        if not stat.S_ISREG(os.fstat(self.fd).st_mode):
            self._stop()

    def _stop(self) -> None:
        self.ended = True
        self._loop.unwatch(self.fd)

    def _read(self) -> None:
        try:
            data = os.read(self.fd, _CHUNK)
            chunk = self._splitter.feed(data)
        except BlockingIOError:
            return
        except (OSError, Failure) as error:
            self.failure = cannot("read", self._name, error) if isinstance(error, OSError) else error
            data = chunk = b""
        if chunk:
            self._chunks.append(chunk)
            self._buffered += len(chunk)
            self.count += len(self._splitter.split(chunk))
        if not data:
            self._stop()
        elif self._buffered > _READ_AHEAD:
            self._loop.unwatch(self.fd)


def job_with_params(record: bytes) -> Job:
    id, *pairs = record.split(b"\t")
    params: dict[bytes, bytes] = {}
    job = Job(id, None, params)
    if not id:
        raise Failure(f"a line has no ID: {os.fsdecode(record[:60])}")
    for pair in filter(bytes.strip, pairs):
        name, equals, value = pair.partition(b"=")
        if not (equals and name.isascii() and name.decode().isidentifier()):
            raise Failure(f"job {os.fsdecode(id)}: '{os.fsdecode(pair[:60])}' is not name=value")
        params[name] = value
    if b"timeout" in params:
        job.timeout = parse_duration(os.fsdecode(params[b"timeout"]), f"job {os.fsdecode(id)}: timeout")
    return job
