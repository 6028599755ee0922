"""From a part's pipes to the log.

A part never has the log itself, which its `>/dev/stderr` would truncate. It writes into a pipe,
and we append to the log. If we are killed, the pipe's heir does: see core/jobs/pipes.py.

The output of a part that runs beside others waits in a side file, and joins the log in one
piece. An heir moves all side files over before it passes on anything newer.
"""

import fcntl
import os
import sys

from periodic_tools.core import files
from periodic_tools.core.errors import Failure, attempt, write_all
from periodic_tools.core.jobs.capture import STDERR, STDOUT, Destination
from periodic_tools.core.jobs.pipes import Pipes, pass_on
from periodic_tools.core.jobs.relay import Relay
from periodic_tools.core.system.heir import run_module
from periodic_tools.periodic.log import APPENDING, TickLog, side_file
lazy from periodic_tools.core.jobs.outlet import OnWritten
lazy from periodic_tools.core.jobs.result import Result
lazy from periodic_tools.core.system.supervisor import Supervisor

_BLOCK = 1 << 20


class LogPipes(Pipes):
    def __init__(self, supervisor: Supervisor, log: TickLog) -> None:
        super().__init__(supervisor, dict.fromkeys((STDOUT, STDERR), log.fd))
        self._heirs_output = log.fd
        self._heirs_duty = [*run_module(__name__), side_file(log.path, "")]


class IntoLog(Destination):
    """Output goes to the log as it comes. Once it is flushed, `first` and `last` say where it is."""

    keeps_streams_apart = False

    def __init__(self, log: TickLog) -> None:
        self.first = log.size()
        self.last = self.first
        self.failure: Failure | None = None
        self.is_open = True
        self._log = log

    def write(self, stream: int, data: bytes) -> None:
        try:
            self._append(data)
        except Failure as failure:
            self.failure = self.failure or failure

    def flush(self, result: Result, then: OnWritten) -> None:
        self.is_open = False
        self.last = self._log.size()
        then(self.failure)

    def _append(self, data: bytes) -> None:
        self._log.append(data)


class IntoSideFile(IntoLog):
    """Output waits beside the log, and joins it when the part ends."""

    def __init__(self, log: TickLog, part_path: str, id: str) -> None:
        super().__init__(log)
        self._part_path = part_path
        self._path = side_file(log.path, id)
        with attempt("open", self._path):
            self._fd = files.open_file(self._path, APPENDING, 0o600)

    def flush(self, result: Result, then: OnWritten) -> None:
        try:
            self._join_log()
        except Failure as failure:  # the side file stays, since it has what the log lacks
            self.failure = self.failure or failure
        os.close(self._fd)
        super().flush(result, then)

    def _append(self, data: bytes) -> None:
        if not self.is_open:  # from a daemon that the part has left
            self._log.append(data)
            return
        with attempt("write", self._path):
            write_all(self._fd, data)

    def _join_log(self) -> None:
        self._log.say(f"output of {self._part_path}:")
        self._log.flush()
        self.first = self._log.size()
        with attempt("use", self._path):
            for offset in range(0, os.fstat(self._fd).st_size, _BLOCK):
                self._log.append(os.pread(self._fd, _BLOCK, offset))
            if os.fstat(self._fd).st_nlink:  # the part may have emptied the folder
                files.remove_file(self._path)


class RunPartsReport(Relay):
    """--report. The log has the output too, so a reader that has gone away fails no part."""

    def flush(self, result: Result, then: OnWritten) -> None:
        super().flush(result, lambda failure: then(None))


def _join_side_files(prefix: str) -> None:
    """In an heir, whose stdout is the log. Several may be at it, so each file is locked, and in one order."""
    folder, start = os.path.split(prefix)
    for name in sorted(name for name in os.listdir(folder) if name.startswith(start)):
        path = f"{folder}/{name}"
        try:
            with open(files.open_file(path, os.O_RDWR | os.O_NOFOLLOW), "rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if os.fstat(file.fileno()).st_nlink:
                    while block := file.read(_BLOCK):
                        write_all(1, block)
                    files.remove_file(path)
        except OSError:  # another heir has moved it, or it must stay since the log is full
            continue


if __name__ == "__main__":
    try:
        _join_side_files(sys.argv[1])
    finally:
        pass_on(sys.argv[2:])
