"""Finding the parts in their folders."""

from __future__ import annotations

import os

from periodic_tools.core.calendar.period import period_key
from periodic_tools.core.errors import Failure, attempt

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.periodic.settings import Folder, Settings

NOT_EXECUTABLE = "not executable"
MISNAMED = "its name does not count"
BROKEN_LINK = "a broken link"
_RUN_PARTS_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z", "alpha": "A-Za-z", "digit": "0-9", "lower": "a-z", "upper": "A-Z", "blank": r" \t",
    "space": r"\s", "xdigit": "0-9A-Fa-f", "punct": r"!-/:-@\[-`{-~", "graph": "!-~", "print": " -~",
    "cntrl": r"\x00-\x1f\x7f",
}  # fmt: skip


class Part:
    __slots__ = ("done_keys", "folder", "forced", "key", "marker", "name", "path", "skip")

    def __init__(self, folder: Folder, name: str, key: str, skip: str | None) -> None:
        self.folder, self.name, self.key = folder, name, key
        self.path = f"{folder.path}/{name}"
        self.skip = skip  # why it will not run
        self.marker = ""
        self.done_keys: list[str] = []
        self.forced = False

    @property
    def done(self) -> bool:
        return self.key in self.done_keys

    def matches(self, glob: str) -> bool:
        """By its name, its whole path, or the end of its path."""
        from fnmatch import fnmatchcase

        if "/" not in glob:
            return glob == self.name or fnmatchcase(self.name, glob)
        return any(fnmatchcase(self.path, each) for each in (os.path.normpath(glob), "*/" + os.path.normpath(glob)))


class Listing:
    """One look at the folders. Period keys are fixed here, for the whole run."""

    def __init__(self, settings: Settings, now: float) -> None:
        self.files: list[Part] = []  # whose names count, in running order
        self.others: list[Part] = []  # whose names do not
        self.missing: list[Folder] = []
        accepts = _name_rule(settings)
        for folder in {(each.path, each.frequency): each for each in settings.folders}.values():
            self._scan(folder, accepts, period_key(folder.frequency, now), settings.reverse)
        self.parts = [file for file in self.files if not file.skip]

    def passed_over(self) -> list[Part]:
        """Files that someone probably meant to run. The log and the status name them."""
        misnamed = [file for file in self.others if not file.name.strip(_RUN_PARTS_LETTERS) and file.skip == MISNAMED]
        return [file for file in misnamed if os.path.isfile(file.path) and os.access(file.path, os.X_OK)]

    def _scan(self, folder: Folder, accepts: Callable[[str], object], key: str, reverse: bool) -> None:
        with attempt("read the folder", folder.path):
            try:
                entries = sorted(os.scandir(os.fsencode(folder.path)), key=lambda entry: entry.name, reverse=reverse)
            except FileNotFoundError:
                self.missing.append(folder)
                return
            for entry in entries:
                name = os.fsdecode(entry.name)
                if not accepts(name):
                    self.others.append(Part(folder, name, key, MISNAMED))
                elif entry.is_file():
                    self.files.append(Part(folder, name, key, None if os.access(entry, os.X_OK) else NOT_EXECUTABLE))
                elif not os.path.exists(entry):
                    self.files.append(Part(folder, name, key, BROKEN_LINK))
                else:
                    self.others.append(Part(folder, name, key, "not a regular file"))


def _name_rule(settings: Settings) -> Callable[[str], object]:
    if settings.regex:
        return _extended_regex(settings.regex)
    if settings.from_operands:
        return lambda name: not name.strip(_RUN_PARTS_LETTERS) or (name.endswith(".sh") and name[0] not in ".#")
    return lambda name: name.endswith(".sh") and name[0] != "."


def _extended_regex(pattern: str) -> Callable[[str], object]:
    import re

    try:
        return re.compile(re.sub(r"\[:(\w+):\]", lambda found: _POSIX_CLASSES[found[1]], pattern)).search
    except (re.error, KeyError, OverflowError) as error:
        raise Failure(f"cannot use the regex '{pattern}': {error}") from None
