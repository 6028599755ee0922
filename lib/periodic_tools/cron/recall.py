"""Taking up an earlier daemon's work: its progress, its counts, and the runs that died with it.

`_read` and all that it calls run on the archive's thread. They read the stores and withdraw the
claims of dead runs, but change nothing in the daemon. `_apply` takes their answer on the loop, and
passes over a job that a reload has changed meanwhile. One read is under way at a time. Jobs do not
wait for it.

A run is judged dead if its entry says "running", and its lock is free or is held by the job alone.
A job without a lock must have begun before we did.
Only a daemon that can see that lock may judge. Any host may do so for a job whose lock is in the
database. For a job with a lock on one host, only that host may. A shared job with allow_overlap
has no lock, so no one judges it. The history is read again after the lock, since a run writes
its result just before it lets go.
"""

import time
lazy from collections.abc import Callable, Sequence

from periodic_tools.core.errors import Failure
from periodic_tools.core.history.entries import RUNNING, Entry, History, Totals, as_dead
from periodic_tools.core.jobs.result import OK
from periodic_tools.core.jobs.tail import Tail
from periodic_tools.core.names import HOST, is_run_id, new_run_id
from periodic_tools.core.store.holders import left_over
from periodic_tools.core.store.progress import CUT_SHORT, Claim, Progress
from periodic_tools.cron import catalog
from periodic_tools.cron.planner import Planner, zone_name
lazy from periodic_tools.core.store.base import Store
lazy from periodic_tools.cron.job import Job
lazy from periodic_tools.cron.site import Site

_RETRY = 1
_JOBS_AT_ONCE = 500  # so that thousands of histories are never in memory together


class _Past:
    """What the stores say about one job."""

    def __init__(self, job: Job, progress: Progress | None, listed: catalog.ListedJob | None) -> None:
        self.job = job
        self.progress = progress
        self.listed = listed
        self.totals: Totals | None = None
        self.last_success: float | None = None
        self.last_next: float | None = None
        self.died: Entry | None = None


