"""The one interface to everything that outlasts a command.

A store keeps five kinds of thing, each under a name:

    lock      who is working now. It is never stale: it ends with its holder's work
    marker    the period keys for which some work is done
    journal   the IDs of a batch that are done, and those that some host is running
    progress  how far a cron job's schedule has been served, and its number of runs
    note      text for people and monitors, such as history. It never decides what is done

Every method blocks until its answer is certain, and raises Failure if it cannot be: a store
that is out of reach never reads as free, due or done. Methods take lists where a command has
many names, so that one round trip serves them all. They may be called from any thread.

No command asks which store it has. tests/contract/test_store.py holds all stores to one meaning.
"""

import time
from abc import abstractmethod  # mypy enforces it; the class ABC would slow every start
lazy from collections.abc import Callable, Sequence

from periodic_tools.core.errors import Failure
lazy from periodic_tools.core.store.holders import Holder
lazy from periodic_tools.core.store.journal import Journal
lazy from periodic_tools.core.store.part_names import PartNames, PartsConfig
lazy from periodic_tools.core.store.progress import Claim, Progress

KEPT_KEYS = 30
_SLOT_PAUSE = 0.02  # no store can wait for one of several locks


class UnfitStore(Failure):
    """It can be reached, but could not keep our promises. A later try would not help."""


class Lock:
    # A job inherits these, so that the lock outlives a kill -9 of its holder while the job runs.
    fds: Sequence[int] = ()

    @abstractmethod
    def release(self) -> None:
        """A second call does nothing."""


def wait_for_slot(take: Callable[[int], bool], slots: int, deadline: float) -> bool:
    """Try each of a lock's slots, again and again, until `take` gets one."""
    while not any(map(take, range(1, slots + 1))):
        if time.monotonic() >= deadline:
            return False
        time.sleep(_SLOT_PAUSE)
    return True


class Store:
    may_block = False  # a call may wait for a server or another writer, so a loop must make it on a thread
    shared = False  # other hosts work from it too

    @property
    def lost(self) -> str | None:
        """Why our locks can no longer be trusted."""
        return None

    def on_loss(self, callback: Callable[[], object]) -> None:
        """Have another thread call back when `lost` is set. Not every store can be lost."""

    def close(self) -> None:
        """Let go of everything. It may be called while another thread's call is blocked."""

    # Locks

    @abstractmethod
    def lock(
        self, name: str, shared: bool = False, slots: int = 0, wait: float = 0, public: bool = False
    ) -> Lock | None:
        """The lock, or None if others hold it for all of `wait` seconds, which may be infinite.

        A public lock is one that the user named. Other users must not be able to hold the rest.
        """

    def try_locks(self, names: list[str]) -> list[Lock | None]:
        """After a Failure, none of them is held."""
        locks: list[Lock | None] = []
        try:
            for name in names:
                locks.append(self.lock(name))
        except Failure:
            self.release_locks(list(filter(None, locks)))
            raise
        return locks

    def release_locks(self, locks: list[Lock]) -> None:
        for lock in locks:
            lock.release()

    @abstractmethod
    def holders(self, name: str) -> list[Holder] | None:
        """None if the lock is free. An empty list if it is held from out of sight."""

    # Markers

    @abstractmethod
    def done_keys(self, names: list[str], wanted: list[str] | None = None) -> list[list[str]]:
        """For each name, the last 30 keys on record, oldest first.

        If the newest is the one that `wanted` gives for that name, the others may be left out.
        """

    def is_done(self, name: str, key: str) -> bool:
        return key in self.done_keys([name], [key])[0]

    @abstractmethod
    def mark_done(self, name: str, key: str) -> None:
        """Durably."""

    @abstractmethod
    def forget(self, name: str, key: str) -> None: ...

    def check_markable(self, name: str) -> None:
        """Refuse a name that a user gave, if its marker could not be written or would replace something else."""

    def marker_lock(self, name: str) -> str:
        """The name of the lock that the work behind this marker runs under."""
        return f"{name}.lock"

    def prepare_mark(self, name: str, key: str) -> PendingMark:
        """Call it while the work runs: a store may do the slow half of mark_done ahead. It never fails."""
        return PendingMark(self, name, key)

    @abstractmethod
    def part_names(self, config: PartsConfig) -> PartNames:
        """What periodic calls the markers, history and locks of this config's parts."""

    # Journals

    @abstractmethod
    def journal(self, name: str, period: str, read_only: bool = False) -> Journal:
        """`period` is empty, or a frequency's name, a space and its key."""

    # Progress

    @abstractmethod
    def progress(self, jobs: list[str]) -> list[Progress | None]: ...

    @abstractmethod
    def import_progress(self, job: str, progress: Progress) -> None:
        """Take on what another store knows, where that is further than what we know."""

    @abstractmethod
    def claim(self, claims: list[Claim]) -> None:
        """Set `won` and `earlier_runs` on each. It is safe to repeat after a Failure."""

    @abstractmethod
    def settle(self, claim: Claim, ending: str) -> None:
        """Say what became of a claim that we won: progress.RAN, PASSED or CUT_SHORT."""

    # Notes. They are readable by their owner alone, unless `public`, and a power cut may lose the latest.

    @abstractmethod
    def notes(self, names: list[str]) -> list[bytes]:
        """A missing note is empty."""

    @abstractmethod
    def note_names(self, folder: str) -> list[str]:
        """The whole names of the notes called `folder/...`."""

    @abstractmethod
    def add_note(self, name: str, text: bytes, public: bool = False) -> int:
        """Append, and return the note's new size."""

    def add_notes(self, texts: dict[str, bytes]) -> list[int]:
        """`add_note` for each name."""
        return [self.add_note(name, text) for name, text in texts.items()]

    @abstractmethod
    def replace_note(self, name: str, text: bytes) -> None:
        """Empty text removes the note."""

    @abstractmethod
    def shorten_note(self, name: str, old: bytes, new: bytes) -> None:
        """If the note still starts with `old`, put `new` in its place, and keep what was added since."""


class PendingMark:
    def __init__(self, store: Store, name: str, key: str) -> None:
        self._store = store
        self._name = name
        self._key = key

    def commit(self) -> None:
        self._store.mark_done(self._name, self._key)

    def discard(self) -> None:
        pass
