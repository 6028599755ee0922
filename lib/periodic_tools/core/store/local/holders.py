"""Who holds a flock. The kernel knows, so nothing is written into the lock file."""

import os

from periodic_tools.core.errors import attempt
from periodic_tools.core.store.holders import Holder
from periodic_tools.core.store.local.locks import is_held
from periodic_tools.core.system import procfs
from periodic_tools.core.system.tree import TICKS, ticks_now


def file_holders(path: str) -> list[Holder] | None:
    with attempt("open", path):
        try:
            fd = os.open(path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
        except FileNotFoundError:
            return None
        try:
            if not is_held(fd):
                return None
            target = os.fstat(fd)
        finally:
            os.close(fd)
    # /proc/locks gives an inode number, which may be another file system's. So look at descriptors, where we may.
    lockers = [procfs.process(pid) for pid in _lockers(target.st_ino)]
    alive = [each for each in lockers if each and (_holds(each.pid, target) or not procfs.descriptors(each.pid))]
    if alive:
        return [as_holder(each, leftover=False) for each in alive]
    inheritors = [each for each in procfs.processes() if _holds(each.pid, target)]
    return [as_holder(min(inheritors, key=lambda each: each.start), leftover=True)] if inheritors else []


def as_holder(process: procfs.Process, leftover: bool) -> Holder:
    age = (ticks_now() - process.start) / TICKS
    return Holder(process.pid, procfs.command_line(process.pid), age, leftover=leftover)


def has_flock(pid: int, fd: str) -> bool:
    """Whether that descriptor holds a lock, and is not just open on a file that is locked."""
    return b"FLOCK" in procfs.read(f"/proc/{pid}/fdinfo/{fd}")


def _lockers(inode: int) -> list[int]:
    rows = [line.split() for line in _lock_table()]
    return sorted({int(row[4]) for row in rows if row[1] == b"FLOCK" and row[5].endswith(b":%d" % inode)})


def _lock_table() -> list[bytes]:
    """/proc/locks. Where /proc is mounted with subset=pid, each descriptor still shows its own line of it."""
    if os.path.exists("/proc/locks"):
        return procfs.read("/proc/locks").splitlines()
    table = []
    for process in procfs.processes():
        for fd in procfs.descriptors(process.pid):
            lines = procfs.read(f"/proc/{process.pid}/fdinfo/{fd}").splitlines()
            table += [line.removeprefix(b"lock:") for line in lines if line.startswith(b"lock:")]
    return table


def _holds(pid: int, target: os.stat_result) -> bool:
    for fd in procfs.descriptors(pid):
        try:
            # fdinfo comes first: stat could hang on a stranger's dead network mount.
            if has_flock(pid, fd) and os.path.samestat(os.stat(f"/proc/{pid}/fd/{fd}"), target):
                return True
        except OSError:
            continue
    return False
