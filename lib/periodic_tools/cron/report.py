"""The daemon's state for others to read: status and metrics. Commands and output stay out of both.

These run on servers' threads, and only read.
"""

from __future__ import annotations

import os
from itertools import accumulate

from periodic_tools.cron.record import BUCKETS, Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from prometheus_client import Metric

    from periodic_tools.cron.daemon import Daemon
    from periodic_tools.cron.job import Job

_NEVER_RAN = Record()


def _rows(daemon: Daemon) -> Iterator[tuple[Job, Record, float | None]]:
    for name, job in daemon.jobs.items():  # a reload replaces this dict, and never changes it
        entry = daemon.timetable.entries.get(name)
        slot = entry and entry.scheduled
        yield job, daemon.records.get(name, _NEVER_RAN), slot + job.offset if slot else None


def status(daemon: Daemon) -> dict[str, object]:
    jobs = [
        {
            "name": job.name,
            "source": f"{job.path}:{job.line}",
            "schedule": job.schedule,
            "enabled": job.enabled,
            "running": record.running,
            "next_run": next_run and job.times.format(next_run),
            "last_result": record.last_result,
            "last_start": record.last_start and job.times.format(record.last_start),
            "last_success": record.last_success and job.times.format(record.last_success),
            "last_duration": record.last_duration and round(record.last_duration, 3),
            "successes": record.successes,
            "failures": record.failures,
            "skipped": record.skipped,
            "timeouts": record.timeouts,
        }
        for job, record, next_run in _rows(daemon)
    ]
    return {"pid": os.getpid(), "reload_errors": daemon.reload_errors, "bad_files": daemon.bad_files, "jobs": jobs}


class Metrics:
    """A collector for prometheus_client."""

    def __init__(self, daemon: Daemon, prefix: str) -> None:
        self._daemon, self._prefix = daemon, prefix

    def collect(self) -> list[Metric]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

        prefix, label = self._prefix, ["job_name"]
        runs = CounterMetricFamily(f"{prefix}executions", "Finished runs.", labels=[*label, "status"])
        skipped = CounterMetricFamily(f"{prefix}skipped", "Runs skipped because the last was going.", labels=label)
        timeouts = CounterMetricFamily(f"{prefix}timeout", "Runs ended by their timeout.", labels=label)
        durations = HistogramMetricFamily(f"{prefix}execution_duration_seconds", "How long runs took.", labels=label)
        running = GaugeMetricFamily(f"{prefix}running_jobs", "Runs in progress.", labels=label)
        success = GaugeMetricFamily(f"{prefix}last_success_timestamp_seconds", "The last success.", labels=label)
        upcoming = GaugeMetricFamily(f"{prefix}next_run_timestamp_seconds", "The next run.", labels=label)
        bounds = [*map(str, BUCKETS), "+Inf"]
        for job, record, next_run in _rows(self._daemon):
            name = [os.fsencode(job.name).decode(errors="backslashreplace")]
            runs.add_metric([*name, "success"], record.successes)
            runs.add_metric([*name, "failure"], record.failures)
            skipped.add_metric(name, record.skipped)
            timeouts.add_metric(name, record.timeouts)
            durations.add_metric(name, list(zip(bounds, accumulate(record.buckets), strict=True)), record.seconds)
            running.add_metric(name, record.running)
            success.add_metric(name, record.last_success or 0)
            if next_run:
                upcoming.add_metric(name, next_run)
        errors = CounterMetricFamily(f"{prefix}reload_errors", "Bad files met on reload.", self._daemon.reload_errors)
        return [runs, skipped, timeouts, durations, running, success, upcoming, errors]
