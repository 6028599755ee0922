"""--output: a destination that keeps each attempt's stdout in a file.

SPOOL/NAME/ holds stdout-TIME.running, which is renamed to .succeeded or .failed, and the files
last-start, last-success and last-failure, each with the TIME of that attempt. A file that
could not be written whole is never a success, and neither is its run.
"""

import os
import time

from periodic_tools.core.errors import Failure, attempt, write_all
from periodic_tools.core.files import make_folder, open_file, remove_file, rename_file, replace_file
from periodic_tools.core.jobs.capture import STDOUT, Destination
from periodic_tools.core.jobs.result import LATER, OK, Result
from periodic_tools.cron.logfile import utc_time
lazy from periodic_tools.core.jobs.outlet import OnWritten, Outlet
lazy from periodic_tools.core.system.loop import Callback
lazy from periodic_tools.cron.job import Job


class _SpoolFile:
    """One attempt's. Its methods run on the spool's thread."""

    _latest = 0

    def __init__(self, folder: str, job: Job) -> None:
        _SpoolFile._latest = max(_SpoolFile._latest + 1, time.time_ns() // 1000)
        seconds, micros = divmod(_SpoolFile._latest, 10**6)
        self.failure: Failure | None = None
        self._job = job
        self._folder = folder
        self._stamp = f"{utc_time(seconds)[:-1]}.{micros:06}Z"
        self._path = f"{folder}/stdout-{self._stamp}.running"
        self._fd: int | None = None

    def guarded(self, work: Callback) -> None:
        try:
            with attempt("write", self._path):
                work()
        except Failure as failure:
            self.failure = self.failure or failure

    def open(self) -> None:
        make_folder(self._folder)
        self._fd = open_file(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._note("last-start")

    def write(self, data: bytes) -> None:
        if self._fd is not None and not self.failure:
            write_all(self._fd, data)

    def close(self, outcome: str) -> None:
        succeeded = outcome == OK and not self.failure
        fd = self._fd
        self._fd = None
        if fd is not None:
            os.close(fd)
            if outcome != LATER and ("on-success" if succeeded else "on-failure") in self._job.save_output:
                rename_file(self._path, self._path.removesuffix("running") + ("succeeded" if succeeded else "failed"))
            else:
                remove_file(self._path)
        if self._job.keep_output:
            self._prune()
        if outcome != LATER:
            self._note("last-success" if succeeded else "last-failure")

    def _prune(self) -> None:
        names = os.listdir(self._folder)
        ours = [name for name in names if name.startswith("stdout-") and name.endswith(("Z.succeeded", "Z.failed"))]
        for name in sorted(ours)[: -self._job.keep_output]:
            remove_file(f"{self._folder}/{name}")

    def _note(self, name: str) -> None:
        replace_file(f"{self._folder}/{name}", f"{self._stamp}\n".encode(), sync=False)


class ToSpool(Destination):
    def __init__(self, spool: str, outlet: Outlet, job: Job) -> None:
        self._folder = os.path.join(spool, job.name)
        self._outlet = outlet
        self._job = job
        self._file: _SpoolFile | None = None

    def begin_attempt(self, number: int) -> None:
        file = _SpoolFile(self._folder, self._job)
        self._file = file
        self._outlet.send(lambda: file.guarded(file.open))

    def write(self, stream: int, data: bytes) -> Outlet | None:
        file = self._file
        if file and stream == STDOUT:
            self._outlet.send(lambda: file.guarded(lambda: file.write(data)), len(data))
        return self._outlet if self._outlet.crowded else None

    def end_attempt(self, result: Result) -> None:
        file = self._file
        outcome = result.outcome
        if file:
            self._outlet.send(lambda: file.guarded(lambda: file.close(outcome)))

    def flush(self, result: Result, then: OnWritten) -> None:
        self._outlet.when_written(lambda failure: then(failure or (self._file.failure if self._file else None)))
