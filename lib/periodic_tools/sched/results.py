"""What became of each ID: counts, the report, and the lists for --on-finish."""

from __future__ import annotations

import os
import time

from periodic_tools.core import procfs
from periodic_tools.core.batch import EXPIRED, FAILED, OK, OUTCOMES
from periodic_tools.core.errors import attempt, write_all
from periodic_tools.sched.output import temporary_file
from periodic_tools.sched.reader import LONGEST_RECORD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO

    from periodic_tools.core.batch import Job
    from periodic_tools.core.writer import Writer

_NAMED_FAILURES = 10


class Results:
    def __init__(self) -> None:
        self.counts = dict.fromkeys(OUTCOMES, 0)
        self.skipped = 0
        self._failures: list[str] = []
        self._report: tuple[str, int, Writer] | None = None
        self._lists: dict[str, IO[bytes]] = {}
        self._separator = b"\n"

    @property
    def failed(self) -> int:
        return self.counts[FAILED] + self.counts[EXPIRED]

    def report_to(self, path: str, writer: Writer) -> None:
        from json import dumps

        self._quote = dumps
        with attempt("open", path):
            standard = {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}  # to reopen these would truncate them
            fd = standard.get(path) or os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        self._report = path, fd, writer

    def keep_lists(self, separator: bytes) -> None:
        with attempt("create", "a temporary file"):
            self._lists = {outcome: temporary_file() for outcome in OUTCOMES}
        self._separator = b"\0" if separator == b"\0" else b"\n"

    def add(self, job: Job) -> None:
        self.counts[job.outcome] += 1
        if job.outcome in (FAILED, EXPIRED) and len(self._failures) < _NAMED_FAILURES:
            cause = "timed out" if job.outcome == EXPIRED else f"status {job.status}"
            self._failures.append(f"{os.fsdecode(job.id[:100])} ({cause})")
        if self._report or self._lists:
            times = "null", "null"
            if job.attempts:
                times = f"{job.start + time.time() - time.monotonic():.3f}", f"{job.end - job.start:.3f}"
            self._record([job.id], job.outcome, job.status, *times, job.attempts)

    def add_unstarted(self, ids: list[bytes], outcome: str) -> None:
        """In bulk: those that the journal has as done, or that a stopped batch never reached."""
        self.counts[outcome] += len(ids)
        self.skipped += len(ids) if outcome == OK else 0
        if ids:
            self._record(ids, outcome, 0 if outcome == OK else None, "null", "null", 0)

    def summary(self) -> str:
        more = f", and {self.failed - len(self._failures)} more" if self.failed > len(self._failures) else ""
        return f"{self.failed} of {sum(self.counts.values())} jobs failed: {', '.join(self._failures)}{more}"

    def list_arguments(self) -> list[bytes]:
        arguments = []
        for file in self._lists.values():
            text = os.pread(file.fileno(), LONGEST_RECORD + 1, 0)
            if len(text) > LONGEST_RECORD or text.startswith(b"@"):
                arguments.append(f"@{procfs.own_folder()}/fd/{file.fileno()}".encode())
            else:
                arguments.append(text[:-1].replace(self._separator, b" "))
        return arguments

    def _record(self, ids: list[bytes], outcome: str, status: int | None, start: str, took: str, tries: int) -> None:
        if self._report:
            path, fd, writer = self._report
            rest = f'"outcome": "{outcome}", "status": {self._quote(status)}, "start": {start}, "duration": {took}'
            text = "".join(f'{{"id": {self._quote(os.fsdecode(id))}, {rest}, "attempts": {tries}}}\n' for id in ids)

            def write() -> None:
                with attempt("write", path):
                    write_all(fd, text.encode())

            writer.submit(write, len(text))
        if self._lists:
            with attempt("write", "a temporary file"):
                write_all(self._lists[outcome].fileno(), self._separator.join([*ids, b""]))
