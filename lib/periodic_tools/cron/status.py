"""--status for a person."""

import os
import time
from datetime import datetime
lazy from typing import Any

from periodic_tools.core.calendar.duration import format_duration
from periodic_tools.core.errors import printable
from periodic_tools.core.terminal import format_table, indent_output, paint, short_time, shorten, width

_LONGEST_RESULT = 23
_HEADER = ["JOB", "LAST RESULT", "LAST START", "TOOK", "NEXT RUN", "RUNNING"]


def format_status(status: dict[str, Any]) -> str:
    jobs = status["jobs"]
    text = _table(jobs)
    for job in jobs:
        if job["state"] == "failed":
            heading = printable(f"{job['name']} failed ({job['last_result']})")
            text += f"\n{paint(heading, 'red')}\n{indent_output(job['tail'])}"
    remarks = [printable(f"{each['path']} is passed over: {each['reason']}") for each in status["passed_over"]]
    if status["bad_files"]:
        remarks.append("A changed file was refused, and its last good version runs. See the log, or pp_cron --test.")
    if "store_error" in status:
        remarks.append(printable(f"The results are missing: {status['store_error']}"))
    return text + "".join(f"\n{remark}\n" for remark in remarks)


def _table(jobs: list[dict[str, Any]]) -> str:
    """A terminal has no room for the schedule and command in columns, so there they get a line of their own."""
    now = time.time()
    rows = [_row(job, now) for job in jobs]
    colours = {row[1]: {"ok": "green", "later": "yellow"}.get(row[1], "red") for row in rows if row[1] != "-"}
    if not os.isatty(1):
        for row, job in zip(rows, jobs, strict=True):
            row += [printable(job["schedule"]), printable(job["command"])]
        return format_table([[*_HEADER, "SCHEDULE", "COMMAND"], *rows], colours)
    header, *lines = format_table([_HEADER, *rows], colours).splitlines()
    details = (shorten(printable(f"  {job['schedule']}  {job['command']}"), width(1)) for job in jobs)
    return (
        header
        + "\n"
        + "".join(f"{line}\n{paint(detail, 'dim')}\n" for line, detail in zip(lines, details, strict=True))
    )


def _row(job: dict[str, Any], now: float) -> list[str]:
    line = job["source"].rpartition(":")[2]
    next_run = _when(job["next_run"], now)
    if job["state"] in ("disabled", "paused"):
        next_run = job["state"]
    elif job["state"] == "overdue":
        next_run += " (overdue)"
    return [
        job["name"] if job["has_own_name"] else f"{job['name']} (line {line})",
        (job["last_result"] or "-")[:_LONGEST_RESULT],
        _when(job["last_start"], now),
        "-" if job["last_duration"] is None else format_duration(job["last_duration"]),
        next_run,
        str(job["running"] or "-"),
    ]


def _when(text: str | None, now: float) -> str:
    if not text:
        return "-"
    moment = datetime.fromisoformat(text).timestamp()
    return time.strftime("%H:%M:%S", time.localtime(moment)) if abs(moment - now) < 3600 else short_time(moment, now)
