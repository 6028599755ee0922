"""The one way that state reaches the disk: replaced whole, or appended as whole records."""

import fcntl
import os

from periodic_tools.core.errors import Failure, attempt, write_all
from periodic_tools.core.lock import still_at


class Replacement:
    """New contents for a file, written under a temporary name and waiting for `commit`.

    That name is fixed, so the next write reuses what a crash left; its lock orders writers.
    """

    def __init__(self, path: str, data: bytes, sync: bool = True, nickname: str = "") -> None:
        if os.path.islink(path):
            path = os.path.realpath(path)
        if os.path.exists(path) and not os.path.isfile(path):  # root must not replace /dev/null
            raise Failure(f"cannot write {path}: not a regular file")
        folder, name = os.path.split(path)
        self._path, self._folder, self._sync = path, folder or ".", sync
        self._temporary = f"{self._folder}/.{nickname or name[-60:]}.pp-new"
        with attempt("write", path):
            make_folder(self._folder)
            self._fd = _open_locked(self._temporary)
            try:
                write_all(self._fd, data)
                if sync:
                    os.fsync(self._fd)
            except OSError:
                self.discard()
                raise

    def commit(self) -> None:
        with attempt("write", self._path):
            try:
                os.rename(self._temporary, self._path)
            except OSError:
                self.discard()
                raise
            os.close(self._fd)
            if self._sync:
                sync_folder(self._folder)

    def discard(self) -> None:
        try:
            os.unlink(self._temporary)
        except OSError:  # the next write will reuse it
            pass
        os.close(self._fd)


def replace_file(path: str, data: bytes, sync: bool = True) -> None:
    """Readers see the old contents or the new, never a mix. With sync, so does a reboot."""
    Replacement(path, data, sync).commit()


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