class Recall:
    def __init__(self, site: Site, planner: Planner) -> None:
        self._site = site
        self._books = site.books
        self._planner = planner
        self._began = time.time()
        self._unrecalled: dict[str, Job] = {}
        self._first_times: dict[str, float | None] = {}  # as planned, since a job may start before the store answers
        self._counted: set[str] = set()  # their totals have been read
        self._listings: dict[str, catalog.ListedJob] = {}
        self._is_first = True
        self._asking = False

    @property
    def busy(self) -> bool:
        return self._asking

    def listing(self, job: Job) -> catalog.ListedJob:
        locks = self._books.lock_names(job) if self._books.desk_of(job) is self._books.archive else []
        return catalog.ListedJob(
            job.name,
            f"{job.path}:{job.line}",
            job.schedule,
            zone_name(job),
            job.command,
            job.enabled,
            job.allow_overlap or job.every_host,
            job.offset,
            locks[0] if locks else "",
            time.time(),
            self._planner.next_time(job.name),
            job.has_own_name,
        )

    def after_load(self, planned: list[Job]) -> None:
        """Recall the jobs that are planned anew, and then write the catalog."""
        if self._books.lasting:
            self._unrecalled.update((job.name, job) for job in planned)
            self._first_times.update((job.name, self._planner.next_time(job.name)) for job in planned)
            if not self._asking:
                self._ask()

    def _ask(self) -> None:
        def failed(failure: Failure) -> None:
            self._books.archive.complain(failure)
            if self._books.archive.shared and not self._site.runner.closed:
                self._site.loop.after(_RETRY, self._ask)
            else:
                self._asking = False

        self._asking = True
        jobs = list(self._unrecalled.values())
        self._books.archive.ask(lambda store: self._read(store, jobs), self._apply, failed)

    def _read(self, archive: Store, jobs: list[Job]) -> list[_Past]:
        """On the archive's thread."""
        if self._books.archive.shared:
            self._books.keep_in_touch(archive)
        listed = (catalog.read_catalogs(archive) or {}) if self._is_first else {}
        pasts = []
        for start in range(0, len(jobs), _JOBS_AT_ONCE):
            some = jobs[start : start + _JOBS_AT_ONCE]
            notes = self._each_or_none(archive.notes, [f"{catalog.HISTORY}/{job.name}" for job in some])
            for job, progress, note in zip(some, self._progress(archive, some), notes, strict=True):
                pasts.append(_Past(job, progress, listed.get(job.name)))
                if note and job.name not in self._counted:
                    self._read_history(archive, pasts[-1], History(note))
        return pasts

    def _each_or_none[Value](
        self, read: Callable[[list[str]], Sequence[Value]], names: list[str]
    ) -> Sequence[Value | None]:
        """One job's unreadable file must not cost the others their past."""
        try:
            return read(names)
        except Failure as failure:
            if self._books.archive.shared:
                raise
            if len(names) == 1:
                self._books.own.report_trouble(failure)
                return [None]
        return [self._each_or_none(read, [name])[0] for name in names]

    def _progress(self, archive: Store, jobs: list[Job]) -> Sequence[Progress | None]:
        """A shared store takes on what this host's --state knows of a job that it has no progress for."""
        names = [job.name for job in jobs]
        own = self._each_or_none(self._books.own_store.progress, names)
        if not self._books.archive.shared:
            return own
        for job, progress in zip(jobs, own, strict=True):
            if progress and self._books.desk_of(job).shared:
                archive.import_progress(job.name, progress)
        return [
            theirs if self._books.desk_of(job).shared else ours
            for job, ours, theirs in zip(jobs, own, archive.progress(names), strict=True)
        ]

    def _read_history(self, archive: Store, past: _Past, history: History) -> None:
        past.totals = history.totals(before=self._began)
        newest = history.last()
        past.last_next = newest.next if newest else None
        success = history.last(OK)
        past.last_success = success.start + success.duration if success else None
        last = history.last_run()
        if last and last.outcome == RUNNING:
            self._judge_unfinished(archive, past, last)

    def _judge_unfinished(self, archive: Store, past: _Past, last: Entry) -> None:
        desk = self._books.desk_of(past.job)
        locks = self._books.lock_names(past.job)
        store = archive if desk.shared else self._books.own_store
        is_ours_to_judge = bool(locks) if desk.shared else last.host == HOST or not self._books.archive.shared
        if not is_ours_to_judge or not (locks or last.start < self._began - 1):
            return
        holders = store.holders(locks[0]) if locks else None
        orphan = left_over(holders)
        if holders is not None and not orphan:
            return
        latest = History(archive.notes([f"{catalog.HISTORY}/{past.job.name}"])[0]).last_run()
        if latest and latest.id == last.id and latest.outcome == RUNNING:  # it has not ended just now
            past.died = as_dead(last, "pp_cron")
            if orphan:
                past.died.reason += f"; it goes on as pid {orphan.pid}, with no timeout"
            self._owe_again(store, past, last)

    def _owe_again(self, store: Store, past: _Past, died: Entry) -> None:
        """A catch_up run that was cut short is made up for, and its daemon could not say so."""
        if past.job.catch_up and died.scheduled and is_run_id(died.id):
            when = int(died.scheduled)
            claim = Claim(past.job.name, when, when, catch_up=True, counted=False, late=False, run_id=died.id)
            store.settle(claim, CUT_SHORT)
            (past.progress,) = store.progress([past.job.name])

    def _apply(self, pasts: list[_Past]) -> None:
        self._is_first = False
        for past in pasts:
            job = past.job
            if self._unrecalled.get(job.name) is not job:  # it has changed again
                continue
            del self._unrecalled[job.name]
            if job.name in self._planner.jobs:
                self._take_up(past)
        if self._unrecalled:
            self._ask()
            return
        self._asking = False
        self._write_catalog()

    def _take_up(self, past: _Past) -> None:
        job = self._planner.jobs[past.job.name]
        self._counted.add(job.name)
        is_new = self._listings.pop(job.name, None) is None  # or else a reload has changed its schedule
        if past.totals:
            tally = self._site.tallies[job.name]
            tally.add_totals(past.totals)
            tally.last_success = tally.last_success or past.last_success
        if past.died:
            self._site.log.say("error", "failed", f"failed: {past.died.reason}", job.name)
            self._site.count(job, past.died)
            self._books.add_history(job, past.died)
            self._books.keep_output(job, b"[its output was lost with pp_cron]\n", [catalog.OUTPUT, catalog.FAILURE])
            self._site.tell(job, past.died, new_run_id(), Tail(1), past.died.scheduled or past.died.start)
        desk = self._books.desk_of(job)
        if is_new and (desk.shared or self._books.state_folder):  # a store in memory knows nothing of earlier runs
            self._planner.resume(job, past.progress, past.listed, past.last_next)
        if job.repeat and past.progress:
            if past.progress.runs >= job.repeat:
                self._first_times.pop(job.name, None)
            self._planner.note_runs(job, max(past.progress.runs, self._site.tallies[job.name].begun))

    def _write_catalog(self) -> None:
        """A job keeps the time at which it was first to run: that run may yet be cut short."""
        listings = {}
        for name, job in self._planner.jobs.items():
            listing = self.listing(job)
            if earlier := self._listings.get(name):
                listing.planned_at = earlier.planned_at
                listing.next = earlier.next
            elif job.catch_up and (first := self._first_times.get(name)):
                listing.next = min(first, listing.next or first)
            listings[name] = listing
        self._listings = listings
        self._first_times.clear()
        self._books.archive.ask(
            lambda store: catalog.write_catalog(store, self._books.catalog_id, list(listings.values()))
        )
