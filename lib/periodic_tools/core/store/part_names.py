"""The names under which periodic keeps a config's markers, history and locks.

These suit a store that several hosts share. A folder counts as the config writes it, so hosts
may differ in where it lies. The file store has names of its own, made from paths.
"""

import os
lazy from collections.abc import Sequence

from periodic_tools.core.errors import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:  # a Protocol would load typing
    from typing import Protocol

    class NamedFolder(Protocol):
        written: str  # as in the config
        path: str  # absolute

        @property
        def frequency_name(self) -> str: ...

    class NamedPart(Protocol):
        name: str
        path: str
        marker: str
        spelling: str  # the file store's: which of its paths it is known by
        other_markers: Sequence[str]  # written when the part was reached by another path. They count too

        @property
        def folder(self) -> NamedFolder: ...


ROOT_LOCKFILE = "/tmp/periodic.lock"


class PartsConfig:
    def __init__(
        self,
        *,
        name: str,
        path: str | None,
        folders: Sequence[NamedFolder],
        timedir: str,
        lockfile: str | None,
        lockfile_is_default: bool = False,
    ) -> None:
        self.name = name  # PERIODIC_NAME
        self.path = path  # of the config file
        self.folders = folders
        self.timedir = timedir
        self.lockfile = lockfile  # None: each folder has a lock of its own
        self.lockfile_is_default = lockfile_is_default  # so it is ours to make private


class PartNames:
    def __init__(self, config: PartsConfig) -> None:
        if not config.name:
            raise Failure("a store needs PERIODIC_NAME: a name that all hosts give this config")
        self._prefix = f"periodic:{config.name}"

    def prepare(self) -> None:
        """Before the first lock."""

    def check_writable(self) -> None:
        """Find out before the work, or it would be repeated at every tick."""

    def run_locks(self) -> list[str]:
        """The first is for this very config: whoever holds only a later one is running something else."""
        return [self._prefix]

    def part_lock(self, part: NamedPart) -> str:
        return f"{self._prefix}:{os.path.normpath(part.folder.written)}/{part.name}"

    def alert_note(self) -> str:
        """For when this config's failure was last told."""
        return f"{self._prefix}\0alerted"

    def name_parts(self, parts: Sequence[NamedPart], record: bool) -> None:
        """Set each part's `marker` and `other_markers`. Only with `record` is anything written."""
        for part in parts:
            part.marker = f"{self.part_lock(part)}:{part.folder.frequency_name}"

    def history(self, part: NamedPart) -> str:
        """After `name_parts`."""
        return part.marker

    def marked_at(self, part: NamedPart) -> float | None:
        """When its marker was written, if there is one and the store can tell."""
        return None
