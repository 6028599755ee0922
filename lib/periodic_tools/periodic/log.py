"""The log of one tick: our own lines, and the parts' output between them."""

import fcntl
import os
import time

from periodic_tools.core import files
from periodic_tools.core.errors import attempt, cannot, printable, write_all

_SIDE_FILE = ".part-"
APPENDING = os.O_RDWR | os.O_APPEND | os.O_CREAT


class TickLog:
    """It has no file until `open`, since a tick that finds the lock held leaves none."""

    def __init__(self, folder: str, stamp: str) -> None:
        self.path = ""
        self.fd = -1
        self.start = 0  # an earlier tick in the same second comes before this
        self._folder = folder
        self._stamp = stamp
        self._unwritten: list[str] = []
        self._mid_line = False

    def open(self) -> None:
        if not self.path:
            files.make_folder(self._folder, 0o700)
            self.path, self.fd = _open_unshared(f"{self._folder}/periodic_{self._stamp}")
            self.start = self.size()
            self._mid_line = self.read(max(0, self.start - 1), self.start) not in (b"", b"\n")

    def size(self) -> int:
        return os.lseek(self.fd, 0, os.SEEK_END)

    def read(self, start: int, end: int) -> bytes:
        return os.pread(self.fd, max(0, end - start), start)

    def say(self, line: str) -> None:
        """It waits for `flush`, so that a thousand skipped parts take one write."""
        self._unwritten.append(f"periodic: {printable(line)}\n")

    def flush(self) -> None:
        if self._unwritten:
            text = os.fsencode("".join(self._unwritten))
            self._unwritten.clear()
            self.append(b"\n" + text if self._mid_line else text)

    def append(self, data: bytes) -> None:
        try:
            write_all(self.fd, data)
        except OSError as error:
            raise cannot("write", self.path, error) from error
        self._mid_line = not data.endswith(b"\n")

    def close(self) -> None:
        if self.path:
            self.flush()
            fcntl.flock(self.fd, fcntl.LOCK_UN)  # a daemon's output may keep the file open


def side_file(log_path: str, id: str) -> str:
    """Where the output of a part that runs beside others waits for its end."""
    return f"{log_path}{_SIDE_FILE}{id}"


def prune_logs(folder: str, days: int) -> None:
    """Delete only what bears the name that we give a log."""
    oldest = time.time() - days * 86400
    with attempt("delete old logs in", folder):
        for entry in os.scandir(folder):
            try:
                if _is_ours(entry.name) and entry.is_file(follow_symlinks=False) and entry.stat().st_mtime < oldest:
                    files.remove_file(entry.path)
            except FileNotFoundError:  # another run deleted it first
                continue


def _is_ours(name: str) -> bool:
    stem = name.partition(_SIDE_FILE)[0]
    stamp = stem.removeprefix("periodic_").removesuffix(".log")
    return stem == f"periodic_{stamp}.log" and stamp.replace("_", "").isdigit()


def _open_unshared(stem: str) -> tuple[str, int]:
    """Runs of other folders may start in the same second. Each gets a log to itself."""
    path = f"{stem}.log"
    number = 1
    while True:
        with attempt("open", path):
            fd = files.open_file(path, APPENDING, 0o600)
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return path, fd
            except BlockingIOError:
                os.close(fd)
        number += 1
        path = f"{stem}_{number}.log"
