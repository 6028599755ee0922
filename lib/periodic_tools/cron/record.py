"""What the daemon knows of each job's runs. It is kept by name, so it outlasts a reload."""

from __future__ import annotations

from bisect import bisect_left

BUCKETS = (0.1, 0.5, 1, 5, 10, 30, 60, 120, 300)


class Record:
    """Defaults are class attributes: most of a large crontab's jobs have not run yet."""

    active = 0  # runs that count for overlap: those that await a retry too
    running = begun = successes = failures = skipped = timeouts = 0
    seconds = 0.0
    served = 0.0  # every slot up to here has had its run begun
    buckets: tuple[int, ...] = (0,) * (len(BUCKETS) + 1)
    last_result: str | None = None
    last_start: float | None = None
    last_success: float | None = None
    last_duration: float | None = None

    def count(self, failure: str, duration: float, now: float) -> None:
        at = bisect_left(BUCKETS, duration)
        self.buckets = (*self.buckets[:at], self.buckets[at] + 1, *self.buckets[at + 1 :])
        self.seconds += duration
        self.last_result, self.last_duration = failure or "ok", duration
        if failure:
            self.failures += 1
        else:
            self.successes, self.last_success = self.successes + 1, now
