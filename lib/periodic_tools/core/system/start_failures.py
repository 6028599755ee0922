"""Why a program did not start, in words that name the fix."""

import errno
import os
from codecs import BOM_UTF8

from periodic_tools.core.errors import Failure, attempt, cannot

SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


class Shortage(Failure):
    """The system is out of processes, memory or descriptors. A later try may work."""


def is_shortage(failure: Failure) -> bool:
    return isinstance(failure.__cause__, OSError) and failure.__cause__.errno in SHORTAGES


def start_failure(program: str, error: OSError) -> Failure:
    if error.errno in SHORTAGES:
        return Shortage(str(cannot("run", program, error)))
    if error.errno != errno.ENOENT:
        return cannot("run", program, error, 126)
    if not os.access(program, os.R_OK):
        return cannot("run", program, error, 127)
    first = _first_line(program)
    if first.endswith(b"\r\n"):
        return Failure(f"cannot run {program}: it has CRLF line ends; convert it with dos2unix", 126)
    interpreter = os.fsdecode(first[2:].strip()) if first.startswith(b"#!") else ""
    return Failure(f"cannot run {program}: its interpreter {interpreter} is missing", 126)


def check_plain_script(program: str, error: OSError) -> None:
    """Raise, unless all that it lacks is a #! line, so that sh should run it."""
    if error.errno != errno.ENOEXEC or program == "/bin/sh":
        raise start_failure(program, error) from error
    if _first_line(program).startswith(BOM_UTF8 + b"#!"):
        raise Failure(f"cannot run {program}: a byte-order mark hides its #! line; remove it", 126)


def _first_line(path: str) -> bytes:
    with attempt("read", path), open(path, "rb") as file:
        return file.readline(256)
