"""The file store. Each method imports what it needs, since start-up is most of a small command's cost."""

import os

from periodic_tools.core.errors import Failure, attempt
from periodic_tools.core.store.base import Lock, PendingMark, Store
lazy from periodic_tools.core.files import real_path
lazy from periodic_tools.core.store.holders import Holder
lazy from periodic_tools.core.store.journal import Journal
lazy from periodic_tools.core.store.local.holders import file_holders
lazy from periodic_tools.core.store.local.journal import FileJournal
lazy from periodic_tools.core.store.local.locks import acquire
lazy from periodic_tools.core.store.local.markers import all_keys
lazy from periodic_tools.core.store.local.marking import (
    ReplacedMarkers,
    WrittenMark,
    check_markable,
    forget_key,
    write_marker,
)
lazy from periodic_tools.core.store.local.notes import add_note, note_paths, replace_note, shorten_note
lazy from periodic_tools.core.store.local.part_names import PathNames
lazy from periodic_tools.core.store.local.progress import FileProgress, LocalProgress
lazy from periodic_tools.core.store.part_names import PartNames, PartsConfig
lazy from periodic_tools.core.store.progress import Claim, Progress


class FileStore(Store):
    def __init__(self, folder: str = "", progress: LocalProgress | None = None) -> None:
        """Without `progress`, that is kept in files too."""
        self._prefix = os.path.join(folder, "")
        self._named_by_user: set[str] = set()
        self._made_progress = progress
        self._replaced_markers: ReplacedMarkers | None = None

    def close(self) -> None:
        if self._replaced_markers:
            self._replaced_markers.free()

    def lock(
        self, name: str, shared: bool = False, slots: int = 0, wait: float = 0, public: bool = False
    ) -> Lock | None:
        return acquire(self._path(name), shared, slots, wait, public or name in self._named_by_user)

    def holders(self, name: str) -> list[Holder] | None:
        return file_holders(self._path(name))

    def done_keys(self, names: list[str], wanted: list[str] | None = None) -> list[list[str]]:
        paths = map(self._path, names)
        return list(map(all_keys, paths, wanted, strict=True) if wanted else map(all_keys, paths))

    def mark_done(self, name: str, key: str) -> None:
        write_marker(self._path(name), key)

    def prepare_mark(self, name: str, key: str) -> PendingMark:
        self._replaced_markers = self._replaced_markers or ReplacedMarkers()
        try:
            return WrittenMark(self, name, key, self._path(name), self._replaced_markers)
        except Failure:  # the commit will try again, and report it
            return PendingMark(self, name, key)

    def forget(self, name: str, key: str) -> None:
        forget_key(self._path(name), key)

    def check_markable(self, name: str) -> None:
        check_markable(self._path(name))

    def marker_lock(self, name: str) -> str:
        """The marker itself is replaced at each write, so it cannot carry the lock."""
        path = self._path(name)
        real = real_path(path)
        return f"{name if real == path else real}.lock"

    def part_names(self, config: PartsConfig) -> PartNames:
        if config.lockfile:  # PathNames.prepare looks after it
            self._named_by_user.add(config.lockfile)
        return PathNames(config)

    def journal(self, name: str, period: str, read_only: bool = False) -> Journal:
        return FileJournal(self._path(name), period, read_only)

    def progress(self, jobs: list[str]) -> list[Progress | None]:
        return list(map(self._progress().of, jobs))

    def import_progress(self, job: str, progress: Progress) -> None:
        self._progress().take_on(job, progress)

    def claim(self, claims: list[Claim]) -> None:
        for claim in claims:
            self._progress().claim(claim)

    def settle(self, claim: Claim, ending: str) -> None:
        self._progress().settle(claim, ending)

    def notes(self, names: list[str]) -> list[bytes]:
        return [_read_note(self._path(name)) for name in names]

    def note_names(self, folder: str) -> list[str]:
        return [f"{folder}/{name}" for name in note_paths(self._path(folder))]

    def add_note(self, name: str, text: bytes, public: bool = False) -> int:
        return add_note(self._path(name), text, public)

    def replace_note(self, name: str, text: bytes) -> None:
        replace_note(self._path(name), text)

    def shorten_note(self, name: str, old: bytes, new: bytes) -> None:
        shorten_note(self._path(name), old, new)

    def _path(self, name: str) -> str:
        return name if name.startswith("/") else self._prefix + name

    def _progress(self) -> LocalProgress:
        if self._made_progress is None:
            self._made_progress = FileProgress(self._prefix)
        return self._made_progress


def _read_note(path: str) -> bytes:
    with attempt("read", path):
        try:
            fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except FileNotFoundError:
            return b""
        try:
            return os.read(fd, os.fstat(fd).st_size)
        finally:
            os.close(fd)
