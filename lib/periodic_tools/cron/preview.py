"""--test and --next: what the daemon would make of the files, without running anything."""

import os
import time
from datetime import UTC, datetime
from itertools import islice
lazy from collections.abc import Iterator

from periodic_tools.core import cli
from periodic_tools.core.calendar.schedule import Reboot, schedule_surprises
from periodic_tools.core.calendar.timetable import Appointment, Timetable
from periodic_tools.core.errors import warn
from periodic_tools.core.values import whole_number
from periodic_tools.cron.job import Job
lazy from periodic_tools.core.calendar.dates import parse_date
lazy from periodic_tools.core.cli import Arguments
lazy from periodic_tools.cron.sources import Loaded

_END_OF_TIME = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
_LINES_PER_WRITE = 1000


def preview(loaded: Loaded, options: Arguments) -> int:
    """The exit status. It reports the errors in `loaded` itself, which should be read with `checking` set."""
    count = 0 if options["--test"] else whole_number(options["--next"], "--next", most=1_000_000)
    for message in loaded.errors:
        warn(message)
    for message in loaded.warnings:
        warn(f"warning: {message}")
    if loaded.errors:
        return 1
    for path, reason in loaded.passed_over:
        warn(f"warning: {path} is passed over: {reason}")
    if options["--schedule"] is None:
        jobs = [job for job in loaded.jobs.values() if job.enabled]
    else:
        jobs = [_job_for(options["--schedule"])]
    start = _start(jobs, options["--from"])
    _warn_of_idle_jobs(jobs, start)
    if not options["--test"]:
        _print_runs(islice(_coming_runs(jobs, start), count), options["--json"])
    elif loaded.has_idle_path:  # a check of nothing must not pass
        return 1
    elif os.isatty(1):
        cli.emit("ok: 1 job\n" if len(jobs) == 1 else f"ok: {len(jobs)} jobs\n")
    return 0


def _job_for(schedule: str) -> Job:
    job = Job("", 0)
    job.name = " ".join(schedule.split()) or "--schedule"
    job.schedule = schedule
    job.command = ":"
    job.complete(time.time())
    for surprise in schedule_surprises(schedule, crontab=False):
        warn(f"warning: {surprise}")
    return job


def _start(jobs: list[Job], date: str | None) -> float:
    """A date without an offset is in the jobs' zone, if they all have the same."""
    if date is None:
        return time.time()
    zones = {job.times.zone for job in jobs}
    return parse_date(date, time.time(), zones.pop() if len(zones) == 1 else None)


def _warn_of_idle_jobs(jobs: list[Job], start: float) -> None:
    for job in jobs:
        if job.times.next_after(start) is None and not isinstance(job.times, Reboot):
            subject = f"{job.path}: line {job.line}: {job.name}" if job.path else f"the schedule '{job.name}'"
            warn(f"warning: {subject} never runs")


def _coming_runs(jobs: list[Job], now: float) -> Iterator[tuple[str, str]]:
    """Each run's time and name, from the daemon's own timetable, run without waiting."""
    timetable = Timetable(now, 0)
    runs_left = {job.name: job.repeat for job in jobs if job.repeat}
    for job in jobs:
        timetable.add(Appointment(job.name, job.times, job.offset), now)
    while (start := timetable.next_start()) < _END_OF_TIME:
        for entry, _ in timetable.due(start):
            yield entry.schedule.format(start), entry.name
            if entry.name in runs_left:
                runs_left[entry.name] -= 1
                if not runs_left[entry.name]:
                    timetable.remove(entry.name)


def _print_runs(runs: Iterator[tuple[str, str]], as_json: bool) -> None:
    if as_json:
        cli.emit_json([{"time": when, "name": name} for when, name in runs])
        return
    while some := list(islice(runs, _LINES_PER_WRITE)):
        cli.emit("".join(f"{when}\t{name}\n" for when, name in some))
