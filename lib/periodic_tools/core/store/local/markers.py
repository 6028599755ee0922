"""Markers: files that hold the one line `KEY,periodic_v1`. This reads them, and marking.py writes them.

The keys that a marker held before are in the hidden file .NAME.keys beside it. Each write adds
a line there with all the keys, separated by tabs, and the marker's new key last. Only the last
line that ends in the marker's present key counts. So the marker stays the one truth: deleting
or editing it makes the work due. That file is never synced, since losing it can only repeat
the work of some other period.
"""

import os
from codecs import BOM_UTF8

from periodic_tools.core.errors import cannot
lazy from periodic_tools.core.files import real_path
lazy from periodic_tools.core.names import digest

SUFFIX = ",periodic_v1"
LARGEST_KEYS_FILE = 8192
_LARGEST_MARKER = 1024
_LONGEST_NAME = 240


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
    return os.fsencode(f"{key}{SUFFIX}\n")


def present_key(path: str) -> str | None:
    """None if the marker is missing or damaged."""
    line = os.fsdecode(read_file(path, _LARGEST_MARKER).removeprefix(BOM_UTF8).strip())
    return line.removesuffix(SUFFIX) if line.endswith(SUFFIX) else None


def all_keys(path: str, wanted: str | None = None) -> list[str]:
    key = present_key(path)
    if key is None:
        return []
    if key == wanted:
        return [key]
    return keys_ending_in(key, read_keys_file(keys_file_of(path)))


def keys_file_of(path: str) -> str:
    if os.path.islink(path):
        path = real_path(path)
    folder, slash, name = path.rpartition("/")
    if len(os.fsencode(name)) > _LONGEST_NAME:
        name = digest(name)
    return f"{folder}{slash}.{name}.keys"


def read_keys_file(path: str) -> bytes:
    return read_file(path, 4 * LARGEST_KEYS_FILE)


def keys_ending_in(key: str, text: bytes) -> list[str]:
    """The last whole line that ends in the key. The search is from the end, since the text may be long."""
    lines = "\n" + os.fsdecode(text)
    last_tab = lines.rfind(f"\t{key}\n")
    if last_tab <= lines.rfind(f"\n{key}\n"):
        return [key]
    start = lines.rfind("\n", 0, last_tab) + 1
    return [*lines[start:last_tab].split("\t"), key]
