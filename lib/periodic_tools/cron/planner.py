"""Which job runs when: the timetable, kept right across reloads and restarts.

A job is first planned from the present. The store may then show that it owes a run from before
the daemon started, and its plan is moved back to that time. `due` treats it like any other time
that has passed, as after a suspend:

- With catch_up, the job runs once for all that have passed.
- Otherwise the latest runs if it is under five minutes old, and the earlier ones are missed.
"""

import select
import time
lazy from collections.abc import Iterator

from periodic_tools.core.calendar.schedule import Reboot
from periodic_tools.core.calendar.timetable import LATEST_START, Appointment, Timetable, is_relative
from periodic_tools.core.store.progress import Claim, Progress
lazy from periodic_tools.cron.catalog import ListedJob
lazy from periodic_tools.cron.job import Job

_REMEMBERED_FOR = 600  # a job that is back within this time has only been out of a half-written file
LEAD = 0.002  # a run is made ready this long before its time, which hides the cost of its claim and its lock


class Occasion:
    """Why a job is to run now."""

    def __init__(
        self, scheduled: float, claim: Claim | None, *, must_win: bool = False, missed: str = "", by_hand: bool = False
    ) -> None:
        self.scheduled = scheduled
        self.claim = claim
        self.must_win = must_win  # False where the clock does not say which run this is, as with @reboot
        self.missed = missed  # if set, it is too late: whoever wins the claim only reports this
        self.by_hand = by_hand


class _Departed:
    def __init__(self, job: Job, scheduled: float | None) -> None:
        self.timing = _timing(job)
        self.scheduled = scheduled
        self.forget_at = time.monotonic() + _REMEMBERED_FOR


class Planner:
    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}  # a reload replaces this dict, and never changes it
        self.timetable = Timetable(time.time(), time.monotonic())
        self._departed: dict[str, _Departed] = {}

    def next_time(self, name: str) -> float | None:
        entry = self.timetable.entries.get(name)
        return entry.scheduled if entry else None

    def load(self, jobs: dict[str, Job], now: float) -> list[Job]:
        """Returns the jobs that are planned anew. The others keep their timing."""
        before = self.jobs
        self.jobs = jobs
        for name in before.keys() - jobs.keys():
            self._departed[name] = _Departed(before[name], self.next_time(name))
            self.timetable.remove(name)
        planned = []
        for name, job in jobs.items():
            departed = self._departed.pop(name, None)
            if name in before and _timing(before[name]) == _timing(job):
                continue
            is_back = departed and departed.timing == _timing(job)
            self._plan(job, now, departed.scheduled if departed and is_back else None)
            planned.append(job)
        return planned

    def long_gone(self) -> list[str]:
        """The names that can be forgotten now."""
        names = [name for name, departed in self._departed.items() if departed.forget_at < time.monotonic()]
        for name in names:
            del self._departed[name]
        return names

    def resume(self, job: Job, progress: Progress | None, listed: ListedJob | None, last_next: float | None) -> None:
        """Take up where an earlier daemon left off. `last_next` is the next time that the job's history gives."""
        now = time.time()
        owed = _owed(job, progress, listed, last_next, now)
        if not owed:
            return
        has_passed = owed + job.offset <= now
        keeps_its_rhythm = is_relative(job.times) and owed < (self.next_time(job.name) or 0)
        if has_passed or keeps_its_rhythm:
            self._plan(job, now, owed)

    def note_runs(self, job: Job, runs: int) -> None:
        """A job with `repeat` is planned while it has runs left."""
        if job.repeat and self.jobs.get(job.name) is job:
            if runs >= job.repeat:
                self.timetable.remove(job.name)
            elif job.name not in self.timetable.entries:
                self._plan(job, time.time(), None)

    def at_start(self, now: float) -> Iterator[tuple[Job, Occasion]]:
        for job in self.jobs.values():
            if job.enabled and (job.run_at_start or isinstance(job.times, Reboot)):
                is_counted = job.repeat and isinstance(job.times, Reboot)
                yield job, Occasion(now, _claim(job, now, now, now) if is_counted else None)

    def due(self, now: float) -> Iterator[tuple[Job, list[Occasion]]]:
        """The caller may stop early. The jobs that it has not taken stay due."""
        for entry, scheduled in self.timetable.due(now):
            job = self.jobs[entry.name]
            yield job, _occasions(job, scheduled, now - job.offset)

    def _plan(self, job: Job, now: float, first: float | None) -> None:
        self.timetable.remove(job.name)
        if job.enabled:
            self.timetable.add(Appointment(job.name, job.times, job.offset), now, first)


def await_moment(moment: float) -> None:
    """Sit out what is left of the LEAD."""
    left = moment - time.time()
    if 0 < left <= LEAD:
        select.select([], [], [], left)


def zone_name(job: Job) -> str:
    return str(job.times.zone or "Local")


def _owed(
    job: Job, progress: Progress | None, listed: ListedJob | None, last_next: float | None, now: float
) -> float | None:
    """The first scheduled time that no earlier daemon has served."""
    served = progress.served if progress else 0
    if listed is None:
        return job.times.next_after(served) if progress and job.catch_up else None
    if listed.next is None:  # it was disabled, or had finished
        return None
    if (listed.schedule, listed.zone) != (job.schedule, zone_name(job)):
        old_next = max(listed.next, last_next or 0)  # a new schedule owes nothing for the past, unless the old one did
        return old_next if served < old_next <= now else None
    if listed.next > served:
        return listed.next
    return job.times.next_after(served, listed.next)


def _occasions(job: Job, scheduled: float, passed: float) -> list[Occasion]:
    """For the scheduled times from this one up to `passed`."""
    must_win = not is_relative(job.times)
    if job.catch_up:
        through = passed if passed - scheduled >= 1 else scheduled
        return [Occasion(scheduled, _claim(job, scheduled, through, passed), must_win=must_win)]
    occasions = []
    latest = _latest_in_time(job, scheduled, passed)
    if latest != scheduled:
        through = passed if latest is None else latest - 1
        claim = _claim(job, scheduled, through, passed, is_run=False)
        missed = f"missed its runs from {job.times.format(scheduled)} until now"
        occasions.append(Occasion(scheduled, claim, must_win=must_win, missed=missed))
    if latest is not None:
        occasions.append(Occasion(latest, _claim(job, latest, latest, passed), must_win=must_win))
    return occasions


def _claim(job: Job, scheduled: float, through: float, passed: float, is_run: bool = True) -> Claim:
    counted = is_run and bool(job.repeat)
    late = passed - scheduled > 1
    return Claim(job.name, int(scheduled), int(through), catch_up=job.catch_up, counted=counted, late=late)


def _latest_in_time(job: Job, scheduled: float, passed: float) -> float | None:
    """The last scheduled time that has come, unless it is too old to run."""
    if passed - scheduled < 1:
        return scheduled
    latest = None
    following = (
        scheduled if passed - scheduled <= LATEST_START else job.times.next_after(passed - LATEST_START, scheduled)
    )
    while following is not None and following <= passed:
        latest = following
        following = job.times.next_after(latest, latest)
    return latest


def _timing(job: Job) -> tuple[object, ...]:
    """While this stays the same, a reload leaves the job's next run alone."""
    return job.schedule, job.times.zone, job.offset, job.enabled, job.repeat
