"""Destinations for a run's lines: the daemon's log, or the job's own log file.

A run waits only a moment for these at its end. They may be shared with noisy jobs, or have a
reader that has stalled, and the job's next run must not be skipped for that. The daemon waits
for the rest before it exits.
"""

import os
import time

from periodic_tools.core.errors import Failure
from periodic_tools.core.jobs.capture import STDERR, STDOUT, Destination
from periodic_tools.core.jobs.outlet import OnWritten, Outlet
from periodic_tools.core.shortcuts import deque
from periodic_tools.cron.logfile import append_to_log, utc_time
lazy from periodic_tools.core.jobs.result import Result
lazy from periodic_tools.core.system.accounts import Account
lazy from periodic_tools.core.system.loop import Loop
lazy from periodic_tools.cron.job import Job
lazy from periodic_tools.cron.log import DaemonLog

KEPT_OUTPUT = 64 << 10  # of a run's end, for --logs and for its hook
LOG_FILE_PATIENCE = 3
_LONGEST_LINE = 1 << 16
_QUIET_RUN = 512 << 10  # a run that writes less is not held back for the sake of noisy ones
_MOMENT = 0.25


class _Lines(Destination):
    """Cuts each stream into whole lines. An overlong one is cut between two characters."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._partial = {STDOUT: b"", STDERR: b""}
        self._written = 0
        self._outlets: list[Outlet] = []

    def write(self, stream: int, data: bytes) -> Outlet | None:
        text = self._partial[stream] + data
        cut = text.rfind(b"\n") + 1
        if len(text) - cut > _LONGEST_LINE:
            cut = _last_character(text)
        self._partial[stream] = text[cut:]
        return self._send(stream, text[:cut]) if cut else None

    def end_stream(self, stream: int) -> None:
        rest = self._partial[stream]
        self._partial[stream] = b""
        if rest:
            self._send(stream, rest + b"\n")

    def flush(self, result: Result, then: OnWritten) -> None:
        def answer(failure: Failure | None = None) -> None:
            if timer.callback:  # the first of the two to come
                timer.cancel()
                then(None)

        outlet = next((each for each in self._outlets if each.backlog), None)
        if outlet is None:
            then(None)
            return
        timer = self._loop.after(_MOMENT, answer)
        outlet.when_written(answer)

    def _send(self, stream: int, text: bytes) -> Outlet | None:
        outlet = self._put(stream, text)
        if outlet not in self._outlets:
            self._outlets.append(outlet)
        self._written += len(text)
        return outlet if outlet.crowded and (self._written > _QUIET_RUN or outlet.overflowing) else None

    def _put(self, stream: int, text: bytes) -> Outlet:
        raise NotImplementedError


class ToLog(_Lines):
    def __init__(self, loop: Loop, log: DaemonLog, job: str, run_id: str, only_stderr: bool = False) -> None:
        super().__init__(loop)
        self.keeps_streams_apart = log.as_json or log.passthrough or only_stderr
        self._log = log
        self._job = job
        self._run_id = run_id
        self._only_stderr = only_stderr

    def write(self, stream: int, data: bytes) -> Outlet | None:
        if self._only_stderr and stream == STDOUT:
            return None
        return self._send(stream, data) if self._log.passthrough else super().write(stream, data)

    def _put(self, stream: int, text: bytes) -> Outlet:
        is_whole = self._log.passthrough or text.endswith(b"\n")
        return self._log.job_output(self._job, self._run_id, stream, text if is_whole else text + b"\n")


class ToLogFile(_Lines):
    """If the file cannot take them, the run's lines go to the daemon's log instead."""

    keeps_streams_apart = False

    def __init__(
        self, loop: Loop, log: DaemonLog, job: Job, run_id: str, outlet: Outlet, account: Account | None
    ) -> None:
        super().__init__(loop)
        self._log = log
        self._job = job
        self._run_id = run_id
        self._outlet = outlet  # each file has its own, so one that blocks delays no other
        self._account = account
        self._unwritten: deque[bytes] = deque()
        self._refused = False  # set by the thread
        self._given_up = False

    def begin_attempt(self, number: int) -> None:
        self._mark(f"started at {utc_time(time.time())}")

    def end_attempt(self, result: Result) -> None:
        now = utc_time(time.time())
        self._mark(f"failed at {now}: {result.reason}" if result.alarming else f"completed at {now}")

    def _mark(self, event: str) -> None:
        if not self._given_up:
            self._send(STDOUT, os.fsencode(f"=== Job '{self._job.name}' {event} ===\n"))

    def _put(self, stream: int, text: bytes) -> Outlet:
        if self._outlet.stalled:
            self._give_up(Failure(f"cannot write {self._job.log_file}: it is not being read"), b"")
        if self._given_up:
            return self._to_log(text)
        self._unwritten.append(text)
        self._outlet.send(self._append, len(text))
        return self._outlet

    def _append(self) -> None:
        """On the thread. It takes all that has gathered, since another user's file costs a fork."""
        if self._refused:
            return
        text = self._take_unwritten()
        try:
            if text and self._account:
                self._account.do(lambda: append_to_log(self._job, text))
            elif text:
                append_to_log(self._job, text)
        except Failure as error:
            failure = error
            self._refused = True
            self._loop.post(lambda: self._give_up(failure, text))

    def _take_unwritten(self) -> bytes:
        pieces = []
        try:
            for _ in range(len(self._unwritten)):
                pieces.append(self._unwritten.popleft())
        except IndexError:  # the loop has given up, and takes them too
            pass
        return b"".join(pieces)

    def _give_up(self, failure: Failure, refused: bytes) -> None:
        if not self._given_up:
            self._given_up = True
            self._log.say(
                "error", "log_file_failed", f"{failure}; its output follows here", self._job.name, run_id=self._run_id
            )
        if text := refused + self._take_unwritten():
            self._to_log(text)

    def _to_log(self, text: bytes) -> Outlet:
        return self._log.job_output(
            self._job.name, self._run_id, STDOUT, text if text.endswith(b"\n") else text + b"\n"
        )


def _last_character(text: bytes) -> int:
    """Where the last UTF-8 character starts, which may be incomplete."""
    start = len(text) - 1
    while start > len(text) - 4 and text[start] & 0xC0 == 0x80:
        start -= 1
    return start
