"""Where one run's output goes: its log file, the spool, the daemon's log, a mail."""

from __future__ import annotations

import os
import time

from periodic_tools.core.errors import Failure
from periodic_tools.core.mail import LARGEST_BODY, cut_middle
from periodic_tools.cron.files import SpoolEntry, append_to_log, utc_time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.loop import Callback
    from periodic_tools.core.pipes import Pipe
    from periodic_tools.cron.job import Job
    from periodic_tools.cron.run import Runner

_LONGEST_LINE = 1 << 16
_TAIL_LINES = 20


class Output:
    def __init__(self, runner: Runner, job: Job, is_hook: bool = False) -> None:
        self._runner, self._job = runner, job
        self._log_file = "" if is_hook else job.log_file
        self._spool = SpoolEntry(runner.spool, job) if runner.spool and not is_hook else None
        self._discards = job.discards_output and not (is_hook or self._log_file)
        self._partial = {1: b"", 2: b""}
        self._head = self._tail = b""
        self._size = 0
        self._complained = False
        self._pipes: dict[int, Pipe] = {}

    def open(self) -> dict[int, int]:
        """The job's stdout and stderr. One pipe keeps their order, where nothing tells them apart."""
        log, pipes = self._runner.log, self._runner.pipes
        self._pipes[1] = pipes.open(lambda data: self._feed(1, data))
        if self._spool or (not self._log_file and (log.as_json or log.passthrough)):
            self._pipes[2] = pipes.open(lambda data: self._feed(2, data))
        return {1: self._pipes[1].writer, 2: self._pipes.get(2, self._pipes[1]).writer}

    def started(self) -> None:
        for pipe in self._pipes.values():
            pipe.close_writer()
        if self._spool:
            self._on_disk(self._spool.open)
        if self._log_file:
            self._mark(f"started at {utc_time(time.time())}")

    def close_pipes(self) -> None:
        for pipe in self._pipes.values():
            self._runner.pipes.finish(pipe)

    def finished(self, failure: str) -> None:
        self.close_pipes()
        if spool := self._spool:
            self._on_disk(lambda: spool.close(succeeded=not failure))
        if self._log_file:
            self._mark(
                f"failed at {utc_time(time.time())}: {failure}" if failure else f"completed at {utc_time(time.time())}"
            )
        if failure and self._discards and self._size:
            lines = (self._head + self._tail).splitlines()[-_TAIL_LINES:]
            self._runner.log.job_output(self._job.name, 2, b"\n".join(lines) + b"\n")

    def text(self) -> bytes:
        return cut_middle(self._head, self._size - len(self._head) - len(self._tail), self._tail)

    def _mark(self, event: str) -> None:
        self._to_log_file(os.fsencode(f"=== Job '{self._job.name}' {event} ===\n"))

    def _feed(self, fd: int, data: bytes) -> None:
        runner, spool = self._runner, self._spool if fd == 1 else None
        if data and (self._job.mailto or self._discards):
            self._remember(data)
        if data and spool:
            self._on_disk(lambda: spool.write(data), len(data))
        if self._log_file:
            if lines := self._whole_lines(fd, data):
                self._to_log_file(lines)
        elif not (spool or self._discards):
            if lines := data if runner.log.passthrough else self._whole_lines(fd, data):
                runner.log.job_output(self._job.name, fd, lines)
            if data and runner.log.writer.full:
                runner.pipes.pause(self._pipes[fd], runner.log.writer)
        if data and (spool or self._log_file) and runner.disk.full:
            runner.pipes.pause(self._pipes[fd], runner.disk)

    def _whole_lines(self, fd: int, data: bytes) -> bytes:
        text = self._partial[fd] + data
        if not data:
            self._partial[fd] = b""
            return text and text + b"\n"
        cut = text.rfind(b"\n") + 1
        cut = len(text) if len(text) - cut > _LONGEST_LINE else cut
        self._partial[fd] = text[cut:]
        return text[:cut]

    def _remember(self, data: bytes) -> None:
        half = LARGEST_BODY // 2 if self._job.mailto else 4096
        room = half - len(self._head) if self._job.mailto else 0
        self._head, self._tail = self._head + data[:room], (self._tail + data[room:])[-half:]
        self._size += len(data)

    def _to_log_file(self, data: bytes) -> None:
        self._on_disk(lambda: append_to_log(self._job, data), len(data))

    def _on_disk(self, work: Callback, size: int = 0) -> None:
        def guarded() -> None:
            try:
                work()
            except Failure as failure:
                if not self._complained:  # once a run: a full disk must not flood the log too
                    self._complained = True
                    raise Failure(f"{self._job.name}: {failure}") from None

        self._runner.disk.submit(guarded, size)
