"""Changing markers, whose format markers.py describes."""

import os
from codecs import BOM_UTF8

from periodic_tools.core.errors import Failure, attempt
from periodic_tools.core.files import Replacement, append_record, make_folder, real_path, remove_file, replace_file
from periodic_tools.core.places import has_ample_descriptors
from periodic_tools.core.store.base import KEPT_KEYS, PendingMark, Store
from periodic_tools.core.store.local.markers import (
    LARGEST_KEYS_FILE,
    SUFFIX,
    all_keys,
    keys_ending_in,
    keys_file_of,
    marker_text,
    present_key,
    read_file,
    read_keys_file,
)
lazy from periodic_tools.core.system.threads import start_thread

_KEY_LETTERS = "0123456789Twq+-:"
_MOST_HELD = 16


def write_marker(path: str, key: str) -> None:
    replacement = Replacement(path, marker_text(key))
    try:
        _keep_present_key(path, keys_file_of(path), key)
        replacement.commit()
    finally:
        replacement.discard()


class ReplacedMarkers:
    """To free a file may wait for the disk, as on a `discard` mount, which is a tenth of a short part's time.

    An open file is freed only when it is closed. So we hold markers open, and a thread closes several at a time.
    """

    def __init__(self) -> None:
        self._held: list[int] = []

    def hold(self, path: str) -> None:
        if len(self._held) == _MOST_HELD:
            self._free_on_thread()
        if has_ample_descriptors():
            self._held.append(os.open(path, os.O_PATH))

    def free(self) -> None:
        _close_all(self._held)

    def _free_on_thread(self) -> None:
        held = self._held
        self._held = []
        try:
            start_thread(lambda: _close_all(held))
        except Failure:
            _close_all(held)


class WrittenMark(PendingMark):
    """All is on the disk but the marker's new name. Until that comes, the new line of keys counts for nothing."""

    def __init__(self, store: Store, name: str, key: str, path: str, replaced: ReplacedMarkers) -> None:
        super().__init__(store, name, key)
        self._path = path
        self._replaced = replaced
        self._keys_file = keys_file_of(path)
        self._replacement = Replacement(path, marker_text(key))
        try:
            self._earlier_key = _keep_present_key(path, self._keys_file, key)
            self._keys_version = _version(self._keys_file)
            self._replacement.await_disk()
        except Failure:
            self.discard()
            raise

    def commit(self) -> None:
        """The work may have changed the marker meanwhile, or cleaned or moved its folder. Then we start again."""
        try:
            if present_key(self._path) == self._earlier_key and _version(self._keys_file) == self._keys_version:
                if self._earlier_key:
                    self._replaced.hold(self._path)
                self._replacement.commit()
                if present_key(self._path) == self._key:
                    return
        except Failure, OSError:
            pass
        self.discard()
        super().commit()

    def discard(self) -> None:
        self._replacement.discard()


def forget_key(path: str, key: str) -> None:
    keys = all_keys(path)
    if key not in keys:
        return
    keys.remove(key)
    if keys:
        replace_file(keys_file_of(path), _line(keys))
        replace_file(path, marker_text(keys[-1]))
    else:
        _remove(keys_file_of(path))
        _remove(real_path(path))


def check_markable(path: str) -> None:
    """A damaged marker may be replaced, but not a script or data that was named by mistake."""
    if os.path.exists(path):
        if not os.path.isfile(path):
            raise Failure(f"cannot write {path}: not a regular file")
        if not _was_marker(read_file(path, 2 * LARGEST_KEYS_FILE)):
            raise Failure(f"{path} is not a marker, and would be overwritten; name a file that does not exist yet")
    folder = os.path.dirname(real_path(path)) or "."
    make_folder(folder)
    if not os.access(folder, os.W_OK):  # or the work would be repeated at every call
        raise Failure(f"cannot write {path}: its folder is not writable")


def _keep_present_key(path: str, keys_file: str, new_key: str) -> str | None:
    """Before the marker is replaced. Returns that key."""
    key = present_key(path)
    if key is None:  # what came before a deleted marker must not come back
        _remove(keys_file)
    elif key != new_key:
        text = read_keys_file(keys_file)
        old = keys_ending_in(key, text)
        new = [*(each for each in old if each != new_key), new_key][-KEPT_KEYS:]
        if len(text) < LARGEST_KEYS_FILE and text[-1:] in (b"", b"\n") and _may_append(keys_file):
            append_record(keys_file, _line(new), sync=False)
        else:
            replace_file(keys_file, _line(old) + _line(new), sync=False)
    return key


def _was_marker(data: bytes) -> bool:
    """Whether it is a marker, or what a crash leaves of one: its start, or a block of NULs."""
    text = os.fsdecode(data.removeprefix(BOM_UTF8).rstrip(b"\0"))
    key, comma, rest = text.strip().partition(",")
    if len(data) > LARGEST_KEYS_FILE or len(text.split()) > 1:
        return False
    if not text.strip() or (comma + rest).startswith(SUFFIX[:-1]):
        return True
    is_cut_short = not text.endswith("\n") and SUFFIX.startswith(comma + rest)
    is_dated = "20".startswith(key) or "202" <= key[:3] <= "209"  # unlike most pids and counts
    return is_cut_short and (bool(rest) or (is_dated and not key.strip(_KEY_LETTERS)))


def _version(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _may_append(path: str) -> bool:
    """A user who shares the folder can replace the file that another made, but perhaps not add to it."""
    return os.access(path, os.W_OK) or not os.path.exists(path)


def _close_all(fds: list[int]) -> None:
    while fds:
        os.close(fds.pop())


def _line(keys: list[str]) -> bytes:
    return os.fsencode("\t".join(keys) + "\n")


def _remove(path: str) -> None:
    if os.path.lexists(path):
        with attempt("remove", path):
            remove_file(path)
