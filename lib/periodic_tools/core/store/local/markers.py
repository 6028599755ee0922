"""Markers: files that hold the one line `KEY,periodic_v1`.

The keys that a marker held before are in the hidden file .NAME.keys beside it. Each write adds
a line there with all the keys, separated by tabs, and the marker's new key last. Only the last
line that ends in the marker's present key counts. So the marker stays the one truth: deleting
or editing it makes the work due. That file is never synced, since losing it can only repeat
the work of some other period.

Most calls only read, so the code that writes is imported where it is used.
"""

import os
from codecs import BOM_UTF8

from periodic_tools.core.errors import Failure, attempt, cannot
from periodic_tools.core.store.base import KEPT_KEYS

_SUFFIX = ",periodic_v1"
_LARGEST_MARKER = 1024
_LARGEST_KEYS_FILE = 8192
_LONGEST_NAME = 240
_KEY_LETTERS = "0123456789Twq+-:"


def read_file(path: str, limit: int) -> bytes:
    """Its first `limit` bytes. A missing file is empty."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            return os.read(fd, limit)
        finally:
            os.close(fd)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise cannot("read", path, error) from error


def marker_text(key: str) -> bytes:
    return os.fsencode(f"{key}{_SUFFIX}\n")


def present_key(path: str) -> str | None:
    """None if the marker is missing or damaged."""
    line = os.fsdecode(read_file(path, _LARGEST_MARKER).removeprefix(BOM_UTF8).strip())
    return line.removesuffix(_SUFFIX) if line.endswith(_SUFFIX) else None


def all_keys(path: str, wanted: str | None = None) -> list[str]:
    key = present_key(path)
    if key is None:
        return []
    if key == wanted:
        return [key]
    return _keys_ending_in(key, _read_keys_file(_keys_file(path)))


def keep_present_key(path: str, new_key: str) -> None:
    """Call it just before the marker is replaced."""
    from periodic_tools.core.files import append_record, replace_file

    keys_file = _keys_file(path)
    key = present_key(path)
    if key is None:  # what came before a deleted marker must not come back
        _remove(keys_file)
    elif key != new_key:
        text = _read_keys_file(keys_file)
        old = _keys_ending_in(key, text)
        new = [*(each for each in old if each != new_key), new_key][-KEPT_KEYS:]
        if len(text) < _LARGEST_KEYS_FILE and text[-1:] in (b"", b"\n") and _may_append(keys_file):
            append_record(keys_file, _line(new), sync=False)
        else:
            replace_file(keys_file, _line(old) + _line(new), sync=False)


def forget_key(path: str, key: str) -> None:
    from periodic_tools.core.files import real_path, replace_file

    keys = all_keys(path)
    if key not in keys:
        return
    keys.remove(key)
    if keys:
        replace_file(_keys_file(path), _line(keys))
        replace_file(path, marker_text(keys[-1]))
    else:
        _remove(_keys_file(path))
        _remove(real_path(path))


def check_markable(path: str) -> None:
    """A damaged marker may be replaced, but not a script or data that was named by mistake."""
    from periodic_tools.core.files import make_folder, real_path

    if os.path.exists(path):
        if not os.path.isfile(path):
            raise Failure(f"cannot write {path}: not a regular file")
        if not _was_marker(read_file(path, 2 * _LARGEST_KEYS_FILE)):
            raise Failure(f"{path} is not a marker, and would be overwritten; name a file that does not exist yet")
    folder = os.path.dirname(real_path(path)) or "."
    make_folder(folder)
    if not os.access(folder, os.W_OK):  # or the work would be repeated at every call
        raise Failure(f"cannot write {path}: its folder is not writable")


def _was_marker(data: bytes) -> bool:
    """Whether it is a marker, or what a crash leaves of one: its start, or a block of NULs."""
    text = os.fsdecode(data.removeprefix(BOM_UTF8).rstrip(b"\0"))
    key, comma, rest = text.strip().partition(",")
    if len(data) > _LARGEST_KEYS_FILE or len(text.split()) > 1:
        return False
    if not text.strip() or (comma + rest).startswith(_SUFFIX[:-1]):
        return True
    is_cut_short = not text.endswith("\n") and _SUFFIX.startswith(comma + rest)
    is_dated = "20".startswith(key) or "202" <= key[:3] <= "209"  # unlike most pids and counts
    return is_cut_short and (bool(rest) or (is_dated and not key.strip(_KEY_LETTERS)))


def _keys_file(path: str) -> str:
    if os.path.islink(path):
        from periodic_tools.core.files import real_path

        path = real_path(path)
    folder, name = os.path.split(path)
    if len(os.fsencode(name)) > _LONGEST_NAME:
        from periodic_tools.core.names import digest

        name = digest(name)
    return os.path.join(folder, f".{name}.keys")


def _read_keys_file(path: str) -> bytes:
    return read_file(path, 4 * _LARGEST_KEYS_FILE)


def _may_append(path: str) -> bool:
    """A user who shares the folder can replace the file that another made, but perhaps not add to it."""
    return os.access(path, os.W_OK) or not os.path.exists(path)


def _keys_ending_in(key: str, text: bytes) -> list[str]:
    for line in reversed(os.fsdecode(text).split("\n")[:-1]):
        keys = line.split("\t")
        if keys[-1] == key:
            return keys
    return [key]


def _line(keys: list[str]) -> bytes:
    return os.fsencode("\t".join(keys) + "\n")


def _remove(path: str) -> None:
    if os.path.lexists(path):
        from periodic_tools.core.files import remove_file

        with attempt("remove", path):
            remove_file(path)
