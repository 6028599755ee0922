"""The control FIFO: plain lines, and abort records framed by the bytes 0x02 and 0x03."""

import os
import stat
lazy from collections.abc import Callable

from periodic_tools.core.errors import Failure, attempt
from periodic_tools.core.files import remove_file
from periodic_tools.core.places import Place
from periodic_tools.core.values import whole_number
lazy from periodic_tools.core.system.loop import Loop

_LONGEST_LINE = 1 << 20


def parse_command(line: bytes) -> tuple[str, list[bytes]]:
    """The verb and its operands. A plain `abort` names one ID, which may hold spaces."""
    line = line.removesuffix(b"\r")
    if line.startswith(b"\x02") and line.endswith(b"\x03"):
        if len(words := line[1:-1].split()) > 1 and words[0] == b"abort":
            return "abort", words[1:]
    else:
        verb, _, operand = line.lstrip().partition(b" ")
        if verb.lower() == b"abort" and operand:
            return "abort", [operand]
        if verb.lower() == b"jobs":
            return "jobs", [b"%d" % whole_number(os.fsdecode(operand), "the N of 'jobs N'")]
        if verb.lower() in (b"pause", b"resume") and not operand.strip():
            return verb.lower().decode(), []
    raise Failure(f"cannot obey '{os.fsdecode(line[:80])}'; write abort ID, jobs N, pause or resume")


class Control:
    def __init__(
        self, path: str, loop: Loop, obey: Callable[[str, list[bytes]], object], warn: Callable[[str], object]
    ) -> None:
        self.path = os.path.abspath(path)
        self._loop = loop
        self._obey = obey
        self._warn = warn
        self.created = not os.path.lexists(path)
        with attempt("open", path), Place(path) as place:
            if self.created:
                os.mkfifo(place.name, 0o600, dir_fd=place.folder)
            found = place.resolve()
            if not (found and stat.S_ISFIFO(found.st_mode)):
                raise Failure(f"cannot use {path}: it is not a FIFO")
            flags = os.O_RDWR | os.O_NONBLOCK  # as a writer too, we never see its end
            # For /dev/fd/N, `open` would give a copy of that descriptor, without these flags.
            self._fd = os.open(place.as_path(), flags) if place.in_proc else place.open(flags)
        self._rest = b""
        self._skipping = False
        loop.watch(self._fd, self._read)

    def close(self) -> None:
        self._loop.unwatch(self._fd)
        os.close(self._fd)

    def remove(self) -> None:
        self.close()
        try:
            remove_file(self.path)
        except OSError:  # it is gone already, or the folder is not ours
            return

    def _read(self) -> None:
        try:
            *lines, self._rest = (self._rest + os.read(self._fd, 1 << 16)).split(b"\n")
        except BlockingIOError:
            return
        if lines and self._skipping:
            del lines[0]
            self._skipping = False
        if len(self._rest) > _LONGEST_LINE:
            self._warn(f"{self.path}: a line may be 1 MiB at most")
            self._rest = b""
            self._skipping = True
        for line in filter(bytes.strip, lines):
            try:
                self._obey(*parse_command(line))
            except Failure as failure:
                self._warn(f"{self.path}: {failure}")
