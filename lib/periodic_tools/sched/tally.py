"""What became of each ID: counts, the report, and the lists for --on-finish."""

import os
lazy from collections.abc import Iterator
lazy from json import dumps

from periodic_tools.core.errors import Failure, attempt, write_all
from periodic_tools.core.jobs.result import EXPIRED, FAILED, OK, UNDISPATCHED, Result
from periodic_tools.core.system import procfs
from periodic_tools.sched.endings import OUTCOMES
from periodic_tools.sched.records import LONGEST_RECORD
lazy from periodic_tools.core.jobs.console import Printer
lazy from periodic_tools.core.jobs.held import temporary_file

_NAMED_FAILURES = 10
_REPORT_LINE = 120  # bytes, roughly
_LINES_AT_ONCE = 1000


class IdLists:
    """The IDs of each outcome, in temporary files."""

    def __init__(self, separator: bytes) -> None:
        with attempt("create", "a temporary file"):
            self._files = {outcome: temporary_file() for outcome in OUTCOMES}
        self._separator = separator
        self.failure: Failure | None = None

    def add(self, ids: list[bytes], outcome: str) -> None:
        try:
            with attempt("write", "a temporary file for --on-finish"):
                write_all(self._files[outcome].fileno(), self._separator.join([*ids, b""]))
        except Failure as failure:
            self.failure = failure

    def arguments(self) -> list[bytes]:
        arguments = []
        for file in self._files.values():
            text = os.pread(file.fileno(), LONGEST_RECORD + 1, 0)
            if len(text) > LONGEST_RECORD or text.startswith(b"@"):
                arguments.append(f"@{procfs.own_folder()}/fd/{file.fileno()}".encode())
            else:
                arguments.append(text[:-1].replace(self._separator, b" "))
        return arguments


class BatchTally:
    def __init__(self, report: Printer | None = None, lists: IdLists | None = None) -> None:
        self.counts = dict.fromkeys(OUTCOMES, 0)
        self.skipped = 0  # of the OK ones: the journal had them
        self.failed_together = False  # some command failed with several IDs
        self._report = report
        self._lists = lists
        self._failures: list[str] = []

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def failed(self) -> int:
        return self.counts[FAILED] + self.counts[EXPIRED]

    def add(self, ids: list[bytes], result: Result) -> None:
        if not ids:
            return
        self.counts[result.outcome] += len(ids)
        if result.outcome in (FAILED, EXPIRED):
            self.failed_together |= len(ids) > 1
            cause = "timed out" if result.outcome == EXPIRED else f"status {result.status}"
            for id in ids[: _NAMED_FAILURES - len(self._failures)]:
                self._failures.append(f"{os.fsdecode(id[:100])} ({cause})")
        if self._report:
            self._report.print(_report_lines(ids, result), len(ids) * _REPORT_LINE)
        if self._lists:
            self._lists.add(ids, result.outcome)

    def add_skipped(self, ids: list[bytes]) -> None:
        self.skipped += len(ids)
        self.add(ids, Result(OK, 0))

    def add_undispatched(self, ids: list[bytes]) -> None:
        self.add(ids, Result(UNDISPATCHED))

    def summary(self, input_cut_short: bool = False) -> str:
        text = f"{self.failed} of {self.total} jobs failed: {', '.join(self._failures)}"
        if self.failed > len(self._failures):
            text += f", and {self.failed - len(self._failures)} more"
        if self.counts[UNDISPATCHED]:
            text += f"; {self.counts[UNDISPATCHED]} never started"
        if input_cut_short:
            text += "; the rest of the input was not read"
        return text


def _report_lines(ids: list[bytes], result: Result) -> Iterator[bytes]:
    """A generator, so the work is done on the printer's thread."""
    fields = {
        "outcome": result.outcome,
        "status": result.status,
        "start": round(result.start, 3) if result.attempts else None,
        "duration": round(result.duration, 3) if result.attempts else None,
        "attempts": result.attempts,
    }
    rest = dumps(fields).removeprefix("{")
    for start in range(0, len(ids), _LINES_AT_ONCE):
        some = ids[start : start + _LINES_AT_ONCE]
        yield "".join(f'{{"id": {dumps(os.fsdecode(id))}, {rest}\n' for id in some).encode()
