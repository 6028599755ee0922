"""--status and --check: did it run, what failed, what comes next."""

import os
import time

from periodic_tools.core.calendar.duration import format_duration
from periodic_tools.core.calendar.period import iso_time
from periodic_tools.core.cli import emit, emit_json
from periodic_tools.core.errors import printable
from periodic_tools.core.history.check import report_check
from periodic_tools.core.history.entries import RUNNING, Entry
from periodic_tools.core.jobs.result import FAILED, LATER
from periodic_tools.core.jobs.tail import last_lines
from periodic_tools.core.names import HOST
from periodic_tools.core.terminal import format_table, indent_output, paint, short_time
from periodic_tools.periodic.parts import BROKEN_LINK, MISNAMED
from periodic_tools.periodic.survey import ALARMING_STATES, BLOCKED, DISABLED, DONE, OVERDUE, PartStanding, survey
lazy from periodic_tools.periodic.plan import Plan

_COLOURS = {DONE: "green", RUNNING: "yellow", LATER: "yellow", FAILED: "red", OVERDUE: "red", BLOCKED: "red"}
_TAIL_LINES = 10
_LONGEST_TAIL = 256 << 10


def show_status(plan: Plan, as_json: bool) -> int:
    standings = _chosen_standings(plan)
    inventory = plan.inventory
    missing = [folder.path for folder in inventory.missing]
    shown = {standing.part for standing in standings}
    idle = [file for file in inventory.disabled if file not in shown and plan.is_chosen(file)]
    idle += [file for file in inventory.files if file.skip == BROKEN_LINK] + inventory.passed_over()
    if as_json:
        emit_json(
            {
                "parts": [_as_json(standing, plan) for standing in standings],
                "missing_folders": missing,
                "passed_over": [{"part": file.path, "reason": file.skip} for file in idle],
            }
        )
    else:
        emit(_table(standings, plan) + "".join(map(_explain_failure, standings)))
        emit("".join(f"\n{paint('missing', 'red')}: the folder {printable(path)}\n" for path in missing))
        emit("".join(f"{printable(file.path)} does not run: {file.skip}\n" for file in idle))
        if any(file.skip == MISNAMED for file in idle):
            emit("To choose which names count, see PERIODIC_REGEX in periodic.conf(5), or --regex.\n")
    return 1 if missing or any(standing.state in ALARMING_STATES for standing in standings) else 0


def show_check(plan: Plan, as_json: bool) -> int:
    standings = [standing for standing in _chosen_standings(plan) if standing.state != DISABLED]
    problems = {state: [each.part.as_written for each in standings if each.state == state] for state in ALARMING_STATES}
    problems["missing"] = [folder.path for folder in plan.inventory.missing]
    return report_check(len(standings), "part", problems, as_json)


def _chosen_standings(plan: Plan) -> list[PartStanding]:
    files = [file for file in plan.inventory.files if file.skip != BROKEN_LINK]
    return [standing for standing in survey(plan, files) if plan.is_chosen(standing.part)]


def _next_due(standing: PartStanding, plan: Plan) -> float | None:
    part = standing.part
    if standing.state == DISABLED:
        return None
    if standing.state == DONE:
        moment: float = plan.periods(part.folder).next_start
    elif part.held_back and standing.state != RUNNING:
        moment = plan.now
    else:
        return plan.now
    if not (any(plan.settings.not_before) and part.folder.frequency.follows_days):
        return moment
    return max(moment, time.mktime((*time.localtime(moment)[:3], *plan.settings.not_before, 0, 0, 0, -1)))


def _table(standings: list[PartStanding], plan: Plan) -> str:
    now = plan.now
    table = [["PART", "STATE", "LAST OK", "TOOK", "NEXT DUE", "HISTORY"]]
    folder = None
    for standing in standings:
        if standing.part.folder is not folder:
            folder = standing.part.folder
            table.append([f"{folder.path}:{folder.frequency.label}"])
        last_ok = short_time(standing.last_success, now) if standing.last_success else "never"
        took = format_duration(standing.last.duration) if standing.last and standing.last.duration else "-"
        moment = _next_due(standing, plan)
        next_due = "-" if moment is None else "now" if moment <= now else short_time(moment, now)
        table.append([f"  {standing.part.name}", standing.state, last_ok, took, next_due, standing.strip])
    return format_table(table, _COLOURS)


def _explain_failure(standing: PartStanding) -> str:
    last = standing.last
    if standing.state != FAILED or not last:
        return ""
    heading = f"{printable(standing.part.name)} failed on {short_time(last.start, time.time())} ({last.reason})"
    place = "" if last.host == HOST else f" on {last.host}"
    tail = indent_output([os.fsdecode(line) for line in _tail(last)])
    return f"\n{paint(heading, 'red')}\n{tail}log: {last.log}{place}\n"


def _tail(entry: Entry) -> list[bytes]:
    if entry.host != HOST:
        return []
    try:
        with open(entry.log, "rb") as log:
            end = entry.last if entry.last >= 0 else log.seek(0, os.SEEK_END)
            start = max(entry.first, end - _LONGEST_TAIL)
            return last_lines(os.pread(log.fileno(), max(0, end - start), start), _TAIL_LINES)
    except OSError:  # pruned, or not ours to read
        return []


def _as_json(standing: PartStanding, plan: Plan) -> dict[str, object]:
    last = standing.last
    failure = last if standing.state == FAILED else None
    next_due = _next_due(standing, plan)
    return {
        "part": standing.part.path,
        "frequency": standing.part.folder.frequency.label,
        "state": standing.state,
        "last_success": standing.last_success and iso_time(standing.last_success),
        "duration": last.duration if last and not last.end_is_unseen else None,
        "status": last and last.status,
        "next_due": next_due and iso_time(next_due),
        "history": standing.strip,
        "log": last and last.log,
        "host": last and last.host,
        "reason": failure and failure.reason,
        "tail": [line.decode(errors="replace") for line in _tail(failure)] if failure else [],
    }
