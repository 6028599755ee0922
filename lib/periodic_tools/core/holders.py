"""Who holds a lock. The kernel knows, so nothing is written into the lock file."""

import os
import time

from periodic_tools.core import lock, procfs
from periodic_tools.core.calendar.duration import format_duration
from periodic_tools.core.errors import attempt


class Holder:
    def __init__(self, pid: int, command: str, age: float, host: str = "", leftover: bool = False) -> None:
        self.pid, self.command, self.age, self.host = pid, command, age, host
        self.leftover = leftover  # it inherited the lock from a process that has died

    def __str__(self) -> str:
        command = self.command if len(self.command) <= 200 else self.command[:197] + "..."
        place = f" on {self.host}" if self.host else ""
        origin = ", left by a process that died" if self.leftover else ""
        return f"pid {self.pid}{place} ({command}) for {format_duration(self.age)}{origin}"


def describe(holders: list[Holder] | None) -> str:
    return "; ".join(map(str, holders or [])) or "a process that cannot be seen from here"


def file_holders(path: str) -> list[Holder] | None:
    """None if the lock is free. An empty list if it is held from out of sight."""
    with attempt("open", path):
        try:
            os.close(os.open(path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK))
        except FileNotFoundError:
            return None
        target = os.stat(path)
    if not lock.is_held(path):
        return None
    lockers = _lockers(target.st_ino)
    # The inode number may be another file system's; only a stranger's descriptors are out of reach.
    found = [p for pid in lockers if (p := procfs.process(pid)) and _holds(pid, target, unseen=True)]
    leftover = not found
    if leftover:
        found = sorted((p for p in procfs.processes() if _holds(p.pid, target, unseen=False)), key=lambda p: p.start)
    now = time.clock_gettime(time.CLOCK_BOOTTIME)
    return [
        Holder(p.pid, procfs.command_line(p.pid), now - p.start / procfs.TICKS, leftover=leftover)
        for p in (found[:1] if leftover else found)
    ]


def _lockers(inode: int) -> list[int]:
    rows = [line.split() for line in procfs.read("/proc/locks").splitlines()]
    return sorted({int(row[4]) for row in rows if row[1] == b"FLOCK" and row[5].endswith(b":%d" % inode)})


def _holds(pid: int, target: os.stat_result, unseen: bool) -> bool:
    descriptors = procfs.descriptors(pid)
    if not descriptors:
        return unseen
    for fd in descriptors:
        try:
            # fdinfo comes first: stat could hang on a stranger's dead network mount.
            locked = b"FLOCK" in procfs.read(f"/proc/{pid}/fdinfo/{fd}")
            if locked and os.path.samestat(os.stat(f"/proc/{pid}/fd/{fd}"), target):
                return True
        except OSError:
            continue
    return False
