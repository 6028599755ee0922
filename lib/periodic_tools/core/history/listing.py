"""--history: the runs of some jobs, as a table or as JSON, newest last."""

import os
import time
from heapq import merge
from itertools import islice
lazy from collections.abc import Callable, Iterable, Iterator

from periodic_tools.core.calendar.duration import format_duration
from periodic_tools.core.calendar.period import iso_time
from periodic_tools.core.cli import emit, emit_json
from periodic_tools.core.errors import warn
from periodic_tools.core.history.entries import MARKED, RUNNING, Entry, History, as_dead
from periodic_tools.core.jobs.result import ALARMING, LATER, OK
from periodic_tools.core.terminal import format_table
from periodic_tools.core.values import whole_number

type NamedEntry = tuple[str, Entry]


_USUAL_ROWS = 1000
COLOURS = {OK: "green", MARKED: "green", RUNNING: "yellow", LATER: "yellow"} | dict.fromkeys(ALARMING, "red")
_BAR_WIDTH = 8
_EIGHTHS = " ▏▎▍▌▋▊▉"


def most_runs(option: str | None) -> int:
    """From the value of --last."""
    return _USUAL_ROWS if option is None else whole_number(option, "--last")


def runs_of(
    name: str,
    history: History,
    program: str,
    is_running: Callable[[], bool],
    read_again: Callable[[], History],
    overlaps: bool = False,
) -> Iterator[NamedEntry]:
    """Newest first. The two functions are called only for a run that has no result."""
    may_be_running = True
    for entry in history.newest_first():
        if entry.outcome == RUNNING and may_be_running:
            if is_running():
                entry.duration = max(0, time.time() - entry.start)
            else:  # it may have ended since the history was read
                entry = read_again().result_of(entry) or as_dead(entry, program)
        elif entry.outcome == RUNNING:
            as_dead(entry, program)
        if entry.has_run and not overlaps:
            may_be_running = False
        yield name, entry


def show_history(jobs: Iterable[Iterator[NamedEntry]], most: int, as_json: bool) -> None:
    """`jobs` has the `runs_of` each job."""
    show_runs(newest_runs(jobs, most), most, as_json)


def newest_runs(jobs: Iterable[Iterator[NamedEntry]], most: int) -> list[NamedEntry]:
    """With one more than will be shown, if there is one."""
    return list(islice(merge(*jobs, key=_start, reverse=True), most + 1))


def show_runs(runs: list[NamedEntry], most: int, as_json: bool) -> None:
    if len(runs) > most and os.isatty(2):
        warn(f"these are the last {most} runs; --last shows more")
    del runs[most:]
    runs.reverse()
    runs.sort(key=_start)
    if as_json:
        emit_json([_as_json(name, entry) for name, entry in runs])
    else:
        emit(_table(runs))


def _start(run: NamedEntry) -> float:
    return run[1].start


def _as_json(name: str, entry: Entry) -> dict[str, object]:
    return {
        "name": name,
        "scheduled": None if entry.scheduled is None else iso_time(entry.scheduled),
        "start": iso_time(entry.start) if entry.has_run or entry.outcome == MARKED else None,
        "duration": None if entry.known_duration is None else round(entry.duration, 3),
        "outcome": entry.outcome,
        "status": entry.status,
        "attempts": entry.attempts,
        "host": entry.host,
    }


def _table(runs: list[NamedEntry]) -> str:
    longest: dict[str, float] = {}
    for name, entry in runs:
        longest[name] = max(longest.get(name, 0), entry.duration)
    with_bars = os.isatty(1)
    rows = [["NAME", "OUTCOME", "SCHEDULED", "START", "TOOK", "STATUS", "TRIES", "HOST", ""]]
    for name, entry in runs:
        rows.append(
            [
                name,
                entry.outcome,
                _when(entry.scheduled),
                _when(entry.start) if entry.has_run or entry.outcome == MARKED else "-",
                "-" if entry.known_duration is None else format_duration(entry.duration),
                "-" if entry.status is None else str(entry.status),
                str(entry.attempts or "-"),
                entry.host,
                _bar(entry.duration / longest[name]) if with_bars and entry.duration else "",
            ]
        )
    return format_table(rows, COLOURS)


def _when(moment: float | None) -> str:
    return "-" if moment is None else time.strftime("%m-%d %H:%M:%S", time.localtime(moment))


def _bar(share: float) -> str:
    """Against the job's own longest run, so that one that is getting slower shows."""
    full, eighths = divmod(max(1, round(share * _BAR_WIDTH * 8)), 8)
    return "█" * full + _EIGHTHS[eighths].strip()
