"""Starting a child, with the caller's environment and signal handling rather than Python's."""

from __future__ import annotations

import _signal
import errno
import os
from codecs import BOM_UTF8

from periodic_tools.core.errors import Failure, attempt, cannot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    Environment = dict[bytes, bytes]
    Argv = Sequence[str | bytes]

_IGNORED_BY_PYTHON = (_signal.SIGPIPE, _signal.SIGXFSZ)
_SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


class Shortage(Failure):
    """The system is out of processes, memory or descriptors. A later try may work."""

    PAUSE, PATIENCE = 0.1, 30  # seconds between tries, and until we give up
    TRIES = int(PATIENCE / PAUSE)


def parse_environment(block: bytes) -> Environment:
    entries = (entry.partition(b"=") for entry in block.split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


def caller_environment() -> Environment:
    """Our environment as it was at exec, before Python added LC_CTYPE for the C locale."""
    with open("/proc/self/environ", "rb", buffering=0) as file:
        return parse_environment(file.readall())


def find_program(name: str, environment: Environment) -> str:
    candidates = [name]
    if "/" not in name:
        folders = os.fsdecode(environment.get(b"PATH", b"/usr/local/bin:/usr/bin:/bin")).split(":")
        candidates = [f"{folder or '.'}/{name}" for folder in folders] if name else []
    for path in candidates:
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    if any(map(os.path.exists, candidates)):
        raise Failure(f"cannot run {name}: Permission denied", 126)
    raise Failure(f"cannot run {name}: command not found" + "; for shell code, use sh -c" * (" " in name), 127)


def find_bash(environment: Environment) -> str:
    try:
        return find_program("bash", environment)
    except Failure:  # the PATH is for the user's jobs, and need not name our shell
        return find_program("bash", {})


def spawn(
    argv: Argv,
    environment: Environment,
    descriptors: dict[int, int],
    *,
    session: bool = False,
    program: str | None = None,
) -> int:
    """Start argv and return its pid. `descriptors` maps the child's numbers to ours."""
    program = program or find_program(os.fsdecode(argv[0]), environment)
    try:
        return os.posix_spawn(
            program,
            list(argv),
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in descriptors.items()],
            setsid=session,
            setsigdef=_IGNORED_BY_PYTHON,
            setsigmask=(),
        )
    except OSError as error:
        if error.errno == errno.ENOEXEC and program != "/bin/sh":  # no #! line
            if _first_line(program).startswith(BOM_UTF8 + b"#!"):
                raise Failure(f"cannot run {program}: a byte-order mark hides its #! line; remove it", 126) from None
            return spawn(["sh", program, *argv[1:]], environment, descriptors, session=session, program="/bin/sh")
        raise start_failure(program, error) from error


def start_failure(program: str, error: OSError) -> Failure:
    if error.errno in _SHORTAGES:
        return Shortage(str(cannot("run", program, error)))
    if error.errno == errno.ENOENT and os.access(program, os.R_OK):
        first = _first_line(program)
        cause = f"its interpreter {os.fsdecode(first[2:].strip()) if first.startswith(b'#!') else ''} is missing"
        if first.endswith(b"\r\n"):
            cause = "it has CRLF line ends; convert it with dos2unix"
        return Failure(f"cannot run {program}: {cause}", 126)
    return cannot("run", program, error, 127 if error.errno == errno.ENOENT else 126)


def _first_line(path: str) -> bytes:
    with attempt("read", path), open(path, "rb") as file:
        return file.readline(256)


def shell_status(code: int) -> int:
    """An exit code as a shell reports it: death by signal N (code -N) is 128+N."""
    return code if code >= 0 else 128 - code


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exit status {code}"
    import signal

    return "killed by " + next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
