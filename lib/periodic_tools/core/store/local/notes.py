"""Notes as files.

Those who add to a note share its flock, and one who shortens it holds it alone, so nothing is
added to a file that is being replaced. Anyone can lock a public note. Since a note decides
nothing, we wait only a moment and then go on without the lock.
"""

import fcntl
import os
import stat
import time

from periodic_tools.core.errors import attempt, write_all
from periodic_tools.core.files import make_folder, remove_file, replace_file
from periodic_tools.core.places import Place
from periodic_tools.core.store.local.locks import poll_flock

_PATIENCE = 0.2


def note_paths(folder: str) -> list[str]:
    """Relative to the folder, and without temporary files."""
    with attempt("read the folder", folder):
        try:
            entries = list(os.scandir(folder))
        except FileNotFoundError:
            return []
    found = []
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            found += [f"{entry.name}/{name}" for name in note_paths(entry.path)]
        elif not (entry.name.startswith(".") and entry.name.endswith(".pp-new")):
            found.append(entry.name)
    return sorted(found)


def add_note(path: str, text: bytes, public: bool) -> int:
    with attempt("write", path), Place(path, 0o777 if public else 0o700) as place:
        while True:
            fd = place.open(os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o666 if public else 0o600)
            try:
                poll_flock(fd, fcntl.LOCK_SH, time.monotonic() + _PATIENCE)
                status = os.fstat(fd)
                if place.holds(status):  # otherwise it has just been shortened, and is a new file
                    write_all(fd, text)
                    return status.st_size + len(text)
            finally:
                _unlock_and_close(fd)


def replace_note(path: str, text: bytes) -> None:
    if text:
        make_folder(os.path.dirname(path), 0o700)
        replace_file(path, text, sync=False, mode=0o600)
    elif os.path.lexists(path):
        with attempt("remove", path):
            remove_file(path)


def shorten_note(path: str, old: bytes, new: bytes) -> None:
    with attempt("write", path):
        try:
            _shorten(path, old, new)
        except FileNotFoundError:
            return


def _shorten(path: str, old: bytes, new: bytes) -> None:
    with Place(path) as place:
        fd = place.open(os.O_RDWR | os.O_NONBLOCK)
        try:
            poll_flock(fd, fcntl.LOCK_EX, time.monotonic() + _PATIENCE)
            status = os.fstat(fd)
            text = os.read(fd, status.st_size)
            if place.holds(status) and text.startswith(old):
                replace_file(path, new + text[len(old) :], sync=False, mode=stat.S_IMODE(status.st_mode))
        finally:
            _unlock_and_close(fd)


def _unlock_and_close(fd: int) -> None:
    """Another thread may have forked, and then closing alone would not unlock."""
    fcntl.flock(fd, fcntl.LOCK_UN)
    os.close(fd)
