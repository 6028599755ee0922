"""The one way that state reaches the disk: replaced whole, or appended as whole records."""

import fcntl
import os

from periodic_tools.core.errors import Failure, attempt, write_all
from periodic_tools.core.lock import still_at


def replace_file(path: str, data: bytes, sync: bool = True) -> None:
    """Readers see the old contents or the new, never a mix. With sync, so does a reboot."""
    if os.path.islink(path):
        path = os.path.realpath(path)
    if os.path.exists(path) and not os.path.isfile(path):  # root must not replace /dev/null
        raise Failure(f"cannot write {path}: not a regular file")
    folder, name = os.path.split(path)
    folder = folder or "."
    # The name is fixed, so the next write reuses what a crash left; its lock orders writers.
    temporary = f"{folder}/.{name[-60:]}.pp-new"
    with attempt("write", path):
        make_folder(folder)
        fd = _open_locked(temporary)
        try:
            write_all(fd, data)
            if sync:
                os.fsync(fd)
            os.rename(temporary, path)
        except OSError:
            os.unlink(temporary)
            raise
        finally:
            os.close(fd)
        if sync:
            sync_folder(folder)


def append_record(path: str, record: bytes, sync: bool = True) -> int:
    """Add to the end of a file, in one write. Returns the file's new size."""
    with attempt("write", path):
        fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            write_all(fd, record)
            if sync:
                os.fsync(fd)
                sync_folder(os.path.dirname(path) or ".")
            return os.lseek(fd, 0, os.SEEK_CUR)
        finally:
            os.close(fd)


def make_folder(path: str, mode: int = 0o777) -> None:
    if os.path.isdir(path):
        return
    parent = os.path.dirname(os.path.abspath(path))
    make_folder(parent)
    with attempt("create the folder", path):
        os.makedirs(path, mode, exist_ok=True)
        sync_folder(parent)


def sync_folder(path: str) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _open_locked(path: str) -> int:
    while True:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)
        fcntl.flock(fd, fcntl.LOCK_EX)
        if still_at(path, fd):
            if os.fstat(fd).st_size:
                os.ftruncate(fd, 0)
            return fd
        os.close(fd)
