"""A job's rotating log file. This runs on the file's own thread, or in a fork, and never on the loop."""

import os
import select
import stat
import time

from periodic_tools.core.errors import Failure, attempt
from periodic_tools.core.files import make_folder, open_file, remove_file, rename_file
lazy from periodic_tools.cron.job import Job

_READER_PATIENCE = 2
_NOT_OURS_TO_ROTATE = ("/dev/std", "/dev/fd", "/proc/")


def utc_time(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def append_to_log(job: Job, data: bytes) -> None:
    """Opened for each write, so jobs may share a file and logrotate may move it."""
    path = job.log_file
    with attempt("write", path):
        make_folder(os.path.dirname(path))
        while data:
            fd = open_file(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600)
            try:
                info = os.fstat(fd)
                rotates = stat.S_ISREG(info.st_mode) and not path.startswith(_NOT_OURS_TO_ROTATE)
                cut = _fitting(data, job.max_log_size - info.st_size, job.max_log_size) if rotates else len(data)
                _write(fd, data[:cut], path)
            finally:
                os.close(fd)
            data = data[cut:]
            if data:
                _rotate(path, job.max_log_files)


def _write(fd: int, data: bytes, path: str) -> None:
    """The file may be a FIFO."""
    rest = memoryview(data)
    room = select.poll()
    room.register(fd, select.POLLOUT)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            if not room.poll(_READER_PATIENCE * 1000):
                raise Failure(f"cannot write {path}: it is not being read") from None


def _fitting(data: bytes, room: int, limit: int) -> int:
    """How much goes into this file: whole lines, unless one line is more than a file."""
    if len(data) <= room:
        return len(data)
    return data.rfind(b"\n", 0, max(0, room)) + 1 or (limit if room == limit else 0)


def _rotate(path: str, kept: int) -> None:
    """A link of ours stays where it is, and its target is rotated."""
    while os.path.islink(path) and os.lstat(path).st_uid in (0, os.geteuid()):
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    if not kept:
        remove_file(path)
        return
    free = next((number for number in range(1, kept) if not os.path.lexists(f"{path}.{number}")), kept)
    for number in range(free, 1, -1):
        rename_file(f"{path}.{number - 1}", f"{path}.{number}")
    rename_file(path, f"{path}.1")
