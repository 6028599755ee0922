"""Answers about jobs, as JSON values: their status, their history and their output.

The same code answers in the daemon, and from --state or --store when there is none.
"""

import time
lazy from collections.abc import Callable, Iterator
lazy from datetime import datetime
lazy from typing import Any

from periodic_tools.core.calendar.period import iso_time
from periodic_tools.core.calendar.timetable import LATEST_START
from periodic_tools.core.errors import Failure
from periodic_tools.core.history.entries import RUNNING, Entry, History
from periodic_tools.core.history.listing import NamedEntry, newest_runs, runs_of
from periodic_tools.core.jobs.result import LATER, MISSED, OK, SKIPPED
from periodic_tools.core.jobs.tail import last_lines
from periodic_tools.core.store.holders import left_over
from periodic_tools.cron import catalog
lazy from periodic_tools.core.calendar.zones import find_zone
lazy from periodic_tools.core.store.base import Store

# Calls a function with the store, on whichever thread may do so, and returns its answer.
type Ask = Callable[[Callable[[Store], Any]], Any]


_TAIL_LINES = 10
_JOBS_AT_ONCE = 1000


class Inquiry:
    def __init__(self, ask: Ask, listings: dict[str, catalog.ListedJob], running: dict[str, int] | None) -> None:
        """A daemon gives the attempts that it has `running`, by job. Its listings have the present plan."""
        self._ask = ask
        self._listings = listings
        self._running = running
        self._now = time.time()

    def listing(self, name: str) -> catalog.ListedJob:
        if name not in self._listings:
            raise Failure(f"there is no job called '{name}'")
        return self._listings[name]

    def answer(self, request: dict[str, Any], private: bool = True) -> dict[str, Any]:
        """For the actions status, history and logs. Only a `private` status has commands and output."""
        if request["action"] == "history":
            return {"entries": self._history(request["name"], request["most"])}
        if request["action"] == "logs":
            return {"output": self._output(request["name"], request["failed"])}
        # A daemon puts its own values in place of the first four.
        return {"pid": None, "reload_errors": 0, "bad_files": 0, "passed_over": [], "jobs": self._status(private)}

    def _status(self, private: bool) -> list[dict[str, object]]:
        paused = self._ask(catalog.paused_jobs)
        jobs = [
            self._job_status(listing, history, listing.name in paused) for listing, history in self._histories(None)
        ]
        if private:
            failed = [f"{catalog.FAILURE}/{job['name']}" for job in jobs if job["state"] == "failed"]
            outputs = iter(self._ask(lambda store: store.notes(failed)))
            for job in jobs:
                job["command"] = self._listings[str(job["name"])].command
                lines = last_lines(next(outputs), _TAIL_LINES) if job["state"] == "failed" else []
                job["tail"] = [line.decode(errors="replace") for line in lines]
        return jobs

    def _history(self, name: str | None, most: int) -> list[NamedEntry]:
        return newest_runs([self._runs(listing, history) for listing, history in self._histories(name)], most)

    def _output(self, name: str, failed: bool) -> bytes:
        ((_, history),) = self._histories(name)
        ended = (entry for entry in history.newest_first() if entry.attempts and (entry.alarming or not failed))
        if next(ended, None) is None:
            raise Failure(f"{name} has no {'failed' if failed else 'finished'} run on record")
        kind = catalog.FAILURE if failed else catalog.OUTPUT
        return bytes(self._ask(lambda store: store.notes([f"{kind}/{name}"]))[0])

    def _histories(self, name: str | None) -> Iterator[tuple[catalog.ListedJob, History]]:
        listings = list(self._listings.values()) if name is None else [self.listing(name)]
        for start in range(0, len(listings), _JOBS_AT_ONCE):
            some = listings[start : start + _JOBS_AT_ONCE]
            yield from zip(some, map(History, self._notes(some)), strict=True)

    def _notes(self, listings: list[catalog.ListedJob]) -> list[bytes]:
        names = [f"{catalog.HISTORY}/{listing.name}" for listing in listings]
        return list(self._ask(lambda store: store.notes(names)))

    def _runs(self, listing: catalog.ListedJob, history: History) -> Iterator[NamedEntry]:
        def read_again() -> History:
            return History(self._notes([listing])[0])

        return runs_of(
            listing.name, history, "pp_cron", lambda: self._is_running(listing), read_again, listing.overlaps
        )

    def _is_running(self, listing: catalog.ListedJob) -> bool:
        """For a run without a result. It may be another host's. One that has outlived its daemon will get none."""
        if self._running and listing.name in self._running:
            return True
        if listing.lock:
            holders = self._ask(lambda store: store.holders(listing.lock))
            return holders is not None and not left_over(holders)
        return self._running is None or listing.overlaps

    def _job_status(self, listing: catalog.ListedJob, history: History, paused: bool) -> dict[str, object]:
        recent = _Recent(self._runs(listing, history))
        newest = recent.newest
        next_time = listing.next
        if self._running is None and newest and newest.start + newest.duration + 1 >= listing.planned_at:
            next_time = newest.next
        result = recent.result
        success = result if result and result.outcome == OK else history.last(OK)
        started = recent.running or recent.ran
        totals = history.counts()
        running = (self._running or {}).get(listing.name, int(bool(recent.running)))
        return {
            "name": listing.name,
            "has_own_name": listing.has_own_name,
            "source": listing.source,
            "schedule": listing.schedule,
            "enabled": listing.enabled,
            "running": running,
            "next_run": _format(next_time + listing.offset, listing.zone) if next_time else None,
            "last_result": _describe(result) if result else None,
            "last_start": _format(started.start, listing.zone) if started else None,
            "last_success": _format(success.start + success.duration, listing.zone) if success else None,
            "last_duration": recent.ran.known_duration if recent.ran else None,
            "successes": totals.successes,
            "failures": totals.failures,
            "skipped": totals.skipped,
            "timeouts": totals.timeouts,
            "paused": paused,
            "state": self._state(listing, paused, recent, next_time),
        }

    def _state(self, listing: catalog.ListedJob, paused: bool, recent: _Recent, next_time: float | None) -> str:
        if not listing.enabled:
            return "disabled"
        if paused:
            return "paused"
        verdict = recent.verdict
        is_stuck = recent.skips > 1 and recent.running and recent.running.duration > LATEST_START
        if is_stuck or (verdict and verdict.outcome == MISSED) or self._is_unserved(listing, recent.newest, next_time):
            return "overdue"
        if verdict and verdict.alarming:
            return "failed"
        if recent.running:
            return "running"
        return "ok" if verdict else "waiting"

    def _is_unserved(self, listing: catalog.ListedJob, newest: Entry | None, next_time: float | None) -> bool:
        """No daemon has come to the job's next time, and a start now would be too late for it."""
        if self._running is not None or next_time is None:
            return False
        interval = next_time - (newest.scheduled if newest and newest.scheduled else listing.planned_at)
        return self._now > next_time + listing.offset + min(LATEST_START, max(2, interval))


