"""A batch's journal in a file.

FILE starts with the line `pp_sched journal v1`, with the frequency and period key added under
--every. Each later line is an ID that succeeded. A last line without its newline is torn, and
is cut off. FILE.lock keeps out a second run.

A killed run's jobs may live on, and their IDs must not be run beside them. So each job holds a
lock on one byte of FILE.running, chosen by its ID. A job with several IDs shares one special
byte instead, which stands for all IDs. These are fcntl(2) locks on the open file: like flock,
but thousands fit in one file.
"""

import fcntl
import os
import struct
from codecs import BOM_UTF8
lazy from collections.abc import Iterator

from periodic_tools.core.errors import BUSY, Failure, attempt, write_all
from periodic_tools.core.files import open_file, real_path, replace_file
from periodic_tools.core.names import digest
from periodic_tools.core.store.journal import Carrier, Journal, Taken, other_kind
from periodic_tools.core.store.local.ids import Ascending, IdSet, decode_lines, encode_lines
from periodic_tools.core.store.local.locks import acquire, open_lock
lazy from periodic_tools.core.store.base import Lock
lazy from periodic_tools.core.store.holders import describe
lazy from periodic_tools.core.store.local.holders import file_holders

_HEADER = b"pp_sched journal v1"
_LONGEST_HEADER = 4096
_CHUNK = 1 << 18
_ALL_IDS = 1 << 56  # the byte after those that single IDs take
_FLOCK_STRUCT = "hhqqq"


