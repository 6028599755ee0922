"""Finding the parts in their folders."""

import os
lazy import re
lazy import warnings
lazy from collections.abc import Callable, Sequence
lazy from fnmatch import fnmatchcase

from periodic_tools.core.errors import Failure, attempt
lazy from periodic_tools.periodic.folders import Folder
lazy from periodic_tools.periodic.settings import PeriodicSettings

NOT_EXECUTABLE = "not executable"
MISNAMED = "its name does not count"
BROKEN_LINK = "a broken link"
_RUN_PARTS_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
_LEFTOVERS = ("~", ".bak", ".disabled", ".old", ".orig", ".rpmnew", ".rpmorig", ".rpmsave")
_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z", "alpha": "A-Za-z", "digit": "0-9", "lower": "a-z", "upper": "A-Z", "blank": r" \t",
    "space": r"\s", "xdigit": "0-9A-Fa-f", "punct": r"!-/:-@\[-`{-~", "graph": "!-~", "print": " -~",
    "cntrl": r"\x00-\x1f\x7f",
}  # fmt: skip


class Part:
    """A file in a folder. The plan fills in what the store knows of it."""

    __slots__ = (
        "done_keys", "folder", "forced", "held_back", "key", "marker", "name", "other_markers", "path", "skip",
        "spelling",
    )  # fmt: skip

    def __init__(self, folder: Folder, name: str, key: str, skip: str | None) -> None:
        self.folder = folder
        self.name = name
        self.path = f"{folder.path}/{name}"
        self.key = key  # of the period in which this call began
        self.skip = skip  # why it will not run
        self.marker = ""  # the store's PartNames sets these three
        self.other_markers: Sequence[str] = ()
        self.spelling = ""
        self.done_keys: list[str] = []
        self.forced = False
        self.held_back = False  # by PERIODIC_NOT_BEFORE

    @property
    def done(self) -> bool:
        return self.key in self.done_keys

    @property
    def as_written(self) -> str:
        """As run-parts would name it."""
        return f"{self.folder.written}/{self.name}"

    def matches(self, glob: str) -> bool:
        """By its name, its whole path, or the end of its path."""
        if "/" not in glob:
            return glob == self.name or fnmatchcase(self.name, glob)
        pattern = os.path.normpath(glob)
        return pattern == self.path or fnmatchcase(self.path, pattern) or fnmatchcase(self.path, f"*/{pattern}")


class Inventory:
    """One look at the folders. Period keys are fixed here, for the whole run."""

    def __init__(self, settings: PeriodicSettings, now: float) -> None:
        self.files: list[Part] = []  # whose names count, in running order
        self.others: list[Part] = []  # whose names do not
        self.missing: list[Folder] = []
        accepts = _name_rule(settings)
        for folder in settings.folders:
            self._scan(folder, accepts, folder.frequency.key(now), settings.reverse)
        self.parts = [file for file in self.files if not file.skip]
        self.disabled = [file for file in self.files if file.skip == NOT_EXECUTABLE]

    def passed_over(self) -> list[Part]:
        """Programs that someone probably meant to run, unlike what editors and package managers leave."""
        misnamed = [file for file in self.others if file.skip == MISNAMED and not _is_leftover(file.name)]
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


def _is_leftover(name: str) -> bool:
    return name[0] in ".#" or name.endswith(_LEFTOVERS) or ".dpkg-" in name or ".ucf-" in name


def _name_rule(settings: PeriodicSettings) -> Callable[[str], object]:
    if settings.regex:
        return _extended_regex(settings.regex)
    if settings.from_operands:
        return lambda name: not name.strip(_RUN_PARTS_LETTERS) or (name.endswith(".sh") and name[0] not in ".#")
    return lambda name: name.endswith(".sh") and name[0] != "."


def _extended_regex(pattern: str) -> Callable[[str], object]:
    def translate(piece: re.Match[str]) -> str:
        """Python lacks named classes, and reads GNU's anchors as plain characters."""
        anchors = {r"\<": r"\b(?=\w)", r"\>": r"\b(?<=\w)", r"\`": r"\A", r"\'": r"\Z"}
        return _POSIX_CLASSES[piece[1]] if piece[1] else anchors.get(piece[0], piece[0])

    try:
        with warnings.catch_warnings(action="ignore"):  # Python doubts sets such as [[a], which POSIX allows
            return re.compile(re.sub(r"\[:([\w<>]+):\]|\\.", translate, pattern)).search
    except (re.error, KeyError, OverflowError) as error:
        raise Failure(f"cannot use the regex '{pattern}': {error}") from None
