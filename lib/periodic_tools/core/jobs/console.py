"""Our own stdout and stderr, and files like them, as outlets.

Each file has one outlet and one thread, however many descriptors lead to it. So lines never
mix under `2>&1`, and a message does not wait behind a stalled stdout that is another file.
"""

import fcntl
import os
import stat
lazy from collections.abc import Callable, Iterable, Iterator

from periodic_tools.core.errors import Failure, cannot, error_line, write_all
from periodic_tools.core.jobs.capture import enlarge
from periodic_tools.core.jobs.held import Spill
from periodic_tools.core.jobs.outlet import Outlet
from periodic_tools.core.terminal import CLEAR_LINE
lazy from periodic_tools.core.system.loop import Loop

BROKEN_PIPE = -13  # as a Failure's status: end quietly, by SIGPIPE
_LARGEST_PIECE = 1 << 20


def prefixed(text: bytes, prefix: bytes, mid_line: bool = False) -> Iterator[bytes]:
    """The text with a prefix on each line, in pieces that stay small however long the prefix is."""
    step = max(1, _LARGEST_PIECE // (len(prefix) + 1))
    if text.count(b"\n") < step:
        step = max(1, len(text))
    for start in range(0, len(text), step):
        piece = text[start : start + step]
        opening = b"" if mid_line else prefix
        yield opening + piece[:-1].replace(b"\n", b"\n" + prefix) + piece[-1:]
        mid_line = not piece.endswith(b"\n")


def _is_writable_null(fd: int) -> bool:
    info = os.fstat(fd)
    is_null = stat.S_ISCHR(info.st_mode) and info.st_rdev == os.makedev(1, 3)
    return is_null and fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY


class Printer(Outlet):
    def __init__(self, loop: Loop, fd: int, name: str, on_failure: Callable[[Failure], object]) -> None:
        super().__init__(loop)
        self.fd = fd
        self.used = False  # a job's output has been sent to it
        self.name = name
        self._on_failure = on_failure
        # These two belong to the thread.
        self._mid_line = False
        self._status_shown = False

    def print(self, pieces: Iterable[bytes | memoryview], size: int, tag: bytes = b"") -> None:
        """Write the pieces together. With a tag, they start on a new line, and each line starts with it."""
        self.used = True
        self.send(lambda: self._print(pieces, tag), size)

    def say(self, line: bytes) -> None:
        """A line of our own. Trouble with it must not stop the work."""

        def write() -> None:
            self._write_or_not(b"\n" + line if self._mid_line else line)
            self._mid_line = False

        self.send(write, len(line))

    def show_status(self, render: Callable[[], str]) -> None:
        """A line, such as a progress bar, that the next write takes away. It is rendered on the thread."""

        def write() -> None:
            if not self._mid_line:
                text = render()
                self._write_or_not(os.fsencode(text))
                self._status_shown = bool(text)

        self.send(write)

    def _print(self, pieces: Iterable[bytes | memoryview], tag: bytes) -> None:
        try:
            if tag and self._mid_line:
                self._write(b"\n")
                self._mid_line = False
            for piece in pieces:
                for text in prefixed(bytes(piece), tag, self._mid_line) if tag else [piece]:
                    self._write(text)
                self._mid_line = piece[-1:] != b"\n"
        except OSError as error:
            failure = cannot("write", self.name, error, BROKEN_PIPE if isinstance(error, BrokenPipeError) else 1)
            self._loop.post(lambda: self._on_failure(failure))
            raise failure from error

    def _write(self, data: bytes | memoryview) -> None:
        if self._status_shown:
            self._status_shown = False
            write_all(self.fd, CLEAR_LINE.encode())
        write_all(self.fd, data)

    def _write_or_not(self, data: bytes) -> None:
        try:
            self._write(data)
        except OSError:
            pass


class Console:
    def __init__(self, loop: Loop, on_failure: Callable[[Failure], object]) -> None:
        """`on_failure` hears once from each printer that cannot write."""
        self.spill = Spill()
        self.printers: list[Printer] = []
        self.on_failure = on_failure
        self._loop = loop
        self.stdout = self.printer(1, "the output")
        self.stderr = self.printer(2, "standard error")
        self.stdout_is_null = _is_writable_null(1)
        enlarge(1)

    def printer(self, fd: int, name: str) -> Printer:
        info = os.fstat(fd)
        for printer in self.printers:
            if os.path.samestat(os.fstat(printer.fd), info):
                return printer
        self.printers.append(Printer(self._loop, fd, name, self.on_failure))
        return self.printers[-1]

    def warn(self, message: object) -> None:
        self.stderr.say(error_line(message))

    def drain(self) -> None:
        """Run the loop until all is written."""
        for printer in self.printers:
            answers: list[Failure | None] = []
            printer.when_written(answers.append)
            while not answers:
                self._loop.wait()
