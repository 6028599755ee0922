"""Where things are: the config, the folders of parts, and our own files."""

from __future__ import annotations

import os
import sys

from periodic_tools.core.calendar.period import frequency_named, parse_frequency
from periodic_tools.core.errors import Failure
from periodic_tools.core.names import xdg_folder
from periodic_tools.core.store.part_names import ROOT_LOCKFILE


class Folder:
    """One entry of PERIODIC_DIRS, or one operand: DIR or DIR:FREQ."""

    def __init__(self, entry: str, base: str, is_operand: bool) -> None:
        written, suffix = _split(entry, base)
        if not written:
            raise Failure(f"'{entry}' names no folder")
        self.entry = entry
        self.written = written
        self.path = absolute(written, base)
        try:
            self.frequency = parse_frequency(suffix or "day")
        except Failure as failure:
            raise Failure(f"{entry}: {failure}") from None
        self.frequency_name = self.frequency.name
        if is_operand and not suffix:
            self._refuse_misleading_name()

    def is_called(self, name: str) -> bool:
        return name == self.entry or os.path.normpath(name) in (os.path.normpath(self.written), self.path)

    def _refuse_misleading_name(self) -> None:
        words = "".join(c if c.isalpha() else " " for c in os.path.basename(self.path)).split()
        named = next(filter(None, map(frequency_named, words)), "day")
        if named != "day":
            entry = self.entry
            raise Failure(f"{entry} would run daily; write {entry}:{named}, or {entry}:day if you mean that")


def _split(entry: str, base: str) -> tuple[str, str]:
    """A folder's name may hold a colon, and a schedule may hold a slash."""
    written, colon, suffix = entry.rpartition(":")
    if colon and frequency_named(suffix):
        return written, suffix
    is_all_path = not colon or ("/" in suffix and " " not in suffix) or os.path.isdir(absolute(entry, base))
    return (entry, "") if is_all_path else (written, suffix)


def absolute(path: str, base: str) -> str:
    """Symlinks stay as they are named, since marker names come from these paths."""
    joined = path if os.path.isabs(path) else os.path.join(base or os.getcwd(), path)
    return os.path.realpath(joined) if ".." in joined.split("/") else "/" + os.path.normpath(joined).lstrip("/")


def base_folder(config: str | None, entries: list[str]) -> str:
    """Where relative paths start: beside the real config, unless a link to it has the folders of parts beside it."""
    if config is None:
        return ""
    beside = os.path.dirname(config)
    if not (os.path.islink(config) and os.path.isfile(config)):
        return beside
    relative = [_split(entry, beside)[0] for entry in entries if not os.path.isabs(entry)]
    if any(os.path.isdir(absolute(folder, beside)) for folder in relative):
        return beside
    return os.path.dirname(os.path.realpath(config))


def find_config() -> str | None:
    """None if there is none, but the environment lists the folders."""
    own = xdg_folder("XDG_CONFIG_HOME", "~/.config")
    folders = (os.path.dirname(sys.argv[0]) or ".", own, f"{own}/periodic", "/etc")
    candidates = [f"{folder}/periodic.conf" for folder in folders]
    found = next(filter(os.path.lexists, candidates), None)
    if found is None and not os.environ.get("PERIODIC_DIRS"):
        raise Failure(f"no config in {', '.join(candidates)}; name one, or a folder of scripts")
    return found


def default_paths() -> dict[str, str]:
    if os.geteuid() == 0:
        return {
            "PERIODIC_LOGDIR": "/var/log/periodic",
            "PERIODIC_TIMEDIR": "/var/lib/periodic/times",
            "PERIODIC_LOCKFILE": ROOT_LOCKFILE,
        }
    state = xdg_folder("XDG_STATE_HOME", "~/.local/state") + "/periodic"
    return {
        "PERIODIC_LOGDIR": f"{state}/log",
        "PERIODIC_TIMEDIR": f"{state}/times",
        "PERIODIC_LOCKFILE": f"{state}/periodic.lock",
    }
