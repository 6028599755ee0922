"""--resume: which IDs have succeeded, and which are running now.

FILE starts with the line `pp_sched journal v1`, with the frequency and period key added
under --every. Each later line is an ID that succeeded, with backslash and newline escaped.
A last line without its newline is torn, and is cut off. FILE.lock keeps out a second run.
"""

from __future__ import annotations

import fcntl
import os
import struct
from codecs import BOM_UTF8

from periodic_tools.core.batch import OK
from periodic_tools.core.durable import make_folder, replace_file
from periodic_tools.core.errors import BUSY, Failure, attempt, write_all
from periodic_tools.core.lock import acquire, move_up
from periodic_tools.core.names import digest
from periodic_tools.core.writer import Writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.batch import Job
    from periodic_tools.core.loop import Loop

FREE, TAKEN, OUTLIVED, SETTLED = "free", "taken", "outlived", "settled"
_SYNC_DELAY = 0.02
_HEADER = b"pp_sched journal v1"


class Claims:
    """Each running job holds one byte of FILE.running, chosen by its ID, so the claim outlives us.

    These are fcntl(2) locks on the open file: like flock, but thousands fit in one file.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        with attempt("open", path):
            self._probe = self.open()

    def open(self) -> int:
        return move_up(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666))

    def is_held(self, id: bytes) -> bool:
        return bool(struct.unpack_from("h", _range_lock(self._probe, fcntl.F_OFD_GETLK, id))[0] != fcntl.F_UNLCK)

    def hold(self, fd: int, id: bytes) -> None:
        _range_lock(fd, fcntl.F_OFD_SETLK, id)

    def drop(self, fd: int) -> None:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, struct.pack("hhqqq", fcntl.F_UNLCK, 0, 0, 0, 0))


def _range_lock(fd: int, command: int, id: bytes) -> bytes:
    return fcntl.fcntl(fd, command, struct.pack("hhqqq", fcntl.F_WRLCK, 0, int(digest(id, 7), 16), 1, 0))


class Journal:
    """The interface, and the journal of a batch that keeps none."""

    claims: Claims | None = None

    @property
    def lost(self) -> bool:
        """Whether other hosts will soon take over our running jobs."""
        return False

    def done_among(self, ids: list[bytes]) -> set[bytes]:
        return set()

    def claim(self, job: Job, then: Callable[[str], object]) -> None:
        """Answers now or later.

        FREE: start it. TAKEN or OUTLIVED (by a killed run's job): ask again. SETTLED: its outcome is set.
        """
        then(self._verdict(job))

    def conclude(self, job: Job) -> None:
        """The job's last attempt has succeeded, failed or expired."""

    def release(self, job: Job) -> None:
        """The job is settled. If we had claimed it, others now may."""

    def close(self) -> None:
        pass

    def _verdict(self, job: Job) -> str:
        return FREE


class JournalCopy(Journal):
    """For a dry run: it takes no lock and writes nothing."""

    def __init__(self, path: str, period: str) -> None:
        self._done, self._whole = read_journal(path, period)

    def done_among(self, ids: list[bytes]) -> set[bytes]:
        return self._done.intersection(ids)


class FileJournal(JournalCopy):
    def __init__(self, path: str, period: str, loop: Loop, on_error: Callable[[Exception], object]) -> None:
        self._path = os.path.realpath(path)
        make_folder(os.path.dirname(self._path))
        if (lock := acquire(f"{self._path}.lock")) is None:
            from periodic_tools.core.holders import describe, file_holders

            raise Failure(f"{path} is in use by {describe(file_holders(f'{self._path}.lock'))}", BUSY)
        self._lock = lock
        super().__init__(path, period)
        if not self._whole:
            replace_file(path, _header(period) + b"\n")
        with attempt("open", path):
            self._fd = os.open(path, os.O_WRONLY | os.O_APPEND)
            if self._whole:
                os.ftruncate(self._fd, self._whole)
        self.claims = Claims(f"{self._path}.running")
        self._active: dict[bytes, Job] = {}
        self._loop, self._syncer = loop, Writer(loop, on_error)
        self._unsynced = False
        self._failure: Failure | None = None

    def _verdict(self, job: Job) -> str:
        if job.id in self._done:  # it came twice
            job.outcome, job.status = OK, 0
            return SETTLED
        if self._active.setdefault(job.id, job) is not job:
            return TAKEN
        return OUTLIVED if self.claims and self.claims.is_held(job.id) else FREE

    def release(self, job: Job) -> None:
        if self._active.get(job.id) is job:
            del self._active[job.id]

    def conclude(self, job: Job) -> None:
        if job.outcome != OK:
            return
        if self._failure:  # a record after half a record would read as another ID
            raise self._failure
        try:
            with attempt("write", self._path):
                write_all(self._fd, encode_record(job.id))
        except Failure as failure:
            self._failure = failure
            raise
        self._done.add(job.id)
        if not self._unsynced:  # a record is safe from kill -9 now, and from a power cut a moment later
            self._unsynced = True
            self._loop.after(_SYNC_DELAY, lambda: self._syncer.submit(self._sync))

    def close(self) -> None:
        self._sync()
        self._lock.release()

    def _sync(self) -> None:
        self._unsynced = False
        with attempt("write", self._path):
            os.fdatasync(self._fd)


def encode_record(id: bytes) -> bytes:
    return id.replace(b"\\", b"\\\\").replace(b"\n", b"\\n") + b"\n"


def decode_records(text: bytes) -> set[bytes]:
    lines = text.split(b"\n")[:-1]
    if b"\\" not in text:
        return set(lines)
    return {b"\\".join(piece.replace(b"\\n", b"\n") for piece in line.split(b"\\\\")) for line in lines}


def read_journal(path: str, period: str) -> tuple[set[bytes], int]:
    """The IDs that count, and the length of the file's whole lines: 0 if it must be started afresh."""
    if not os.path.exists(path):
        return set(), 0
    with attempt("read", path), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        first = file.readline(200)
        header, wanted = first.removeprefix(BOM_UTF8).split(), _header(period).split()
        if not header and not file.read(1):
            return set(), 0
        if header[:3] != wanted[:3] or not first.endswith(b"\n"):
            raise Failure(f"{path} is not a pp_sched journal; name a file that does not exist yet")
        if first.endswith(b"\r\n"):
            raise Failure(f"{path} has been saved with CRLF line ends; convert it with dos2unix")
        if header[:4] != wanted[:4]:
            kept = f"with --every {os.fsdecode(header[3])}" if header[3:] else "without --every"
            raise Failure(f"{path} was written {kept}; do the same, or use another file")
        if header != wanted:  # an earlier period's
            return set(), 0
        text = file.read()
    return decode_records(text), len(first) + text.rfind(b"\n") + 1


def _header(period: str) -> bytes:
    return (_HEADER + b" " + period.encode()).rstrip()