class FileJournal(Journal):
    def __init__(self, path: str, period: str, read_only: bool) -> None:
        self._path = path
        self._header = (_HEADER + b" " + os.fsencode(period)).rstrip() + b"\n"
        self._done = IdSet()
        self._ours: set[bytes] = set()
        self._has_sets = False  # they are large, so they are filled when they are needed
        self._ascending: Ascending | None = None  # stands in for those two sets while a new journal's IDs are sorted
        self._failure: Failure | None = None
        self._fd = -1
        self._lock: Lock | None = None
        self._running: _Running | None = None
        try:
            if read_only:
                next(self._texts(), None)  # refuse a file that is no journal
            else:
                self._open_for_run()
        except Failure:
            self.close()
            raise

    def done_among(self, ids: list[bytes]) -> set[bytes]:
        self._fill_sets()
        return self._done.among(ids)

    def take(self, ids: list[bytes], most: int) -> Taken:
        """It looks at windows of growing size, so its cost follows what it looks at, not what it is offered."""
        taken = Taken(0)
        if self._ascending and self._ascending.take(first := ids[:most]):
            taken.ours = first
            taken.looked_at = len(first)
            return taken
        self._fill_sets()
        survivors = self._running if self._running and self._running.has_survivors() else None
        size = most
        while taken.looked_at < len(ids) and len(taken.ours) < most:
            window = ids[taken.looked_at : taken.looked_at + size]
            size *= 2
            done = self._done.among(window)
            if len(done) == len(window):
                taken.done += window
            elif done or survivors or len(taken.ours) + len(window) > most or not self._take_all(window):
                self._take_each(window, done, survivors, taken, most)
                continue
            else:
                taken.ours += window
            taken.looked_at += len(window)
        return taken

    def record(self, results: list[tuple[list[bytes], int]], released: list[bytes]) -> None:
        succeeded: list[bytes] = []
        for ids, status in results:
            if status == 0:
                succeeded += ids
        if succeeded:
            self._append(encode_lines(succeeded))
        if not self._ascending:
            self._done.add(succeeded)
            self._ours.difference_update(released)
        elif released != succeeded:
            self._ascending.release_undone(released)

    def sync(self) -> None:
        if self._fd >= 0:
            with attempt("write", self._path):
                os.fdatasync(self._fd)

    def done_ids(self) -> Iterator[list[bytes]]:
        texts = self._texts()
        next(texts, None)
        return map(decode_lines, texts)

    def forget(self, ids: Iterator[list[bytes]]) -> None:
        self._fill_sets()  # the IDs that we have taken must be in `_ours` before the file changes
        self._done = IdSet()
        self._has_sets = False
        unwanted = IdSet()
        for some in ids:
            unwanted.add(some)
        pieces = [self._header]
        for some in self.done_ids():
            dropped = unwanted.among(some)
            pieces.append(encode_lines([id for id in some if id not in dropped]))
        text = b"".join(pieces)
        replace_file(self._path, text, mode=os.fstat(self._fd).st_mode & 0o666)
        replaced = self._fd
        self._fd = self._open_at(len(text))
        os.close(replaced)

    def open_carrier(self) -> Carrier | None:
        return _ByteCarrier(self._running.open()) if self._running else None

    def close(self) -> None:
        try:
            self.sync()
        finally:
            if self._fd >= 0:
                os.close(self._fd)
                self._fd = -1
            if self._running:
                self._running.close()
                self._running = None
            if self._lock:
                self._lock.release()

    def _open_for_run(self) -> None:
        self._lock = _lock_out_others(self._path)
        whole = sum(map(len, self._texts()))
        self._fd = self._open_at(whole)
        self._running = _Running(f"{real_path(self._path)}.running")
        if whole <= len(self._header) and not self._running.has_survivors():
            self._ascending = Ascending()
        else:  # now, and not on the clock of the batch's timeouts
            self._fill_sets()

    def _fill_sets(self) -> None:
        if not self._has_sets:
            for ids in self.done_ids():
                self._done.add(ids)
            self._has_sets = True
        if self._ascending:
            self._ours = self._ascending.unreleased(self._done)
            self._ascending = None

    def _take_all(self, ids: list[bytes]) -> bool:
        """Unless one comes twice, or is ours already."""
        distinct = set(ids)
        if len(distinct) < len(ids) or not self._ours.isdisjoint(distinct):
            return False
        self._ours |= distinct
        return True

    def _take_each(
        self, ids: list[bytes], done: set[bytes], survivors: _Running | None, taken: Taken, most: int
    ) -> None:
        for id in ids:
            taken.looked_at += 1
            if id in done:
                taken.done.append(id)
            elif id in self._ours:
                taken.repeated.append(id)
            elif survivors and survivors.have(id):
                taken.outlived.append(id)
            else:
                self._ours.add(id)
                taken.ours.append(id)
                if len(taken.ours) == most:
                    return

    def _append(self, lines: bytes) -> None:
        if self._failure:  # a record after half a record would read as another ID
            raise self._failure
        try:
            with attempt("write", self._path):
                write_all(self._fd, lines)
        except Failure as failure:
            self._failure = failure
            raise

    def _open_at(self, length: int) -> int:
        """To append after the first `length` bytes. With none, the journal starts afresh."""
        if not length:
            replace_file(self._path, self._header)
        with attempt("open", self._path):
            fd = open_file(self._path, os.O_WRONLY | os.O_APPEND)
            if 0 < length < os.fstat(fd).st_size:
                os.ftruncate(fd, length)
            return fd

    def _texts(self) -> Iterator[bytes]:
        """The header, and then runs of whole lines. There is nothing if the file is empty or another period's."""
        if not os.path.exists(self._path):
            return
        with attempt("read", self._path), open(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            first = file.readline(_LONGEST_HEADER)
            is_blank = not first.removeprefix(BOM_UTF8).strip() and not file.peek(1)
            if is_blank or not self._is_this_period(first):
                return
            yield first
            while text := file.read(_CHUNK) + file.readline():
                yield text[: text.rfind(b"\n") + 1]

    def _is_this_period(self, line: bytes) -> bool:
        words = line.removeprefix(BOM_UTF8).split()
        wanted = self._header.split()
        if words[:3] != wanted[:3] or not line.endswith(b"\n"):
            raise Failure(f"{self._path} is not a pp_sched journal; name a file that does not exist yet")
        if line.endswith(b"\r\n"):
            raise Failure(f"{self._path} has been saved with CRLF line ends; convert it with dos2unix")
        if bool(words[3:]) != bool(wanted[3:]):
            raise other_kind(self._path, os.fsdecode(words[3]) if words[3:] else "")
        return words == wanted


def _lock_out_others(path: str) -> Lock:
    name = f"{real_path(path)}.lock"
    if lock := acquire(name):
        return lock
    raise Failure(f"{path} is in use by {describe(file_holders(name))}", BUSY)


class _Running:
    """FILE.running, as seen by a run that holds FILE.lock. So no new survivor can appear."""

    def __init__(self, path: str) -> None:
        self._path = path
        with attempt("open", path):
            self._probe = self.open()
        self._any_held = True
        self._all_held = True
        self.has_survivors()

    def open(self) -> int:
        return open_lock(self._path, os.O_RDWR)

    def has_survivors(self) -> bool:
        """While one holds all IDs we start no job, so we never take our own hold on them for a survivor's."""
        self._any_held = self._any_held and self._is_held(0, 0)
        self._all_held = self._any_held and self._all_held and self._is_held(_ALL_IDS, 1)
        return self._any_held

    def have(self, id: bytes) -> bool:
        return self._all_held or self._is_held(_byte_of(id), 1)

    def close(self) -> None:
        os.close(self._probe)

    def _is_held(self, start: int, length: int) -> bool:
        with attempt("lock", self._path):
            answer = _lock_range(self._probe, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, start, length)
        return bool(struct.unpack(_FLOCK_STRUCT, answer)[0] != fcntl.F_UNLCK)


class _ByteCarrier(Carrier):
    def __init__(self, fd: int) -> None:
        self.fd = fd

    def hold(self, ids: list[bytes]) -> None:
        _lock_range(self.fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, _byte_of(ids[0]) if len(ids) == 1 else _ALL_IDS, 1)

    def drop(self) -> None:
        _lock_range(self.fd, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, 0, 0)

    def close(self) -> None:
        os.close(self.fd)


def _byte_of(id: bytes) -> int:
    return int(digest(id, 7), 16)


def _lock_range(fd: int, command: int, kind: int, start: int, length: int) -> bytes:
    """A length of 0 reaches to the end."""
    return fcntl.fcntl(fd, command, struct.pack(_FLOCK_STRUCT, kind, os.SEEK_SET, start, length, 0))
