"""Where the daemon keeps what: which store has a job's locks and progress, and its history.

There is always a store of this host's own: the --state folder, or else memory with locks in
the runtime folder. With --store there is a shared one too. It then has all the history, and the
locks and progress of every job but those that run on each host.
"""

import os
import time
from collections import deque
from functools import lru_cache

from periodic_tools.core.calendar.schedule import Reboot
from periodic_tools.core.errors import Failure
from periodic_tools.core.files import make_folder
from periodic_tools.core.history.entries import LARGEST_NOTE, RUNNING, Entry, shorten_history
from periodic_tools.core.names import HOST, digest
from periodic_tools.core.places import keep_open
from periodic_tools.core.store import check_url, open_store
from periodic_tools.core.store.memory import MemoryStore
from periodic_tools.core.system.loop import Loop, ignore
from periodic_tools.cron import catalog
from periodic_tools.cron.desk import Desk
from periodic_tools.cron.runtime import runtime_folder
lazy from periodic_tools.core.jobs.outlet import OnWritten
lazy from periodic_tools.core.store.base import Lock, Store
lazy from periodic_tools.cron.job import Job
lazy from periodic_tools.cron.log import DaemonLog

_HISTORY_IN_MEMORY = 4 << 20  # for all jobs together
_SMALLEST_NOTE = 400
_MOST_UNWRITTEN = 1000
_ENTRIES_AT_ONCE = 100
_MOST_TWINS = 100
_LOCKS = "locks"


