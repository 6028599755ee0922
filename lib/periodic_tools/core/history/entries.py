"""A job's recent runs, kept as a note in the store. It is for people and monitors, and decides nothing.

Each line is an entry, with tabs between its fields:

    kind, start, duration, status, first, last, host, reason, log, scheduled, attempts, next, id

The kind is one character: see _KINDS. `first` and `last` are the output's offsets in the file
`log`, if it is in one. `next` is when the job was to run next. Version 1 ends at `log`. A run
writes a `>` line as it starts, and its result later, with the same id. A `>` without a result
is a run in progress, or one whose supervisor died.

A note that has grown is shortened. What is dropped is added up in a first line of kind `=`, so
that counters outlast a restart: successes, failures, skipped, timeouts, seconds, and the buckets.
"""

import os
lazy from collections.abc import Iterator

from periodic_tools.core.errors import printable
from periodic_tools.core.jobs.result import (
    ABORTED,
    ALARMING,
    EXPIRED,
    FAILED,
    LATER,
    MISSED,
    OK,
    SKIPPED,
    UNFINISHED,
    Judged,
    Result,
)
from periodic_tools.core.names import HOST
lazy from periodic_tools.core.store.base import Store

RUNNING = "running"
MARKED = "marked"  # as done, by hand
BUCKETS = (0.1, 0.5, 1, 5, 10, 30, 60, 120, 300)  # upper bounds of durations
_EMPTY_BUCKETS = (0,) * (len(BUCKETS) + 1)
LARGEST_NOTE = 4096

_KINDS = {
    RUNNING: ">",
    OK: "+",
    MARKED: "m",
    FAILED: "x",
    EXPIRED: "t",
    UNFINISHED: "u",
    ABORTED: "a",
    MISSED: "!",
    LATER: "l",
    SKIPPED: "s",
}
_OUTCOMES = {kind: outcome for outcome, kind in _KINDS.items()}
_TOTALS = "="
_FAILURES = "".join(_KINDS[outcome] for outcome in ALARMING)
_AS_STRIP = str.maketrans("tua>", "xxxx", "!ls=?")
STRIP_LENGTH = 14
_ROOM_PER_ENTRY = 200
_MOST_SKIPS = 5  # so that a stream of skips does not push out the runs
_LONGEST_REASON = 300
_END_UNSEEN = -1  # as `last`


class Entry(Judged):
    __slots__ = ("attempts", "duration", "first", "host", "id", "last", "log", "next", "reason", "scheduled", "start")

    def __init__(self, outcome: str, start: float, scheduled: float | None = None, id: str = "") -> None:
        self.outcome = outcome
        self.start = start
        self.scheduled = scheduled
        self.id = id[:8]
        self.duration = 0.0
        self.status = None
        self.attempts = 0
        self.host = HOST
        self.reason = ""
        self.next: float | None = None
        self.log = ""
        self.first = 0
        self.last = 0

    @property
    def has_run(self) -> bool:
        return bool(self.attempts) or self.outcome == RUNNING

    @property
    def end_is_unseen(self) -> bool:
        """Its supervisor died while it ran."""
        return self.last == _END_UNSEEN

    @property
    def known_duration(self) -> float | None:
        return self.duration if self.has_run and not self.end_is_unseen else None

    def conclude(self, result: Result) -> None:
        """Its duration runs from the first attempt's start to the last one's end."""
        self.outcome = result.outcome
        self.status = result.status
        self.reason = result.reason
        self.attempts = result.attempts
        if result.attempts:
            self.start = result.first_start
            self.duration = max(0, result.start - result.first_start) + result.duration

    def line(self) -> bytes:
        fields = [
            _KINDS[self.outcome],
            str(int(self.start)),
            f"{self.duration:.3f}",
            "" if self.status is None else str(self.status),
            str(self.first),
            str(self.last),
            self.host,
            printable(self.reason[:_LONGEST_REASON]),
            printable(self.log),
            "" if self.scheduled is None else str(int(self.scheduled)),
            str(self.attempts),
            "" if self.next is None else str(int(self.next)),
            self.id,
        ]
        return os.fsencode("\t".join(fields) + "\n")


def parse_entry(line: str) -> Entry | None:
    """None if the line is damaged."""
    try:
        kind, start, duration, status, first, last, host, reason, log, *newer = line.split("\t")
        scheduled, attempts, next_time, id = newer[:4] or ["", "1" if kind in "+x" else "0", "", ""]
        entry = Entry(_OUTCOMES[kind], int(start[:11]), int(scheduled[:11]) if scheduled else None, id)
        entry.duration = int(duration.replace(".", "")[:13]) / 1000
        entry.status = int(status) if status and kind != ">" else None
        entry.first = int(first)
        entry.last = int(last)
        entry.attempts = int(attempts)
        entry.next = int(next_time[:11]) if next_time else None
    except ValueError, KeyError:
        return None
    entry.host = host
    entry.reason = reason
    entry.log = log
    return entry


def _bucket(duration: float) -> int:
    for position, bound in enumerate(BUCKETS):
        if duration <= bound:
            return position
    return len(BUCKETS)


