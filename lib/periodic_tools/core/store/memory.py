"""The store of a pp_cron that was given nowhere to keep its state: notes and progress die with it."""

from periodic_tools.core.shortcuts import thread
from periodic_tools.core.store.base import Lock
from periodic_tools.core.store.holders import Holder
from periodic_tools.core.store.local.progress import LocalProgress
from periodic_tools.core.store.local.spare_locks import take_spare_lock
from periodic_tools.core.store.local.store import FileStore
from periodic_tools.core.store.progress import Progress

_ROOM_FOR_OUTPUTS = 4 << 20


class MemoryStore(FileStore):
    """Locks are files under `folder`, so that they outlive us. With no folder, each is a spare lock.

    The notes in `output_folders` are only ever replaced, and share a fixed room. When it is full,
    the limit for each is halved and only their ends are kept, so the longest lose first.
    """

    def __init__(self, folder: str, output_folders: tuple[str, ...] = ()) -> None:
        super().__init__(folder, _MemoryProgress())
        self._output_prefixes = tuple(f"{each}/" for each in output_folders)
        self._notes: dict[str, bytes] = {}
        self._changing = thread.RLock()
        self._output_limit = _ROOM_FOR_OUTPUTS
        self._output_total = 0

    def lock(
        self, name: str, shared: bool = False, slots: int = 0, wait: float = 0, public: bool = False
    ) -> Lock | None:
        if self._prefix:
            return super().lock(name, shared, slots, wait, public)
        return take_spare_lock(name)

    def holders(self, name: str) -> list[Holder] | None:
        return super().holders(name) if self._prefix else None

    def notes(self, names: list[str]) -> list[bytes]:
        return [self._notes.get(name, b"") for name in names]

    def note_names(self, folder: str) -> list[str]:
        with self._changing:
            return sorted(name for name in self._notes if name.startswith(f"{folder}/"))

    def add_note(self, name: str, text: bytes, public: bool = False) -> int:
        with self._changing:
            whole = self._notes.get(name, b"") + text
            self._notes[name] = whole
            return len(whole)

    def replace_note(self, name: str, text: bytes) -> None:
        with self._changing:
            self._put(name, text)
            while self._output_total > _ROOM_FOR_OUTPUTS and self._output_limit > 1:
                self._output_limit //= 2
                for each, note in list(self._notes.items()):
                    self._put(each, note)

    def shorten_note(self, name: str, old: bytes, new: bytes) -> None:
        with self._changing:
            text = self._notes.get(name)
            if text is not None and text.startswith(old):
                self.replace_note(name, new + text[len(old) :])

    def _put(self, name: str, text: bytes) -> None:
        if name.startswith(self._output_prefixes):
            text = text[-self._output_limit :]
            self._output_total += len(text) - len(self._notes.get(name, b""))
        if text:
            self._notes[name] = text
        else:
            self._notes.pop(name, None)


class _MemoryProgress(LocalProgress):
    def __init__(self) -> None:
        super().__init__()
        self._by_job: dict[str, Progress] = {}

    def _read(self, job: str) -> Progress | None:
        return self._by_job.get(job)

    def _write(self, job: str, progress: Progress, sync: bool) -> None:
        self._by_job[job] = progress