class _Recent:
    """The newest entry of each sort."""

    def __init__(self, runs: Iterator[NamedEntry]) -> None:
        self.newest: Entry | None = None
        self.running: Entry | None = None
        self.result: Entry | None = None  # it ended, or was missed
        self.ran: Entry | None = None  # it ended
        self.verdict: Entry | None = None  # as `result`, but not a "later"
        self.skips = 0  # since anything else
        for _, entry in runs:
            self.newest = self.newest or entry
            if entry.outcome == SKIPPED:
                self.skips += not (self.running or self.result)
            elif entry.outcome == RUNNING:
                self.running = self.running or entry
            else:
                self.result = self.result or entry
                self.ran = self.ran or (entry if entry.attempts else None)
                self.verdict = self.verdict or (None if entry.outcome == LATER else entry)
            if self.ran and self.verdict:
                break


def stored_inquiry(store: Store, place: str) -> Inquiry:
    listings = catalog.read_catalogs(store)
    if listings is None:
        raise Failure(f"no pp_cron has run with {place}")
    return Inquiry(lambda task: task(store), listings, None)


def _describe(entry: Entry) -> str:
    return entry.outcome if entry.outcome in (OK, LATER, MISSED) else entry.reason


def _format(moment: float, zone: str) -> str:
    if zone == "Local":
        return iso_time(moment)
    if zone == "UTC":
        return time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(moment))
    return datetime.fromtimestamp(moment, find_zone(zone)).isoformat(timespec="seconds")