class Totals:
    """Counts over all of a job's runs."""

    __slots__ = ("buckets", "failures", "seconds", "skipped", "successes", "timeouts")

    def __init__(self) -> None:
        self.successes = 0
        self.failures = 0
        self.skipped = 0
        self.timeouts = 0
        self.seconds = 0.0
        self.buckets = _EMPTY_BUCKETS

    def count_outcomes(self, kinds: str) -> None:
        self.successes += kinds.count("+")
        self.failures += sum(map(kinds.count, _FAILURES))
        self.skipped += kinds.count("s")
        self.timeouts += kinds.count("t")

    def add(self, entry: Entry) -> None:
        if entry.outcome == OK:
            self.successes += 1
        else:
            self.count_outcomes(_KINDS[entry.outcome])
        if entry.attempts and not entry.end_is_unseen:
            buckets = list(self.buckets)
            buckets[_bucket(entry.duration)] += 1
            self.buckets = tuple(buckets)
            self.seconds += entry.duration

    def add_totals(self, other: Totals) -> None:
        self.successes += other.successes
        self.failures += other.failures
        self.skipped += other.skipped
        self.timeouts += other.timeouts
        self.seconds += other.seconds
        self.buckets = tuple(map(sum, zip(self.buckets, other.buckets, strict=True)))

    def line(self) -> bytes:
        counts = [self.successes, self.failures, self.skipped, self.timeouts, round(self.seconds * 1000), *self.buckets]
        return "\t".join([_TOTALS, *map(str, counts)]).encode() + b"\n"

    def read(self, line: str) -> None:
        fields = line.split("\t")[1:]
        if len(fields) == 6 + len(BUCKETS) and all(map(str.isdecimal, fields)):
            self.successes, self.failures, self.skipped, self.timeouts, milliseconds, *buckets = map(int, fields)
            self.seconds = milliseconds / 1000
            self.buckets = tuple(buckets)


class History:
    """Lines are parsed only when they are asked for, since a status may cover thousands of jobs."""

    def __init__(self, note: bytes) -> None:
        self._lines = os.fsdecode(note).split("\n")[:-1]  # without a torn last line
        self._kinds = "".join([line[:1] or "?" for line in self._lines])

    def newest_first(self) -> Iterator[Entry]:
        """A run is given once. One that has no result is RUNNING: see `as_dead`."""
        concluded: set[str] = set()
        for position in range(len(self._lines) - 1, -1, -1):
            line = self._lines[position]
            id = line.rpartition("\t")[2] if line.count("\t") > 8 else ""
            if self._kinds[position] != ">":
                concluded.add(id)
            elif (id and id in concluded) or (not id and self._kinds.startswith(("+", "x"), position + 1)):
                continue
            if entry := parse_entry(line):
                yield entry

    def last(self, *outcomes: str) -> Entry | None:
        """The newest line with one of these outcomes, or with any."""
        if not outcomes:
            return next(self.newest_first(), None)
        position = max(self._kinds.rfind(_KINDS[outcome]) for outcome in outcomes)
        return parse_entry(self._lines[position]) if position >= 0 else None

    def last_run(self) -> Entry | None:
        """The newest that started, has failed to, or was marked."""
        return next((entry for entry in self.newest_first() if entry.outcome not in (SKIPPED, MISSED)), None)

    def result_of(self, started: Entry) -> Entry | None:
        """For a RUNNING entry from an earlier reading."""
        results = (entry for entry in self.newest_first() if entry.id == started.id and entry.outcome != RUNNING)
        return next(results, None) if started.id else None

    def strip(self) -> str:
        """For a job that never overlaps: a character for each of its last results, oldest first."""
        kinds = self._kinds.removesuffix(">")
        if ">" in kinds:
            for kind in "+xtual":
                kinds = kinds.replace(">" + kind, kind)
        results = kinds.translate(_AS_STRIP)
        return "".join(filter("+xm".__contains__, results[-STRIP_LENGTH:]))

    def counts(self) -> Totals:
        """Quickly, so without the durations."""
        totals = self._dropped()
        totals.count_outcomes(self._kinds)
        return totals

    def totals(self, before: float) -> Totals:
        """Of the runs that ended before this moment, which is taken to the second."""
        totals = self._dropped()
        for entry in self.newest_first():
            if entry.start + entry.duration < before:
                totals.add(entry)
        return totals

    def shortened(self, kept: int, overlaps: bool = False) -> bytes:
        """The last entries, and the last success and failure however old."""
        totals = self._dropped()
        entries: list[Entry] = []
        skips = 0
        wanted = {"success", "failure"}
        for entry in self.newest_first():
            sort = ""
            if entry.outcome in (OK, MARKED):
                sort = "success"
            elif entry.alarming and entry.has_run:
                sort = "failure"
            skips += entry.outcome == SKIPPED
            is_surplus_skip = entry.outcome == SKIPPED and skips > min(_MOST_SKIPS, kept - 1)
            if entry.outcome == RUNNING and not overlaps and any(each.has_run for each in entries):
                as_dead(entry, "its supervisor")
            if sort in wanted or (len(entries) < kept and not is_surplus_skip):
                entries.append(entry)
                wanted.discard(sort)
            else:
                totals.add(entry)
        return totals.line() + b"".join(entry.line() for entry in reversed(entries))

    def _dropped(self) -> Totals:
        totals = Totals()
        if self._kinds.startswith(_TOTALS):
            totals.read(self._lines[0])
        return totals


def as_dead(entry: Entry, program: str) -> Entry:
    """For a RUNNING entry whose lock is free, or that a later run has followed."""
    entry.outcome = UNFINISHED
    entry.status = 1
    entry.attempts = 1
    entry.reason = f"{program} died while it ran"
    entry.last = _END_UNSEEN  # its output goes on to the log's end
    return entry


def add_entry(store: Store, name: str, entry: Entry, public: bool = False) -> None:
    if store.add_note(name, entry.line(), public) > LARGEST_NOTE and entry.outcome != RUNNING:
        shorten_history(store, name)


def shorten_history(store: Store, name: str, largest: int = LARGEST_NOTE, overlaps: bool = False) -> None:
    """`overlaps` says that the job may run beside itself."""
    (note,) = store.notes([name])
    store.shorten_note(name, note, History(note).shortened(largest // _ROOM_PER_ENTRY, overlaps))
