"""The little that we read from /proc. A process that is gone, or not ours, reads as empty."""

import os
import time

from periodic_tools.core.errors import without_password

TICKS = os.sysconf("SC_CLK_TCK")


class Process:
    __slots__ = ("group", "parent", "pid", "session", "start")

    def __init__(self, pid: int, fields: list[bytes]) -> None:
        self.pid = pid
        self.parent, self.group, self.session = map(int, fields[1:4])
        self.start = int(fields[19])  # with the pid, it names one process for good


def ticks_now() -> int:
    """The present on the scale of Process.start."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) * TICKS // 10**9


def own_folder() -> str:
    """Our /proc folder, as other processes can name it."""
    return f"/proc/{os.readlink('/proc/self')}"


def read(path: str) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return b"".join(iter(lambda: os.read(fd, 1 << 15), b""))
        finally:
            os.close(fd)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def process(pid: int) -> Process | None:
    fields = read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):  # a zombie's other threads may run on
        return None
    return Process(pid, fields)


def processes() -> list[Process]:
    return [found for name in os.listdir("/proc") if name.isdigit() and (found := process(int(name)))]


def command_line(pid: int) -> str:
    """For messages, so without the interpreter's name and without a database URL's password."""
    words = os.fsdecode(read(f"/proc/{pid}/cmdline").rstrip(b"\0")).split("\0")
    if words[1:] and os.path.basename(words[0]).startswith("python") and os.path.isabs(words[1]):
        words[:2] = [os.path.basename(words[1])]
    return " ".join(map(without_password, words))


def descriptors(pid: int) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/fd")
    except OSError:
        return []


def open_files(pid: int) -> list[str]:
    names = []
    for fd in descriptors(pid):
        try:
            names.append(os.readlink(f"/proc/{pid}/fd/{fd}"))
        except OSError:
            continue
    return names
