"""--history and --logs. A part's history says where in which log each run's output lies."""

import os
import time
lazy from collections.abc import Iterator

from periodic_tools.core.cli import emit
from periodic_tools.core.errors import Failure, attempt, printable, warn
from periodic_tools.core.history.entries import RUNNING, Entry, History
from periodic_tools.core.history.listing import runs_of, show_history
from periodic_tools.core.names import HOST
from periodic_tools.periodic.log import side_file
from periodic_tools.periodic.plan import Plan, select
from periodic_tools.periodic.survey import is_running
lazy from periodic_tools.periodic.parts import Part

_FOLLOW_PAUSE = 0.2
_BLOCK = 1 << 20


def list_runs(plan: Plan, most: int, as_json: bool) -> int:
    parts = [file for file in plan.inventory.files if file.marker and plan.is_chosen(file)]
    parts.reverse()  # of the runs that start in one second, a later part's is the newer
    notes = plan.histories(parts)
    show_history([_runs(part, History(note), plan) for part, note in zip(parts, notes, strict=True)], most, as_json)
    return 0


def show_logs(plan: Plan, glob: str, failed: bool, follow: bool) -> int:
    """With several parts, each one's output has a heading, and those with no such run are left out."""
    parts = select([file for file in plan.inventory.files if file.marker], [glob], "--logs")
    found = {part: entry for part in parts if (entry := _last_run(part, plan, failed))}
    if not found:
        raise Failure(f"no {'failure' if failed else 'run'} of '{glob}' is on record")
    status = 0
    for part, entry in found.items():
        if len(parts) > 1:
            emit(f"==> {printable(part.path)} <==\n")
        try:
            _show_output(part, entry, plan, follow)
        except Failure as failure:
            warn(failure)
            status = 1
    return status


def _history(part: Part, plan: Plan) -> History:
    return History(plan.histories([part])[0])


def _runs(part: Part, history: History, plan: Plan) -> Iterator[tuple[str, Entry]]:
    return runs_of(part.path, history, "periodic", lambda: is_running(part, plan), lambda: _history(part, plan))


def _entries(part: Part, plan: Plan) -> Iterator[Entry]:
    return (entry for _, entry in _runs(part, _history(part, plan), plan))


def _last_run(part: Part, plan: Plan, failed: bool) -> Entry | None:
    return next((run for run in _entries(part, plan) if run.has_run and (run.alarming or not failed)), None)


def _show_output(part: Part, entry: Entry, plan: Plan, follow: bool) -> None:
    if entry.host != HOST:
        raise Failure(f"the output of {part.path} is on {entry.host}, in {entry.log}")
    with attempt("read", entry.log):
        try:
            fd = os.open(side_file(entry.log, entry.id), os.O_RDONLY)
            is_side_file = True
        except FileNotFoundError:
            fd = os.open(entry.log, os.O_RDONLY)
            is_side_file = False
    position = 0 if is_side_file else entry.first
    while True:
        end = os.fstat(fd).st_size  # before the next look: while the part runs, all of this is its own
        if entry.outcome == RUNNING:
            entry = next((run for run in _entries(part, plan) if run.id == entry.id and run.has_run), entry)
        if entry.outcome != RUNNING:
            end = os.fstat(fd).st_size if is_side_file or entry.last < 0 else entry.last
        for offset in range(position, end, _BLOCK):
            emit(os.fsdecode(os.pread(fd, min(_BLOCK, end - offset), offset)))
        position = max(position, end)
        if not (follow and entry.outcome == RUNNING):
            break
        time.sleep(_FOLLOW_PAUSE)
    os.close(fd)