class Books:
    def __init__(self, loop: Loop, log: DaemonLog, paths: list[str], state: str | None, url: str | None) -> None:
        self._folder = "" if all(map(os.path.isabs, paths)) else os.getcwd()  # it may be removed while we run
        self._operands_id = digest("\0".join(sorted(map(self.absolute, paths))))
        self._place: Lock | None = None
        self.state_folder = os.path.realpath(state) if state else None
        self.url = url
        self.lasting = bool(state or url)
        self.paused: set[str] = set()
        self._largest_note = LARGEST_NOTE
        self._unwritten: deque[tuple[Job, Entry]] = deque(maxlen=_MOST_UNWRITTEN)  # the archive's thread empties it
        self._is_write_due = False
        self._loop = loop
        self._twin = 1
        self._next_sign_of_life = 0.0
        self.own_store = _open_state(state) if state else _open_memory()
        before_own_claims = self.read_pauses if state and not url else ignore  # the archive has the pauses
        self.own = Desk(loop, log, lambda: self.own_store, inline=not state, before_claims=before_own_claims)
        self.archive = self.own
        if url:
            check_url(url)
            self.archive = Desk(loop, log, lambda: open_store(url), shared=True, before_claims=self.read_pauses)
        self.desks = list({self.own, self.archive})

    def take_place(self) -> bool:
        """Become the daemon for these operands. False while another has our --state, and we must stand by.

        Otherwise each of several daemons takes a number, and has its own locks. A restarted one takes over the number.
        """
        for number in range(1, _MOST_TWINS):
            self._twin = number
            try:
                self._place = self.own_store.lock(f"{_LOCKS}/{self._operands_id}-{number}")
            except Failure:  # the runs will say so
                return True
            if self._place or (self.lasting and not self.archive.shared):
                break
        return bool(self._place) or number > 1

    def carry_pause(self, name: str, new_name: str) -> None:
        def carry(store: Store) -> None:
            if name in catalog.paused_jobs(store):
                catalog.set_paused(store, new_name, True)
                catalog.set_paused(store, name, False)
                self.read_pauses(store)

        self.archive.ask(carry)

    def leave_place(self) -> None:
        """We start nothing more, so the next daemon may come while our jobs still end."""
        if self._place:
            self._place.release()

    def desk_of(self, job: Job) -> Desk:
        return self.own if job.every_host or isinstance(job.times, Reboot) else self.archive

    def lock_names(self, job: Job) -> list[str]:
        """One of them stays the same when the schedule of a job without a name is edited."""
        if job.allow_overlap:
            return []
        if self.desk_of(job).shared:
            return [f"pp_cron:{name}" for name in dict.fromkeys([job.name, job.identity])]
        return [f"{_LOCKS}/" + digest(f"{self.absolute(job.path)}\0{job.identity}\0{self._twin}")]

    @property
    def catalog_id(self) -> str:
        """Hosts that share a store may have different jobs under the same paths."""
        return digest(f"{self._operands_id} {HOST} {self._twin}") if self.archive.shared else self._operands_id

    def absolute(self, path: str) -> str:
        return _absolute(self._folder, path)

    def share_memory(self, jobs: int) -> None:
        if not self.lasting:
            self._largest_note = max(_SMALLEST_NOTE, min(LARGEST_NOTE, _HISTORY_IN_MEMORY // max(1, jobs)))

    def add_history(self, job: Job, entry: Entry) -> None:
        """The entries of runs that start together are written together. While the store is away, the newest wait."""
        self._unwritten.append((job, entry))
        if not self._is_write_due:
            self._is_write_due = True
            self._loop.soon(self._write_added)

    def _write_added(self) -> None:
        self._is_write_due = False
        self.archive.ask(self.write_history)

    def add_result(self, job: Job, entry: Entry | None, settles: bool, then: OnWritten) -> None:
        """Write a run's settled claim, if it `settles` one, and its entry. `then` is as in Desk.write."""

        def write_archive(own_failure: Failure | None) -> None:
            self.archive.write(self._write_results, lambda failure: then(own_failure or failure))

        if entry:
            self._unwritten.append((job, entry))
        if settles and self.desk_of(job) is not self.archive:
            self.own.write(self.own.settle_claims, write_archive)
        else:
            write_archive(None)

    def unwritten_results(self) -> list[str]:
        """The jobs whose ended runs still wait for the archive."""
        return sorted({job.name for job, entry in self._unwritten.copy() if entry.has_run and entry.outcome != RUNNING})

    def _write_results(self, store: Store) -> None:
        self.archive.settle_claims(store)
        self.write_history(store)

    def write_history(self, store: Store) -> None:
        """One job's unwritable file must not cost the others their entries, so files get one at a time."""
        is_in_files = self.lasting and not store.shared
        while self._unwritten:
            count = min(len(self._unwritten), 1 if is_in_files else _ENTRIES_AT_ONCE)
            entries = [self._unwritten.popleft() for _ in range(count)]
            try:
                sizes = _append_entries(store, entries)
            except Failure as failure:
                if store.lost:
                    self._unwritten.extendleft(reversed(entries))
                    raise
                self._report_unstored(entries, failure)
            else:
                self._shorten_histories(store, entries, sizes)

    def _report_unstored(self, entries: list[tuple[Job, Entry]], failure: Failure) -> None:
        for job, entry in entries:
            if entry.outcome != RUNNING:  # the entry of its end will say so
                self.archive.report_unstored(job.name, failure)

    def _shorten_histories(self, store: Store, entries: list[tuple[Job, Entry]], sizes: dict[str, int]) -> None:
        for job, entry in entries:
            name = _history_name(job)
            if entry.outcome != RUNNING and sizes.pop(name, 0) > self._largest_note:
                try:
                    shorten_history(store, name, self._largest_note, job.allow_overlap or job.every_host)
                except Failure as failure:  # nothing is lost, and the next run tries again
                    self.archive.report_trouble(failure)

    def keep_output(self, job: Job, text: bytes, kinds: list[str]) -> None:
        self.archive.ask(lambda store: [store.replace_note(f"{kind}/{job.name}", text) for kind in kinds])

    def read_pauses(self, store: Store) -> None:
        """Another host, or a call with --state, may have changed them."""
        self.paused = catalog.paused_jobs(store)

    def keep_in_touch(self, store: Store) -> None:
        """On the archive's thread, every few seconds, if it is shared."""
        self._write_results(store)
        self.read_pauses(store)
        if time.monotonic() >= self._next_sign_of_life:
            catalog.set_alive(store, self.catalog_id, True)
            self._next_sign_of_life = time.monotonic() + catalog.SIGN_OF_LIFE

    def sign_off(self, store: Store) -> None:
        self.keep_in_touch(store)
        catalog.set_alive(store, self.catalog_id, False)

    def forget(self, job: str) -> None:
        """For a job that has long been gone. What is in a lasting store stays, since no one asked us to delete it."""
        if not self.lasting:
            self.paused.discard(job)
            for kind in catalog.JOB_NOTES:
                self.own_store.replace_note(f"{kind}/{job}", b"")


@lru_cache(256)  # each run's lock needs it
def _absolute(folder: str, path: str) -> str:
    return os.path.normpath(os.path.join(folder, path))


def _history_name(job: Job) -> str:
    return f"{catalog.HISTORY}/{job.name}"


def _append_entries(store: Store, entries: list[tuple[Job, Entry]]) -> dict[str, int]:
    """Returns the new size of each history."""
    texts: dict[str, bytes] = {}
    for job, entry in entries:
        name = _history_name(job)
        texts[name] = texts.get(name, b"") + entry.line()
    return dict(zip(texts, store.add_notes(texts), strict=True))


def _open_state(folder: str) -> Store:
    make_folder(folder)
    if not os.access(folder, os.W_OK):
        raise Failure(f"cannot write in {folder}: the folder is read-only")
    for each in (folder.rstrip("/"), os.path.join(folder, _LOCKS), os.path.join(folder, catalog.HISTORY)):
        keep_open(each)
    return open_store(None, folder)


def _open_memory() -> Store:
    folder = runtime_folder()
    if folder:
        keep_open(f"{folder}/.jobs/{_LOCKS}")
    return MemoryStore(f"{folder}/.jobs" if folder else "", (catalog.OUTPUT, catalog.FAILURE))
