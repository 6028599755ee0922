"""Which parts are due, and why the others are not."""

from __future__ import annotations

import os
import time

from periodic_tools.core.calendar.period import period_key, previous_period_start
from periodic_tools.core.errors import Failure, warn
from periodic_tools.periodic.ledger import Ledger, SharedLedger
from periodic_tools.periodic.parts import Listing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.records import Store
    from periodic_tools.periodic.parts import Part
    from periodic_tools.periodic.settings import Settings


class Plan:
    def __init__(self, settings: Settings, store: Store, now: float) -> None:
        self.settings, self.store, self.now = settings, store, now
        self.ledger = (SharedLedger if settings.store else Ledger)(settings)
        self.listing = Listing(settings, now)
        self.parts = self.listing.parts
        self.to_mark = self._select(settings.mark_done, "--mark-done")
        self._only = set(self._select(settings.only, "--only"))
        for part in self._select(settings.force, "--force"):
            part.forced = True
        if settings.timeouts and not self.listing.missing:
            for name in settings.timeouts.keys() - {each for f in self.listing.files for each in (f.name, f.path)}:
                warn(f"PERIODIC_TIMEOUTS[{name}] names no part")
        self._previous_starts: dict[str, int] = {}

    def decide(self, record: bool) -> None:
        """Read the markers, and set `skip` on each part that will not run."""
        self.ledger.name_markers(self.parts, record)
        for part, keys in zip(self.parts, self.store.done_keys([part.marker for part in self.parts]), strict=True):
            part.done_keys = keys
            if self._only and part not in self._only:
                part.skip = "not chosen by --only"
            elif part.forced:
                continue
            elif part.done:
                part.skip = f"done for {part.key}"
            elif self.is_held_back(part):
                part.skip = "waits for {:02}:{:02}".format(*self.settings.not_before)

    def is_held_back(self, part: Part) -> bool:
        frequency = part.folder.frequency
        if frequency == "hour" or time.localtime(self.now)[3:5] >= self.settings.not_before:
            return False
        if frequency not in self._previous_starts:
            self._previous_starts[frequency] = previous_period_start(frequency, self.now)
        previous = self._previous_starts[frequency]
        if part.done_keys:
            return period_key(frequency, previous) in part.done_keys
        return os.path.getmtime(part.path) > previous  # a part this new cannot have missed that whole period

    def timeout_of(self, part: Part) -> float:
        timeouts = self.settings.timeouts
        return timeouts.get(part.path, timeouts.get(part.name, self.settings.timeout))

    def stages(self) -> list[list[Part]]:
        """The files in running order, grouped where they may run together."""
        stages: list[list[Part]] = []
        last = None
        for part in self.listing.files:
            number = part.name[: len(part.name) - len(part.name.lstrip("0123456789"))]
            if self.settings.jobs > 1 and number and last == (part.folder, number):
                stages[-1].append(part)
            else:
                stages.append([part])
            last = (part.folder, number)
        return stages

    def _select(self, globs: list[str], option: str) -> list[Part]:
        for glob in globs:
            if not any(part.matches(glob) for part in self.parts):
                raise Failure(f"{option} '{glob}' matches no part; --list shows them")
        return [part for part in self.parts if any(map(part.matches, globs))] if globs else []
