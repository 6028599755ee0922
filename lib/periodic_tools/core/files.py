"""The one way that we create or change a file. places.py says which links are followed.

State is replaced whole, or appended as whole records. The functions that stand for one system
call raise OSError, as it would. The others raise Failure.
"""

import fcntl
import os
import stat

from periodic_tools.core.errors import Failure, attempt, write_all
from periodic_tools.core.places import Place

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def open_file(path: str, flags: int, mode: int = 0o666) -> int:
    """For writing, /dev/stdout and its like give a copy of our own descriptor, whatever the other flags say."""
    with Place(path) as place:
        return place.open(flags, mode)


def rename_file(old: str, new: str) -> None:
    with Place(old) as source, Place(new) as target:
        os.rename(source.name, target.name, src_dir_fd=source.folder, dst_dir_fd=target.folder)


def remove_file(path: str) -> None:
    with Place(path) as place:
        os.unlink(place.name, dir_fd=place.folder)


def real_path(path: str) -> str:
    """For naming a file beside this one. If the path ends in a link, this is where that leads."""
    if not os.path.islink(path):
        return path
    with attempt("open", path), Place(path) as place:
        place.resolve()
        if place.folder is None:
            return place.name
        return os.path.join(os.readlink(f"/proc/self/fd/{place.folder}"), place.name)


def make_folder(path: str, mode: int = 0o777) -> None:
    """With its parents, which get the usual mode."""
    with attempt("create the folder", path):
        Place(os.path.join(path or ".", ""), mode).close()


def append_record(path: str, data: bytes, sync: bool = True) -> int:
    """Add to the end of a file, in one write. Returns the file's new size."""
    with attempt("write", path), Place(path) as place:
        fd = place.open(os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK)
        try:
            write_all(fd, data)
            status = os.fstat(fd)
            if sync and stat.S_ISREG(status.st_mode) and not place.in_proc:
                os.fsync(fd)
                place.sync_folder()
            return status.st_size
        finally:
            os.close(fd)


def replace_file(path: str, data: bytes, sync: bool = True, mode: int = 0o666) -> None:
    """Readers see the old contents or the new, never a mix. With sync, so does a reboot."""
    Replacement(path, data, sync, mode).commit()


class Replacement:
    """New contents for a file, written under a temporary name and waiting for `commit`.

    That name is fixed, so the next write clears away what a crash left. A writer locks its
    temporary file to show that it is alive. If the name is in use, or is another user's, we
    take a random one. A stream such as /dev/stdout cannot be replaced, and is written to.
    """

    def __init__(self, path: str, data: bytes, sync: bool = True, mode: int = 0o666) -> None:
        self._path = path
        self._data = data
        self._sync = sync
        self._is_unsynced = sync
        self._temporary = ""
        self._fd: int | None = None
        with attempt("write", path):
            self._place = Place(path, 0o777)
            try:
                self._write(mode)
            except OSError, Failure:
                self.discard()
                raise

    def add(self, data: bytes) -> None:
        if self._fd is None:
            self._data += data
            return
        with attempt("write", self._path):
            write_all(self._fd, data)

    def await_disk(self) -> None:
        """The slow half of `commit`, for a caller that has time now."""
        if self._fd is not None and self._is_unsynced:
            with attempt("write", self._path):
                os.fsync(self._fd)
            self._is_unsynced = False

    def commit(self) -> None:
        place = self._place
        with attempt("write", self._path):
            try:
                if self._fd is None:
                    append_record(self._path, self._data)
                    return
                self.await_disk()
                if place.link_owners and os.geteuid() == 0:  # or their link would be refused from now on
                    os.fchown(self._fd, place.link_owners[0], -1)
                os.rename(self._temporary, place.name, src_dir_fd=place.folder, dst_dir_fd=place.folder)
                self._temporary = ""
                if self._sync:
                    place.sync_folder()
            finally:
                self.discard()

    def discard(self) -> None:
        """After `commit`, or a second time, it does nothing."""
        if self._fd is not None:
            try:
                if self._temporary:
                    os.unlink(self._temporary, dir_fd=self._place.folder)
            except OSError:  # the next write clears it away
                pass
            os.close(self._fd)
            self._fd = None
        self._place.close()

    def _write(self, mode: int) -> None:
        place = self._place
        old = place.resolve()
        if place.in_proc:
            return
        if old is not None and not stat.S_ISREG(old.st_mode):  # root must not replace /dev/null
            raise Failure(f"cannot write {self._path}: not a regular file")
        self._temporary = f".{place.name[-60:]}.pp-new"
        self._fd = _create_locked(place.folder, self._temporary, mode)
        if self._fd is None:
            self._temporary = f".{os.urandom(8).hex()}.pp-new"
            self._fd = os.open(self._temporary, _NEW_FILE, mode, dir_fd=place.folder)
        write_all(self._fd, self._data)
        if self._sync:  # Linux starts to write it out, and we need not wait yet
            os.posix_fadvise(self._fd, 0, 0, os.POSIX_FADV_DONTNEED)


def _create_locked(folder: int | None, name: str, mode: int) -> int | None:
    try:
        fd = os.open(name, _NEW_FILE, mode, dir_fd=folder)
    except FileExistsError:
        return _create_locked(folder, name, mode) if _remove_abandoned(folder, name) else None
    if _lock_in_place(fd, folder, name):
        return fd
    os.close(fd)
    return None


def _remove_abandoned(folder: int | None, name: str) -> bool:
    try:
        fd = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
    except OSError:
        return False
    try:
        abandoned = os.fstat(fd).st_uid == os.geteuid() and _lock_in_place(fd, folder, name)
        if abandoned:
            os.unlink(name, dir_fd=folder)
        return abandoned
    finally:
        os.close(fd)


def _lock_in_place(fd: int, folder: int | None, name: str) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(fd), os.stat(name, dir_fd=folder, follow_symlinks=False))
    except OSError:
        return False
