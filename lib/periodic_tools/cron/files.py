"""A run's files: the rotating log, and the spool. These run on a writer thread, never on the loop."""

import os
import stat
import time

from periodic_tools.core.durable import replace_file
from periodic_tools.core.errors import attempt, write_all
from periodic_tools.cron.job import Job


def utc_time(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def append_to_log(job: Job, data: bytes) -> None:
    """Opened for each write, so jobs may share a file and logrotate may move it."""
    with attempt("write", job.log_file):
        os.makedirs(os.path.dirname(job.log_file), exist_ok=True)
        while data:
            fd = os.open(job.log_file, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600)
            try:
                info = os.fstat(fd)
                rotates = stat.S_ISREG(info.st_mode) and not job.log_file.startswith(("/dev/std", "/dev/fd", "/proc/"))
                cut = _fitting(data, job.max_log_size - info.st_size, job.max_log_size) if rotates else len(data)
                write_all(fd, data[:cut])
            finally:
                os.close(fd)
            if data := data[cut:]:
                _rotate(os.path.realpath(job.log_file), job.max_log_files)


def _fitting(data: bytes, room: int, limit: int) -> int:
    """How much goes into this file: whole lines, unless one line is more than a file."""
    if len(data) <= room:
        return len(data)
    return data.rfind(b"\n", 0, max(0, room)) + 1 or (limit if room == limit else 0)


def _rotate(path: str, kept: int) -> None:
    if not kept:
        os.unlink(path)
        return
    free = next((number for number in range(1, kept) if not os.path.lexists(f"{path}.{number}")), kept)
    for number in range(free, 1, -1):
        os.rename(f"{path}.{number - 1}", f"{path}.{number}")
    os.rename(path, f"{path}.1")


class SpoolEntry:
    """SPOOL/NAME/ holds last-start, last-success, last-failure and stdout-TIME.running, .succeeded or .failed."""

    _latest = 0

    def __init__(self, spool: str, job: Job) -> None:
        self._job, self._folder = job, os.path.join(spool, job.name)
        micros = SpoolEntry._latest = max(SpoolEntry._latest + 1, time.time_ns() // 1000)
        self._stamp = f"{utc_time(micros // 10**6)[:-1]}.{micros % 10**6:06}Z"
        self._stem = f"{self._folder}/stdout-{self._stamp}"
        self._fd: int | None = None

    def open(self) -> None:
        with attempt("write", f"{self._stem}.running"):
            os.makedirs(self._folder, exist_ok=True)
            self._fd = os.open(f"{self._stem}.running", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._note("last-start")

    def write(self, data: bytes) -> None:
        if self._fd is not None:
            with attempt("write", f"{self._stem}.running"):
                write_all(self._fd, data)

    def close(self, succeeded: bool) -> None:
        with attempt("write", self._folder):
            if self._fd is not None:
                fd, self._fd = self._fd, None
                os.close(fd)
                if ("on-success" if succeeded else "on-failure") in self._job.save_output:
                    os.rename(f"{self._stem}.running", f"{self._stem}.{'succeeded' if succeeded else 'failed'}")
                else:
                    os.unlink(f"{self._stem}.running")
            if self._job.keep_output:
                names = (name for name in os.listdir(self._folder) if name.endswith(("Z.succeeded", "Z.failed")))
                for name in sorted(name for name in names if name.startswith("stdout-"))[: -self._job.keep_output]:
                    os.unlink(f"{self._folder}/{name}")
        self._note("last-success" if succeeded else "last-failure")

    def _note(self, name: str) -> None:
        replace_file(f"{self._folder}/{name}", f"{self._stamp}\n".encode(), sync=False)
