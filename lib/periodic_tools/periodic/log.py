"""The log of one run. Parts write straight into it, so it is whole even if periodic dies."""

import fcntl
import os
import time

from periodic_tools.core.errors import attempt, copy_range, printable, write_all

_LONGEST_TAIL = 256 << 10
_LARGEST_COPY = 4 << 20
_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW


class Log:
    def __init__(self, folder: str, stamp: str) -> None:
        with attempt("create the folder", folder):
            os.makedirs(folder, 0o700, exist_ok=True)
        self.path, self.fd = _open_unshared(f"{folder}/periodic_{stamp}")
        self.start = self.size()  # an earlier run in the same second comes before this
        self._pending: list[str] = []
        self._side_files = 0
        self._copy = bytearray()  # of its beginning

    def size(self) -> int:
        return os.fstat(self.fd).st_size

    def note(self, line: str) -> None:
        self._pending.append(f"periodic: {printable(line)}\n")

    def flush(self, more: bytes = b"") -> int:
        """Write the noted lines, starting on a line of their own. Returns the new size."""
        data = os.fsencode("".join(self._pending)) + more
        self._pending.clear()
        with attempt("write", self.path):
            size = self.size()
            if data and size and os.pread(self.fd, 1, size - 1) != b"\n":
                data = b"\n" + data
            write_all(self.fd, data)
        return size + len(data)

    def keep_copy(self, size: int) -> None:
        """Before a part starts. Its `>/dev/stderr` would reopen the log, and so truncate it."""
        self._copy += os.pread(self.fd, max(0, min(size, _LARGEST_COPY) - len(self._copy)), len(self._copy))

    def restore(self) -> int | None:
        """If the log was truncated: put back the copy, and return where the part's remaining output starts."""
        if self.size() >= len(self._copy) and self._copy.startswith(os.pread(self.fd, min(64, len(self._copy)), 0)):
            return None
        path, fd = self.open_side_file()
        with attempt("write", self.path):
            copy_range(self.fd, 0, self.size(), fd)
            os.ftruncate(self.fd, 0)
            write_all(self.fd, bytes(self._copy))
        self.note("the part truncated the log, losing its earlier output; write >&2, not >/dev/stderr")
        start = self.flush()
        self.absorb(path, fd)
        return start

    def open_side_file(self) -> tuple[str, int]:
        """For output that must wait its turn. If periodic dies, it stays beside the log."""
        self._side_files += 1
        path = f"{self.path}.{os.getpid()}-{self._side_files}"
        with attempt("open", path):
            return path, os.open(path, _FLAGS, 0o600)

    def absorb(self, path: str, fd: int) -> None:
        with attempt("write", self.path):
            copy_range(fd, 0, os.fstat(fd).st_size, self.fd)
            os.unlink(path)
            os.close(fd)

    def close(self) -> None:
        self.flush()
        fcntl.flock(self.fd, fcntl.LOCK_UN)


def last_lines(fd: int, start: int, end: int, count: int) -> bytes:
    start = max(start, end - _LONGEST_TAIL)
    lines = os.pread(fd, max(0, end - start), start).splitlines()
    return b"".join(line + b"\n" for line in lines[max(0, len(lines) - count) :])


def prune_logs(folder: str, days: int) -> None:
    """Delete only what bears the name that we give a log."""
    oldest = time.time() - days * 86400
    with attempt("delete old logs in", folder):
        for entry in os.scandir(folder):
            stamp, suffix, side = entry.name.removeprefix("periodic_").partition(".log")
            ours = entry.name.startswith("periodic_") and suffix and stamp.replace("_", "").isdigit()
            if ours and (not side or ("-" in side and side[1:].replace("-", "", 1).isdigit())):
                try:
                    if entry.is_file(follow_symlinks=False) and entry.stat().st_mtime < oldest:
                        os.unlink(entry)
                except FileNotFoundError:  # another run deleted it first
                    continue


def _open_unshared(stem: str) -> tuple[str, int]:
    """Runs of other folders may start in the same second. Each gets a log to itself."""
    path, number = f"{stem}.log", 1
    while True:
        with attempt("open", path):
            fd = os.open(path, _FLAGS, 0o600)
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return path, fd
            except BlockingIOError:
                os.close(fd)
        number += 1
        path = f"{stem}_{number}.log"
