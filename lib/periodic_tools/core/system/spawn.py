"""Starting a child, with the caller's environment and signal handling rather than Python's.

posix_spawn is the quick way. placement.py has the slow one, for what that cannot express.
"""

import fcntl
import os
lazy from collections.abc import Sequence

from periodic_tools.core.errors import Failure, attempt
from periodic_tools.core.system.builds import quick_spawn
lazy from periodic_tools.core.system.placement import Placement, full_spawn
lazy from periodic_tools.core.system.start_failures import check_plain_script

type Environment = dict[bytes, bytes]
type Argv = Sequence[str | bytes]


_FIRST_FD = 10  # shell scripts use 3 to 9 as they please


def parse_environment(block: bytes) -> Environment:
    entries = (entry.partition(b"=") for entry in block.split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


def caller_environment() -> Environment:
    """Our environment as it was at exec, before Python added LC_CTYPE for the C locale."""
    with attempt("read", "/proc/self/environ"), open("/proc/self/environ", "rb", buffering=0) as file:
        return parse_environment(file.readall())


def without_store(environment: Environment) -> Environment:
    """For jobs: their own pp_lock stays local, and they do not see the database's password."""
    return {name: value for name, value in environment.items() if name != b"PERIODIC_STORE"}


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
    hint = "; for shell code, use sh -c" if " " in name else ""
    raise Failure(f"cannot run {name}: command not found{hint}", 127)


def find_bash(environment: Environment) -> str:
    try:
        return find_program("bash", environment)
    except Failure:  # the PATH is for the user's jobs, and need not name our shell
        return find_program("bash", {})


def move_up(fd: int) -> int:
    """Renumber a new descriptor that a child will inherit."""
    if fd >= _FIRST_FD:
        return fd
    try:
        return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _FIRST_FD)
    finally:
        os.close(fd)


def spawn(
    argv: Argv,
    environment: Environment,
    fds: dict[int, int],
    *,
    session: bool = False,
    program: str | None = None,
    placement: Placement | None = None,
) -> int:
    """Start argv and return its pid. `fds` maps the child's numbers to ours; above 2 they must be equal."""
    program = program or find_program(os.fsdecode(argv[0]), environment)
    try:
        pid = None if placement else quick_spawn(program, argv, environment, fds, session)
        if pid is None:
            pid = full_spawn(program, argv, environment, fds, session, placement)
        return pid
    except OSError as error:
        check_plain_script(program, error)
    return spawn(["sh", program, *argv[1:]], environment, fds, session=session, program="/bin/sh", placement=placement)
