"""/metrics. It runs on the HTTP server's thread, and only reads."""

import os
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from periodic_tools.core.history.entries import BUCKETS
from periodic_tools.cron.daemon import Daemon
from periodic_tools.cron.site import JobCounts

_NEVER_RAN = JobCounts()


class Metrics(Collector):
    def __init__(self, daemon: Daemon, prefix: str) -> None:
        self._daemon = daemon
        self._prefix = prefix

    def collect(self) -> list[Metric]:
        daemon = self._daemon
        prefix = self._prefix
        label = ["job_name"]
        runs = CounterMetricFamily(f"{prefix}executions", "Finished or missed runs.", labels=[*label, "status"])
        skipped = CounterMetricFamily(f"{prefix}skipped", "Runs skipped for an overlap or a pause.", labels=label)
        timeouts = CounterMetricFamily(f"{prefix}timeout", "Runs ended by their timeout.", labels=label)
        durations = HistogramMetricFamily(f"{prefix}execution_duration_seconds", "How long runs took.", labels=label)
        running = GaugeMetricFamily(f"{prefix}running_jobs", "Runs in progress.", labels=label)
        success = GaugeMetricFamily(f"{prefix}last_success_timestamp_seconds", "The last success.", labels=label)
        upcoming = GaugeMetricFamily(f"{prefix}next_run_timestamp_seconds", "The next run.", labels=label)
        bounds = [*map(str, BUCKETS), "+Inf"]
        for job in daemon.planner.jobs.values():
            tally = daemon.site.tallies.get(job.name, _NEVER_RAN)
            name = [os.fsencode(job.name).decode(errors="backslashreplace")]
            runs.add_metric([*name, "success"], tally.successes)
            runs.add_metric([*name, "failure"], tally.failures)
            skipped.add_metric(name, tally.skipped)
            timeouts.add_metric(name, tally.timeouts)
            durations.add_metric(name, list(zip(bounds, accumulate(tally.buckets), strict=True)), tally.seconds)
            running.add_metric(name, tally.running)
            success.add_metric(name, tally.last_success or 0)
            if next_time := daemon.planner.next_time(job.name):
                upcoming.add_metric(name, next_time + job.offset)
        errors = CounterMetricFamily(f"{prefix}reload_errors", "Bad files met on reload.", daemon.reload_errors)
        return [runs, skipped, timeouts, durations, running, success, upcoming, errors]
