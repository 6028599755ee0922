"""From a part's pipes to the log.

A part never has the log itself, which its `>/dev/stderr` would truncate. It writes into a pipe,
and we append to the log. But a part runs on if we are killed, and its next word must neither
kill it nor be lost. So each pipe has an heir: a shell that holds the pipe's read end, and waits
on a second pipe, the lifeline. When the lifeline closes, the heir becomes a cat into the log.

    the pipe                       what happens
    -----------------------------  -------------------------------------------------------
    reaches its end                The next part gets it, so a sequential run has one heir
    is still held by a daemon      We close the lifeline when we leave, and the heir reads on
    is idle when the run is over   We close the lifeline, and the cat ends at once

The output of a part that runs beside others waits in a side file, and joins the log in one
piece. The heir learns that file's name through the lifeline, and moves it over first.
"""

from __future__ import annotations

import os

from periodic_tools.core import files
from periodic_tools.core.errors import Failure, attempt, write_all
from periodic_tools.core.jobs.capture import Destination, Pipes
from periodic_tools.core.jobs.relay import Relay
from periodic_tools.core.system.spawn import spawn
from periodic_tools.periodic.log import APPENDING, side_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.jobs.outlet import OnWritten
    from periodic_tools.core.jobs.result import Result
    from periodic_tools.core.system.loop import Loop
    from periodic_tools.periodic.log import TickLog

# The lifeline is its stderr, since sh cannot name a descriptor above 9.
_HEIR = """
while read -r line <&2; do id=$line; done
exec 2>/dev/null
[ ! -f "$1$id" ] || { cat "$1$id" && rm -f "$1$id"; }
exec cat
"""
_BLOCK = 1 << 20


class _Heir:
    def __init__(self, reader: int, log: TickLog) -> None:
        theirs: list[int] = []
        listener, self.lifeline = os.pipe()
        try:
            theirs.append(listener)
            theirs.append(_reopen(reader, os.O_RDONLY))  # a copy would share our O_NONBLOCK
            argv = ["sh", "-c", _HEIR, "periodic-log", side_file(log.path, "")]
            environment = {name: value for name, value in os.environb.items() if name == b"PATH"}
            self.pid = spawn(argv, environment, {0: theirs[1], 1: log.fd, 2: listener}, session=True, program="/bin/sh")
        except (Failure, OSError):
            os.close(self.lifeline)
            raise
        finally:
            for fd in theirs:
                os.close(fd)


class InheritedPipes(Pipes):
    def __init__(self, loop: Loop, log: TickLog) -> None:
        super().__init__(loop)
        self._log = log
        self._heirs: dict[int, _Heir] = {}  # by our read end
        self._idle: list[int] = []
        self._living: set[int] = set()  # pids
        self._side_id = ""

    def expect_side_file(self, id: str) -> None:
        """For the next pipe that is made."""
        self._side_id = id

    def make(self) -> tuple[int, int]:
        if not self._idle:
            self._idle.append(self._new_pipe())
        writer = _reopen(self._idle[-1], os.O_WRONLY)
        reader = self._idle.pop()
        if self._side_id:
            self._tell(self._heirs[reader], self._side_id)
            self._side_id = ""
        return reader, writer

    def dispose(self, reader: int) -> None:
        self._idle.append(reader)

    def hand_over(self, reader: int, stream: int) -> None:
        os.close(self._heirs.pop(reader).lifeline)
        os.close(reader)

    def close(self) -> None:
        """Only the heirs of daemons outlive this."""
        self.abandon_strays()
        leaving = {self._heirs[reader].pid for reader in self._idle}
        while self._idle:
            self.hand_over(self._idle.pop(), 0)
        while leaving & self._living:
            self.loop.wait()

    def _new_pipe(self) -> int:
        reader, writer = os.pipe()
        try:
            heir = _Heir(reader, self._log)
        except (Failure, OSError):
            os.close(reader)
            raise
        finally:
            os.close(writer)
        self._heirs[reader] = heir
        self._living.add(heir.pid)
        self.loop.on_exit(heir.pid, lambda code: self._living.discard(heir.pid))
        return reader

    def _tell(self, heir: _Heir, id: str) -> None:
        try:
            os.write(heir.lifeline, f"{id}\n".encode())
        except BrokenPipeError:  # someone has killed it, which matters only if we are killed too
            pass


def _reopen(pipe: int, access: int) -> int:
    return os.open(f"/proc/self/fd/{pipe}", access)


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
