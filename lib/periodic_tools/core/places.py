"""Following a path without being led astray by another user.

Whoever may write a folder can put a link in it, and so aim root's writes at any file. The
kernel guards against that only in folders like /tmp. So we follow a path ourselves, one name
at a time, and hold each folder open: nothing can be swapped between a check and its use.

A symbolic link is followed if it is root's or ours. Another user's is followed only to
something that exists and is that user's own, as /home/deploy/current is. A hard link has no
owner, so a file with several names is not written in a folder that others can write.

A folder that each job writes in is reached with that care once, and then kept open. We use it for
as long as its path leads to it. Since it is open, no other folder can get its inode's number.

Opening any whole path and then asking /proc where that led would be no shortcut. A link into
another mount namespace can make any folder show the expected name.
"""

import errno
import os
import stat

_FOLDER = os.O_PATH | os.O_DIRECTORY
_MOST_LINKS = 40
OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
_AMPLE_DESCRIPTORS = 1024
_kept_folders: dict[str, _KeptFolder | None] = {}


class Place:
    """A name in an open folder. Use it in a `with`, or close it."""

    def __init__(self, path: str, folder_mode: int | None = None) -> None:
        """With `folder_mode`, missing folders are made, and the last one gets that mode."""
        self.folder: int | None = None  # None is the working folder
        self.name = ""
        self.in_proc = False  # the name is a link such as /proc/1/fd/1, which only the kernel can follow
        self.link_owners: list[int] = []  # the other users whose links led to this name
        self._path = path
        self._links = 0
        self._folder_status: os.stat_result | None = None
        try:
            if not path:
                raise _error(errno.ENOENT)
            self._walk(path, folder_mode)
        except OSError as error:
            self.__exit__(None, error, None)
            raise

    def __enter__(self) -> Place:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, OSError):
            error.filename = self._path
        self.close()

    def close(self) -> None:
        if self.folder is not None:
            os.close(self.folder)
            self.folder = None
        self._folder_status = None

    def open(self, flags: int, mode: int = 0o666) -> int:
        """Like os.open, but it follows only the links that we trust."""
        writes = flags & os.O_ACCMODE != os.O_RDONLY
        while True:
            try:
                fd = self._open_name(flags & ~os.O_TRUNC, mode, writes)
            except OSError as error:
                may_be_link = error.errno in (errno.ELOOP, errno.ENOTDIR) and not flags & os.O_NOFOLLOW
                if may_be_link and self._follow():
                    continue
                raise
            try:
                if self.link_owners:
                    self._check_owner(os.fstat(fd))
                if writes and not self.in_proc:
                    self._check_hard_links(fd)
                    if flags & os.O_TRUNC and stat.S_ISREG(os.fstat(fd).st_mode):
                        os.ftruncate(fd, 0)
            except OSError:
                os.close(fd)
                raise
            return fd

    def resolve(self) -> os.stat_result | None:
        """Move on to where the name's links lead. Returns what is there, if anything."""
        while True:
            status = self._status()
            if status is None or not stat.S_ISLNK(status.st_mode):
                self._check_owner(status)
                return status
            self._follow()

    def as_path(self) -> str:
        """For a call that takes no folder descriptor. It is good while we are open."""
        return self.name if self.folder is None else f"/proc/self/fd/{self.folder}/{self.name}"

    def holds(self, opened: os.stat_result) -> bool:
        named = self._status()
        return named is not None and os.path.samestat(named, opened)

    def is_only_name(self, opened: os.stat_result) -> bool:
        """The open file's own count is no proof: a hard link may have been removed since, to hide it."""
        named = self._status()
        return named is not None and os.path.samestat(named, opened) and named.st_nlink == 1

    def folder_status(self) -> os.stat_result:
        return self._folder_status or os.stat(".", dir_fd=self.folder)

    def sync_folder(self) -> None:
        fd = os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self.folder)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)

    def _walk(self, path: str, folder_mode: int | None = None) -> None:
        way, _, last = path.rpartition("/")
        kept = _kept_folders.get(way)
        if kept and (status := kept.status_at(way)):
            self.close()
            self.folder = os.dup(kept.fd)
            self._folder_status = status
        else:
            names = [name for name in way.split("/") if name]
            self._walk_folders(["/", *names] if path.startswith("/") else names, folder_mode)
            if way in _kept_folders:
                _kept_folders[way] = _KeptFolder(os.open(".", _FOLDER, dir_fd=self.folder))
        self.name = last or "."

    def _walk_folders(self, folders: list[str], folder_mode: int | None) -> None:
        for depth, name in enumerate(folders, 1):
            try:  # most names are plain folders, which need no check
                fd = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=self.folder)
            except OSError:
                is_made_on_the_way = folder_mode is not None and depth < len(folders)
                fd = self._reach_folder(name, 0o777 if is_made_on_the_way else folder_mode)
            self.close()
            self.folder = fd

    def _reach_folder(self, name: str, mode: int | None) -> int:
        """For a name that is a link, or is missing."""
        self.name = name
        links = self._links
        try:
            fd = self.open(_FOLDER)
        except FileNotFoundError:
            if mode is None or self._links > links:  # a broken link's disk may not be mounted
                raise
            self._make_folder(mode)
            fd = self.open(_FOLDER)
        self.in_proc = False
        self.link_owners = []
        return fd

    def _make_folder(self, mode: int) -> None:
        try:
            os.mkdir(self.name, mode, dir_fd=self.folder)
        except FileExistsError:
            return
        self.sync_folder()

    def _open_name(self, flags: int, mode: int, writes: bool) -> int:
        if self.link_owners:  # beforehand too, since opening a device may do something
            self._check_owner(self._status())
            flags &= ~os.O_CREAT
        if not self.in_proc:
            return os.open(self.name, flags | os.O_NOFOLLOW | os.O_NOCTTY, mode, dir_fd=self.folder)
        if writes and os.path.samestat(self.folder_status(), os.stat("/proc/self/fd")):
            return os.dup(int(self.name))  # opening it again would fail on a socket, and lose our place in a file
        return os.open(self.name, flags | os.O_NOCTTY, mode, dir_fd=self.folder)

    def _follow(self) -> bool:
        """Take one step. False if the name is not a link."""
        self._links += 1
        if self._links > _MOST_LINKS:
            raise _error(errno.ELOOP)
        if self.in_proc:
            return False
        fd = os.open(self.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=self.folder)
        try:
            link = os.fstat(fd)
            if not stat.S_ISLNK(link.st_mode):
                return False
            self._check_hard_links(fd)
            target = os.readlink("", dir_fd=fd)
        finally:
            os.close(fd)
        owners = self.link_owners if _is_trusted(link.st_uid) else [*self.link_owners, link.st_uid]
        if link.st_dev == os.stat("/proc").st_dev:
            self.in_proc = True
        else:
            self.link_owners = []
            try:
                self._walk(target)
            except FileNotFoundError:
                self.link_owners = owners
                self._check_owner(None)
                raise
        self.link_owners = owners
        return True

    def _status(self) -> os.stat_result | None:
        try:
            return os.stat(self.name, dir_fd=self.folder, follow_symlinks=self.in_proc)
        except FileNotFoundError:
            return None

    def _check_owner(self, target: os.stat_result | None) -> None:
        if target is not None and stat.S_ISLNK(target.st_mode):  # the end of the chain decides
            return
        for owner in self.link_owners:
            if target is None or target.st_uid != owner:
                raise PermissionError(
                    errno.EACCES, f"a link made by user {owner} leads to something that is not theirs"
                )

    def _check_hard_links(self, fd: int) -> None:
        folder = self.folder_status()
        only_owner_writes = not folder.st_mode & OTHERS_WRITE
        if only_owner_writes and _is_trusted(folder.st_uid):
            return
        opened = os.fstat(fd)
        if only_owner_writes and opened.st_uid == folder.st_uid:
            return
        if not self.is_only_name(opened) and os.fstat(fd).st_nlink:
            raise PermissionError(errno.EACCES, "it is a hard link, in a folder that other users can write")


class _KeptFolder:
    """It is closed when the last thread lets go of it."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._status = os.fstat(fd)

    def __del__(self) -> None:
        os.close(self.fd)

    def status_at(self, path: str) -> os.stat_result | None:
        """None unless the path still leads to this folder."""
        try:
            status = os.stat(path)
        except OSError:
            return None
        return status if os.path.samestat(status, self._status) else None


def keep_open(folder: str) -> None:
    """For a folder that each job writes in. Once we have reached it, its disk stays busy until we exit."""
    if folder.startswith("/") and has_ample_descriptors():
        _kept_folders.setdefault(folder, None)


def has_ample_descriptors() -> bool:
    """Whether we may hold some only to save time. Under a lower limit, jobs need them more."""
    return os.sysconf("SC_OPEN_MAX") >= _AMPLE_DESCRIPTORS


def _is_trusted(user: int) -> bool:
    return user == 0 or user == os.geteuid()


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
