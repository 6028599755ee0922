"""Locks for pp_cron's runs when no lock file can be made, as on a full disk.

A spare lock is a flock on a file in memory. It has no path, but /proc shows its name among the
descriptors of the job that inherits it. A daemon knows its own runs, so it needs to look there
only once, as it starts, for those of a daemon before it.
"""

import fcntl
import os

from periodic_tools.core.errors import attempt
from periodic_tools.core.store.holders import Holder
from periodic_tools.core.store.local.holders import as_holder, has_flock
from periodic_tools.core.store.local.locks import FileLock, try_flock
from periodic_tools.core.system import procfs
from periodic_tools.core.system.builds import memory_file
from periodic_tools.core.system.spawn import move_up

_PREFIX = "pp-lock "
_LINK = f"/memfd:{_PREFIX}"


def take_spare_lock(name: str) -> FileLock:
    with attempt("lock", name):
        fd = move_up(memory_file(_PREFIX + name))
        fcntl.flock(fd, fcntl.LOCK_EX)
    return FileLock([fd])


class EarlierSpareLocks:
    def __init__(self) -> None:
        self._found: dict[str, tuple[int, procfs.Process]] = {}  # by name: our descriptor, and its oldest holder

    def look(self) -> None:
        for process in sorted(procfs.processes(), key=lambda each: each.start):
            for fd in procfs.descriptors(process.pid):
                link = procfs.open_file_name(process.pid, fd)
                if link.startswith(_LINK) and has_flock(process.pid, fd):
                    self._add(link.removeprefix(_LINK).removesuffix(" (deleted)"), process, fd)

    def holder(self, names: list[str]) -> Holder | None:
        """Who still has one of these, of those that `look` found."""
        return next(filter(None, map(self._holder, names)), None)

    def _holder(self, name: str) -> Holder | None:
        if name not in self._found:
            return None
        fd, process = self._found[name]
        if not try_flock(fd, fcntl.LOCK_SH):
            return as_holder(process, leftover=True)
        os.close(fd)
        del self._found[name]
        return None

    def _add(self, name: str, process: procfs.Process, number: str) -> None:
        if self._holder(name):
            return
        try:
            handle = os.open(f"/proc/{process.pid}/fd/{number}", os.O_PATH)  # its owner may have swapped it by now
        except OSError:
            return
        try:
            is_ours = os.fstat(handle).st_uid == os.geteuid()  # anyone can give a file in memory such a name
            if is_ours and os.readlink(f"/proc/self/fd/{handle}").startswith(_LINK):
                self._found[name] = (os.open(f"/proc/self/fd/{handle}", os.O_RDONLY), process)
        finally:
            os.close(handle)
