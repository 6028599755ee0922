"""Which parts are due, and why the others are not."""

import os
import time

from periodic_tools.core.errors import Failure, warn
from periodic_tools.core.store.part_names import PartsConfig
from periodic_tools.periodic.parts import Inventory, Part
lazy from periodic_tools.core.history.entries import MARKED, Entry, History, add_entry
lazy from periodic_tools.core.jobs.result import OK
lazy from periodic_tools.core.store.base import Store
lazy from periodic_tools.periodic.folders import Folder
lazy from periodic_tools.periodic.settings import PeriodicSettings


class NoSuchPart(Failure):
    """A slip on the command line, which is no reason for an alert."""


class RecentPeriods:
    """A folder's present period, and those on either side of it."""

    def __init__(self, folder: Folder, now: float) -> None:
        frequency = folder.frequency
        self.start = frequency.start(now)
        self.next_start = frequency.next_start(now)
        self.previous_start = frequency.previous_start(now)
        self.previous_key = frequency.key(self.start - 1)


class Plan:
    def __init__(self, settings: PeriodicSettings, store: Store, now: float) -> None:
        self.settings = settings
        self.store = store
        self.now = now
        self.names = store.part_names(
            PartsConfig(
                name=settings.name,
                path=settings.config.path,
                folders=settings.folders,
                timedir=settings.timedir,
                lockfile=settings.lockfile,
                lockfile_is_default=settings.lockfile_is_default,
            )
        )
        self.inventory = Inventory(settings, now)
        self.parts = self.inventory.parts
        self.to_mark = select(self.parts, settings.mark_done, "--mark-done")
        self.redone = self._from_each(select(self.parts, settings.force_from, "--from"))
        self._only = set(select(self.parts + self.inventory.disabled, settings.only, "--only"))
        self._periods: dict[Folder, RecentPeriods] = {}
        self._history_names: dict[Part, str] = {}
        for part in select(self.parts, settings.force, "--force") + self.redone:
            part.forced = True
        self._warn_of_unknown_parts()

    def decide(self, record: bool) -> None:
        """Read the markers, and set `skip` on each part that will not run. Only with `record` is anything written."""
        self._read_markers(self.parts, record)
        if self.inventory.disabled:
            self._read_markers(self.inventory.disabled, record=False)
        is_early = time.localtime(self.now)[3:5] < self.settings.not_before
        one_waits = False  # then all that follow it wait too, or they would start before it
        for part in self.parts:
            if not self.is_chosen(part):
                part.skip = "not chosen by --only"
            elif part.forced:
                continue
            elif part.done:
                part.skip = f"done for {part.key}"
            elif is_early and part.folder.frequency.follows_days and (one_waits or not self.lacks_previous(part)):
                one_waits = True
                part.held_back = True
                part.skip = "waits for {:02}:{:02}".format(*self.settings.not_before)

    def is_chosen(self, part: Part) -> bool:
        return not self._only or part in self._only

    def periods(self, folder: Folder) -> RecentPeriods:
        if folder not in self._periods:
            self._periods[folder] = RecentPeriods(folder, self.now)
        return self._periods[folder]

    def histories(self, parts: list[Part]) -> list[bytes]:
        return self.store.notes(list(map(self._history_name, parts)))

    def add_to_history(self, part: Part, entry: Entry) -> None:
        add_entry(self.store, self._history_name(part), entry, public=True)

    def lacks_previous(self, part: Part) -> bool:
        """Whether its markers show that the whole of the previous period went by without it."""
        periods = self.periods(part.folder)
        if part.done_keys:
            return not part.done and periods.previous_key not in part.done_keys
        try:
            return os.path.getmtime(part.path) <= periods.previous_start  # a newer part was not there yet
        except OSError:  # it has just been removed
            return False

    def make_due(self, part: Part) -> None:
        """Before a forced part starts, so that the next tick resumes it if this run does not finish it."""
        marked_at = self.names.marked_at(part)
        if part.done and marked_at and not History(self.histories([part])[0]).last(OK, MARKED):
            self.add_to_history(part, Entry(MARKED, marked_at))  # the marker was the only sign of its last success
        for marker in (part.marker, *part.other_markers):
            self.store.forget(marker, part.key)

    def make_redone_due(self) -> None:
        for part in self.redone:
            if not part.skip:
                self.make_due(part)

    def _history_name(self, part: Part) -> str:
        if part not in self._history_names:
            self._history_names[part] = self.names.history(part)
        return self._history_names[part]

    def _read_markers(self, parts: list[Part], record: bool) -> None:
        self.names.name_parts(parts, record)
        answers = self.store.done_keys([part.marker for part in parts], [part.key for part in parts])
        for part, keys in zip(parts, answers, strict=True):
            part.done_keys = keys
            if part.other_markers and not part.done:
                for other_keys in self.store.done_keys(list(part.other_markers)):
                    part.done_keys = other_keys + part.done_keys

    def _from_each(self, firsts: list[Part]) -> list[Part]:
        """These parts, and all that follow them in their folders."""
        if not firsts:
            return []
        following = []
        begun: set[Folder] = set()
        for part in self.parts:
            if part in firsts:
                begun.add(part.folder)
            if part.folder in begun:
                following.append(part)
        return following

    def _warn_of_unknown_parts(self) -> None:
        by_part = self.settings.by_part
        if by_part and not self.inventory.missing:
            known = {key for file in self.inventory.files for key in (file.name, file.path)}
            for key in sorted(by_part.keys() - known):
                warn(f"{next(iter(by_part[key]))}[{key}] names no part; write its file name or its whole path")


def select(parts: list[Part], globs: list[str], option: str) -> list[Part]:
    for glob in globs:
        if not any(part.matches(glob) for part in parts):
            raise NoSuchPart(f"{option} '{glob}' matches no part; --list shows them")
    return [part for part in parts if any(map(part.matches, globs))] if globs else []
