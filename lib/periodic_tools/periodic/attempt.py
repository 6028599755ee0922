"""One attempt at one part: its output, its marker, its lines in the log and the history."""

from __future__ import annotations

import os
import time

from periodic_tools.core.calendar.duration import format_duration
from periodic_tools.core.errors import Failure, copy_range, write_all
from periodic_tools.periodic import history
from periodic_tools.periodic.log import last_lines

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.durable import Replacement
    from periodic_tools.core.lock import Lock
    from periodic_tools.core.supervisor import Child
    from periodic_tools.periodic.log import Log
    from periodic_tools.periodic.parts import Part
    from periodic_tools.periodic.plan import Plan


class Attempt:
    child: Child
    descriptors: dict[int, int]

    def __init__(self, part: Part, plan: Plan, log: Log) -> None:
        self.part = part
        self.lock: Lock | None = None
        self.status, self.reason, self.tail = 0, "", b""
        self._plan, self._log = plan, log
        self._mark: Replacement | None = None
        self._history = plan.ledger.history(part)
        self._record = history.Record(history.STARTED, 0, log.path)
        self._side_files: dict[int, tuple[str, int]] = {}

    @property
    def details(self) -> str:
        if self.reason.startswith("timed out after"):
            return self.reason
        return ", ".join(filter(None, [self.reason, format_duration(self._record.duration)]))

    def begin(self, has_siblings: bool) -> None:
        self._log.note(f"run {self.part.path}" + (" (in parallel)" if has_siblings else ""))
        self._record.first, stdout = self._log.flush(), self._log.fd
        self._log.keep_copy(self._record.first)
        if has_siblings:
            self._side_files[1] = self._record.log, stdout = self._log.open_side_file()
            self._record.first = 0
        self.descriptors = {1: stdout, 2: stdout} | {fd: fd for fd in (self.lock.fds if self.lock else ())}
        if self._plan.settings.report:  # run-parts keeps the two streams apart
            self._side_files[2] = _, self.descriptors[2] = self._log.open_side_file()
        self._record.start, self._began = time.time(), time.monotonic()
        history.add_record(self._plan.store, self._history, self._record)

    def prepare_marker(self) -> None:
        """While the part runs, we have time."""
        try:
            self._mark = self._plan.store.prepare_mark(self.part.marker, self.part.key)
        except Failure:  # the part may yet free some space
            self._mark = None

    def conclude(self, status: int, reason: str) -> bool:
        """Record the result, the marker first. False if something could not be written."""
        self._record.duration = time.monotonic() - self._began
        self.status, self.reason = status, reason
        all_written = True
        for write in (self._write_marker, self._write_log, self._write_history):
            try:
                write()
            except Failure as failure:
                all_written = False
                if not self.status:
                    self.status, self.reason = 1, str(failure)
        return all_written

    def _write_marker(self) -> None:
        if self._mark and self.status:
            self._mark.discard()
        elif self._mark:
            try:
                self._mark.commit()
                return
            except Failure:  # the part may have emptied the marker folder
                pass
        if not self.status:
            self._plan.store.mark_done(self.part.marker, self.part.key)

    def _write_log(self) -> None:
        self._gather_output()
        self._log.note(f"{'FAIL' if self.status else 'ok'} {self.part.path} ({self.details})")
        if self.status:
            self.tail = last_lines(self._log.fd, self._record.first, self._record.last, self._plan.settings.fail_tail)
        if self.tail:
            self._log.note(f"the last lines of {self.part.path}:")
        self._log.flush(self.tail)

    def _write_history(self) -> None:
        self._record.kind = history.FAILED if self.status else history.SUCCEEDED
        self._record.status, self._record.reason = self.status, self.reason
        history.add_record(self._plan.store, self._history, self._record)

    def _gather_output(self) -> None:
        record, log = self._record, self._log
        record.first = log.restore() or record.first
        if 1 in self._side_files:
            log.note(f"output of {self.part.path}:")
            record.log, record.first = log.path, log.flush()
            log.absorb(*self._side_files[1])
        record.last = stdout_end = log.size()
        if 2 in self._side_files:
            log.absorb(*self._side_files[2])
            record.last = log.size()
            self._report(stdout_end)

    def _report(self, stdout_end: int) -> None:
        heading = os.fsencode(f"{self.part.folder.written}/{self.part.name}:\n")
        for fd, start, end in ((1, self._record.first, stdout_end), (2, stdout_end, self._record.last)):
            if start < end:
                try:
                    write_all(fd, heading)
                    copy_range(self._log.fd, start, end, fd)
                except OSError:  # the log has it, and the other parts must still run
                    return
                heading = b""
