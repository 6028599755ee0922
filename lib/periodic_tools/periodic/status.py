"""periodic --status: did it run, what failed, what comes next."""

from __future__ import annotations

import os
import time

from periodic_tools.core.calendar.duration import format_duration
from periodic_tools.core.calendar.period import iso_time, next_period_start
from periodic_tools.core.cli import emit, emit_json
from periodic_tools.core.errors import printable
from periodic_tools.core.terminal import format_table, paint, short_time
from periodic_tools.periodic.history import FAILED, HOST, KEPT, MARKED, STARTED, SUCCEEDED, History, Record
from periodic_tools.periodic.log import last_lines
from periodic_tools.periodic.screen import indent_output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.periodic.parts import Part
    from periodic_tools.periodic.plan import Plan

_COLOURS = {"done": "green", "running": "yellow", "failed": "red", "blocked": "red"}
_TAIL_LINES = 10


class Row:
    def __init__(self, part: Part, history: History, plan: Plan) -> None:
        self.part, self.strip, self.last = part, history.strip, history.last()
        self.state = "done" if part.done else "due"
        self.next_due = plan.now
        self.last_success: float | None = None
        if success := self.last if self.last and self.last.kind == SUCCEEDED else history.last(SUCCEEDED + MARKED):
            self.last_success = success.start + success.duration
        elif part.done_keys and not plan.settings.store:
            self.last_success = os.path.getmtime(part.marker)
        if self.last and self.last.kind == STARTED:
            self._settle_unfinished(self.last, plan)
        elif self.last and self.last.kind == FAILED:
            self.state = "failed"

    def _settle_unfinished(self, started: Record, plan: Plan) -> None:
        if plan.store.holders(plan.ledger.part_lock(self.part)) is not None:
            self.state, started.duration = "running", max(0, plan.now - started.start)
            return
        # It may have ended since we read its history and marker.
        self.last = History(plan.store.notes([plan.ledger.history(self.part)])[0]).last() or started
        if plan.store.is_done(self.part.marker, self.part.key) or self.last.kind == SUCCEEDED:
            self.state = "done"
            return
        if self.last.kind == STARTED:
            self.last.status, self.last.reason, self.last.last = 1, "periodic died while it ran", -1
        self.state, self.strip = "failed", (self.strip + FAILED)[-KEPT:]

    def tail(self) -> list[bytes]:
        if not self.last or self.last.host != HOST:
            return []
        try:
            with open(self.last.log, "rb") as log:
                end = self.last.last if self.last.last >= 0 else log.seek(0, os.SEEK_END)
                return last_lines(log.fileno(), self.last.first, end, _TAIL_LINES).splitlines()
        except OSError:  # pruned, or not ours to read
            return []


def survey(plan: Plan) -> list[Row]:
    notes = plan.store.notes([plan.ledger.history(part) for part in plan.parts])
    rows = [Row(part, History(note), plan) for part, note in zip(plan.parts, notes, strict=True)]
    frequencies = {folder.frequency for folder in plan.settings.folders}
    next_starts = {each: _not_before(plan, each, next_period_start(each, plan.now)) for each in frequencies}
    blocked = False
    for row in rows:
        if row.state == "done":
            row.next_due = next_starts[row.part.folder.frequency]
        elif row.state != "running" and plan.is_held_back(row.part):
            row.next_due = _not_before(plan, row.part.folder.frequency, plan.now)
        if row.state == "due" and blocked:
            row.state = "blocked"
        blocked |= row.state == "failed" and not plan.settings.keep_going
    return rows


def show_status(plan: Plan, as_json: bool) -> int:
    rows = survey(plan)
    missing = [folder.path for folder in plan.listing.missing]
    if as_json:
        emit_json({"parts": [_as_json(row) for row in rows], "missing_folders": missing})
    else:
        emit(_table(rows, plan.now) + "".join(map(_explain_failure, rows)))
        for path in missing:
            emit(f"\n{paint('missing', 'red')}: the folder {printable(path)}\n")
        for file in plan.listing.files + plan.listing.passed_over():
            if not file.marker:
                emit(f"{printable(file.path)} does not run: {file.skip}\n")
    return int(bool(missing) or any(row.state == "failed" for row in rows))


def _not_before(plan: Plan, frequency: str, moment: float) -> float:
    if frequency == "hour":
        return moment
    return max(moment, time.mktime((*time.localtime(moment)[:3], *plan.settings.not_before, 0, 0, 0, -1)))


def _table(rows: list[Row], now: float) -> str:
    table = [["PART", "STATE", "LAST OK", "TOOK", "NEXT DUE", "HISTORY"]]
    folder = None
    for row in rows:
        if row.part.folder is not folder:
            folder = row.part.folder
            table.append([f"{folder.path}:{folder.frequency}"])
        last_ok = short_time(row.last_success, now) if row.last_success else "never"
        took = format_duration(row.last.duration) if row.last and row.last.duration else "-"
        next_due = "now" if row.next_due <= now else short_time(row.next_due, now)
        table.append([f"  {row.part.name}", row.state, last_ok, took, next_due, row.strip])
    return format_table(table, _COLOURS)


def _explain_failure(row: Row) -> str:
    if row.state != "failed" or not row.last:
        return ""
    heading = f"{printable(row.part.name)} failed on {short_time(row.last.start, time.time())} ({row.last.reason})"
    place = "" if row.last.host == HOST else f" on {row.last.host}"
    return f"\n{paint(heading, 'red')}\n{indent_output(row.tail())}log: {row.last.log}{place}\n"


def _as_json(row: Row) -> dict[str, object]:
    last, failed = row.last, row.state == "failed"
    return {
        "part": row.part.path,
        "frequency": row.part.folder.frequency,
        "state": row.state,
        "last_success": row.last_success and iso_time(row.last_success),
        "duration": last and last.duration,
        "status": last.status if last and row.state != "running" else None,
        "next_due": iso_time(row.next_due),
        "history": row.strip,
        "log": last and last.log,
        "host": last and last.host,
        "reason": last.reason if last and failed else None,
        "tail": [line.decode(errors="replace") for line in row.tail()] if failed else [],
    }
