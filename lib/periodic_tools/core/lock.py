"""flock(2) locks.

A lock belongs to an open file, so a child that inherits the descriptor keeps it if we are
killed. `release` unlocks explicitly, so a daemon that the child left behind does not.
A lock file is never truncated or unlinked.
"""

import errno
import fcntl
import os
import time

from periodic_tools.core.errors import attempt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_FIRST_FD = 10  # shell scripts use 3 to 9 as they please
_PROBE_PAUSES = (0.001, 0.004)
_SLOT_PAUSE = 0.02  # the kernel cannot wait for one of several flocks


class Lock:
    def __init__(self, fds: list[int]) -> None:
        self.fds = fds  # for a child to inherit

    def release(self) -> None:
        while self.fds:
            fd = self.fds.pop()
            fcntl.flock(fd, fcntl.LOCK_UN)
            os.close(fd)


def acquire(path: str, shared: bool = False, slots: int = 0, wait: float = 0) -> Lock | None:
    """The lock, or None if others hold it for all of `wait` seconds."""
    deadline = time.monotonic() + wait
    # Slot holders share the file itself, so they exclude flock(1) and are excluded by it.
    fd = _lock_file(path, fcntl.LOCK_SH if shared or slots else fcntl.LOCK_EX, deadline, _PROBE_PAUSES)
    if fd is None:
        return None
    lock = Lock([fd])

    def take(slot: int) -> bool:
        slot_fd = _lock_file(f"{os.path.realpath(path)}.slot{slot}", fcntl.LOCK_EX, 0, ())
        lock.fds += [] if slot_fd is None else [slot_fd]
        return slot_fd is not None

    return with_a_slot(lock, take, slots, deadline)


def with_a_slot(lock: Lock, take: "Callable[[int], bool]", slots: int, deadline: float) -> Lock | None:
    """The lock, once `take` has added one of the slots to it. Otherwise it is released."""
    while slots and not any(map(take, range(1, slots + 1))):
        if time.monotonic() >= deadline:
            lock.release()
            return None
        time.sleep(_SLOT_PAUSE)
    return lock


def is_held(path: str) -> bool:
    """Find out by holding the lock for an instant. `acquire` outwaits such a probe."""
    fd = _lock_file(path, fcntl.LOCK_EX, 0, _PROBE_PAUSES)
    if fd is not None:
        os.close(fd)
    return fd is None


def still_at(path: str, fd: int) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(fd))
    except FileNotFoundError:
        return False


def move_up(fd: int) -> int:
    """Renumber a descriptor that a child will inherit."""
    try:
        return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _FIRST_FD)
    finally:
        os.close(fd)


def _lock_file(path: str, mode: int, deadline: float, pauses: tuple[float, ...]) -> int | None:
    access = os.O_RDONLY
    while True:
        with attempt("open", path):
            fd = move_up(_open(path, access))
        with attempt("lock", path):
            try:
                locked = _flock(fd, mode, deadline, pauses)
            except OSError as error:
                os.close(fd)
                if error.errno != errno.EBADF or access == os.O_RDWR:
                    raise
                access = os.O_RDWR  # NFS grants an exclusive lock only to a writer
                continue
            if locked and still_at(path, fd):
                return fd
        os.close(fd)
        if not locked:
            return None


def _open(path: str, access: int) -> int:
    flags = access | os.O_NOCTTY | os.O_NONBLOCK
    try:
        return os.open(path, flags)  # O_CREAT fails on a folder, and on another user's file in /tmp
    except FileNotFoundError:
        return os.open(path, flags | os.O_CREAT, 0o666)


def _flock(fd: int, mode: int, deadline: float, pauses: tuple[float, ...]) -> bool:
    for pause in (*pauses, 0):
        try:
            fcntl.flock(fd, mode | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if (left := deadline - time.monotonic()) > 0:
                return _flock_waiting(fd, mode, left)
            time.sleep(pause)
    return False


def _flock_waiting(fd: int, mode: int, seconds: float) -> bool:
    import _signal

    def give_up(number: int, frame: object) -> None:
        raise TimeoutError

    previous = _signal.signal(_signal.SIGALRM, give_up)
    try:
        try:
            _signal.setitimer(_signal.ITIMER_REAL, max(seconds, 0.001))
            fcntl.flock(fd, mode)
        finally:
            _signal.setitimer(_signal.ITIMER_REAL, 0)
    except TimeoutError:
        return False
    finally:
        _signal.signal(_signal.SIGALRM, previous)
    return True
