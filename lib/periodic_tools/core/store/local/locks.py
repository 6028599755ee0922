"""flock(2) locks.

A lock belongs to an open file, so a child that inherits the descriptor keeps it if we are
killed. `release` unlocks explicitly, so a daemon that the child left behind does not.
A lock file is never truncated or unlinked.

Whoever can read a file can lock it. So a private lock, which is any that the user did not
name, is open only to those who may write its folder, and so could replace it anyway.
"""

import errno
import fcntl
import os
import stat
import time

from periodic_tools.core.errors import attempt
from periodic_tools.core.places import OTHERS_WRITE, Place
from periodic_tools.core.store.base import Lock, wait_for_slot
from periodic_tools.core.system.spawn import move_up
lazy from periodic_tools.core.shortcuts import signal

_PROBE_PAUSES = (0.001, 0.004)  # they outlast the instant for which holders.py takes a lock
_POLL_PAUSE = 0.02
_LONGEST_TIMER = 10**8


class FileLock(Lock):
    def __init__(self, fds: list[int]) -> None:
        self.fds: list[int] = fds

    def release(self) -> None:
        while self.fds:
            fd = self.fds.pop()
            fcntl.flock(fd, fcntl.LOCK_UN)
            os.close(fd)


def acquire(path: str, shared: bool = False, slots: int = 0, wait: float = 0, public: bool = False) -> Lock | None:
    deadline = time.monotonic() + wait
    # Slot holders share the file itself, so they exclude flock(1) and are excluded by it.
    mode = fcntl.LOCK_SH if shared or slots else fcntl.LOCK_EX
    fd = _lock_file(path, mode, public, deadline, _PROBE_PAUSES)
    if fd is None:
        return None
    lock = FileLock([fd])

    def take(slot: int) -> bool:
        slot_fd = _lock_file(f"{os.readlink(f'/proc/self/fd/{fd}')}.slot{slot}", fcntl.LOCK_EX, public, 0, ())
        if slot_fd is not None:
            lock.fds.append(slot_fd)
        return slot_fd is not None

    if slots and not wait_for_slot(take, slots, deadline):
        lock.release()
        return None
    return lock


def lock_descriptor(fd: int, shared: bool, wait: float) -> bool:
    """One that our caller opened. The lock stays with the caller's file when we exit."""
    with attempt("lock", f"the descriptor {fd}"):
        return _flock(fd, fcntl.LOCK_SH if shared else fcntl.LOCK_EX, time.monotonic() + wait, _PROBE_PAUSES)


def unlock_descriptor(fd: int) -> None:
    with attempt("unlock", f"the descriptor {fd}"):
        fcntl.flock(fd, fcntl.LOCK_UN)


def is_held(fd: int) -> bool:
    """Find out by holding the lock until the descriptor is closed."""
    return not _flock(fd, fcntl.LOCK_EX, 0, _PROBE_PAUSES)


def open_lock(path: str, access: int, public: bool = False) -> int:
    """A private lock's folders are made too."""
    with Place(path, None if public else 0o777) as place:
        try:  # O_CREAT fails on a folder, and on another user's file in /tmp
            fd = place.open(access | os.O_NONBLOCK)
        except FileNotFoundError:
            fd = place.open(access | os.O_NONBLOCK | os.O_CREAT, 0o666 if public else 0o600)
        fd = move_up(fd)
        if not public:
            status = os.fstat(fd)
            folder = place.folder_status()
            is_empty_file = stat.S_ISREG(status.st_mode) and not status.st_size
            if is_empty_file and not _is_for_one_user(status, folder) and place.is_only_name(status):
                make_private(fd, status, folder, is_empty=True)
        return fd


def _is_for_one_user(file: os.stat_result, folder: os.stat_result) -> bool:
    """The usual case, in which `make_private` has nothing to change."""
    others_write = folder.st_mode & OTHERS_WRITE
    return file.st_mode & 0o777 == 0o600 and file.st_uid == folder.st_uid and not others_write


def make_private(fd: int, status: os.stat_result, folder: os.stat_result, is_empty: bool) -> None:
    """If this file or folder is ours, open it to just those who may write the folder that it is in.

    They may have renamed something else of ours to this name. So only what is empty is opened wider.
    """
    if status.st_uid != os.geteuid():
        return
    writers = stat.S_IRWXU
    if not folder.st_mode & stat.S_ISVTX:
        if folder.st_mode & stat.S_IWOTH:
            writers |= stat.S_IRWXG | stat.S_IRWXO
        elif folder.st_mode & stat.S_IWGRP:
            regrouped = is_empty and _give(fd, status, status.st_uid, folder.st_gid)
            if regrouped or status.st_gid == folder.st_gid:
                writers |= stat.S_IRWXG
    mode = writers if stat.S_ISDIR(status.st_mode) else writers & 0o666
    if not is_empty:
        mode &= status.st_mode
    if status.st_mode & 0o777 != mode:
        try:
            os.fchmod(fd, mode | status.st_mode & stat.S_ISGID)
        except OSError:  # a read-only disk, or one without modes
            return
    if status.st_uid == 0 and is_empty:  # one run under sudo must not shut the folder's owner out
        _give(fd, status, folder.st_uid, -1)


def _give(fd: int, status: os.stat_result, user: int, group: int) -> bool:
    try:
        if user != status.st_uid or group not in (-1, status.st_gid):
            os.fchown(fd, user, group)
    except OSError:
        return False
    return True


def _lock_file(path: str, mode: int, public: bool, deadline: float, pauses: tuple[float, ...]) -> int | None:
    access = os.O_RDONLY
    while True:
        with attempt("open", path):
            fd = open_lock(path, access, public)
        with attempt("lock", path):
            try:
                locked = _flock(fd, mode, deadline, pauses)
                if locked and still_at(path, fd):
                    return fd
            except OSError as error:
                os.close(fd)
                if error.errno != errno.EBADF or access == os.O_RDWR:
                    raise
                access = os.O_RDWR  # NFS grants an exclusive lock only to a writer
                continue
        os.close(fd)
        if not locked:
            return None


def still_at(path: str, fd: int) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(fd))
    except FileNotFoundError:
        return False


def _flock(fd: int, mode: int, deadline: float, pauses: tuple[float, ...]) -> bool:
    for pause in pauses:
        if try_flock(fd, mode):
            return True
        if time.monotonic() < deadline:
            return _wait_for_flock(fd, mode, deadline)
        time.sleep(pause)
    return try_flock(fd, mode)


def try_flock(fd: int, mode: int) -> bool:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _wait_for_flock(fd: int, mode: int, deadline: float) -> bool:
    """The kernel's wait has no time limit, so a signal ends it. Other threads get no signals, and poll."""

    def give_up(number: int, frame: object) -> None:
        raise TimeoutError

    try:
        previous = signal.signal(signal.SIGALRM, give_up)
    except ValueError:
        return poll_flock(fd, mode, deadline)
    try:
        try:
            seconds = deadline - time.monotonic()
            if seconds < _LONGEST_TIMER:
                signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))
            fcntl.flock(fd, mode)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except TimeoutError:
        return False
    finally:
        signal.signal(signal.SIGALRM, previous)
    return True


def poll_flock(fd: int, mode: int, deadline: float) -> bool:
    while not try_flock(fd, mode):
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_PAUSE)
    return True
