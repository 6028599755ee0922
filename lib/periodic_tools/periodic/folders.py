"""The folders of parts, each with its frequency."""

import os

from periodic_tools.core.calendar.period import frequency_named, parse_frequency
from periodic_tools.core.errors import Failure
from periodic_tools.periodic.locations import absolute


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
            hint = "; for a schedule, put quotes around the whole entry" if suffix.isdecimal() else ""
            raise Failure(f"{entry}: {failure}{hint}") from None
        self.frequency_name = self.frequency.name
        self.doubt = "" if suffix else self._doubt_about_name()
        if is_operand and self.doubt:
            raise Failure(self.doubt)

    def is_called(self, name: str) -> bool:
        return name == self.entry or os.path.normpath(name) in (os.path.normpath(self.written), self.path)

    def _doubt_about_name(self) -> str:
        words = "".join(c if c.isalpha() else " " for c in os.path.basename(self.path)).split()
        named = next(filter(None, map(frequency_named, words)), "day")
        if named == "day":
            return ""
        return f"{self.entry} would run daily; write {self.entry}:{named}, or {self.entry}:day if you mean that"


def _split(entry: str, base: str) -> tuple[str, str]:
    """A folder's name may hold a colon, and a schedule may hold a slash."""
    written, colon, suffix = entry.rpartition(":")
    if colon and frequency_named(suffix):
        return written, suffix
    is_all_path = not colon or ("/" in suffix and " " not in suffix) or os.path.isdir(absolute(entry, base))
    return (entry, "") if is_all_path else (written, suffix)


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
