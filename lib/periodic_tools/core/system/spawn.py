"""Starting a child, with the caller's environment and signal handling rather than Python's.

posix_spawn is the quick way. What it cannot express, a placement or on some builds a session,
goes through the subprocess module, which takes 12 ms to import.
"""

from __future__ import annotations

import errno
import fcntl
import os
from codecs import BOM_UTF8

from periodic_tools.core.errors import Failure, attempt, cannot
from periodic_tools.core.system.builds import quick_spawn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from periodic_tools.core.system.accounts import Account

    Environment = dict[bytes, bytes]
    Argv = Sequence[str | bytes]

_SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_FIRST_FD = 10  # shell scripts use 3 to 9 as they please
_callers_fds: set[int] = set()


class Shortage(Failure):
    """The system is out of processes, memory or descriptors. A later try may work."""


class Placement:
    """What is set in the child alone. None, or no limits, leaves it as ours."""

    def __init__(
        self,
        *,
        account: Account | None = None,
        folder: str | None = None,
        umask: int | None = None,
        limits: dict[int, tuple[int, int]] | None = None,
    ) -> None:
        self.account = None if account is None or account.is_ours else account
        self.folder = folder
        self.umask = umask
        self.limits = limits or {}  # soft and hard, by resource.RLIMIT_...

    def __bool__(self) -> bool:
        return bool(self.account or self.folder or self.umask is not None or self.limits)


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
    """Renumber a descriptor that a child will inherit."""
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
        return pid or _full_spawn(program, argv, environment, fds, session, placement or Placement())
    except OSError as error:
        if error.errno != errno.ENOEXEC or program == "/bin/sh":
            raise start_failure(program, error) from error
    if _first_line(program).startswith(BOM_UTF8 + b"#!"):
        raise Failure(f"cannot run {program}: a byte-order mark hides its #! line; remove it", 126)
    return spawn(["sh", program, *argv[1:]], environment, fds, session=session, program="/bin/sh", placement=placement)


def is_shortage(failure: Failure) -> bool:
    return isinstance(failure.__cause__, OSError) and failure.__cause__.errno in _SHORTAGES


def start_failure(program: str, error: OSError) -> Failure:
    if error.errno in _SHORTAGES:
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


def _full_spawn(
    program: str, argv: Argv, environment: Environment, fds: dict[int, int], session: bool, placement: Placement
) -> int:
    import resource
    import subprocess

    def set_limits() -> None:
        for kind, bounds in placement.limits.items():
            resource.setrlimit(kind, bounds)

    account = placement.account
    callers_fds = [] if account else _inherited_fds()
    try:
        process = subprocess.Popen(
            argv,
            executable=program,
            env=environment,
            stdin=fds.get(0),
            stdout=fds.get(1),
            stderr=fds.get(2),
            pass_fds=[fd for fd in (*fds, *callers_fds) if fd > 2],
            cwd=placement.folder,
            umask=-1 if placement.umask is None else placement.umask,
            preexec_fn=set_limits if placement.limits else None,
            start_new_session=session,
            user=account.uid if account else None,
            group=account.gid if account else None,
            extra_groups=account.groups() if account else None,
        )
    except subprocess.SubprocessError:
        raise Failure(f"cannot run {program}: its limits cannot be set", 126) from None
    except OSError as error:
        if placement.folder and error.filename == placement.folder and error.errno not in _SHORTAGES:
            raise cannot("enter", placement.folder, error) from error
        raise
    process.returncode = 0  # the loop reaps it; Popen must not try
    return process.pid


def _inherited_fds() -> list[int]:
    """What our caller left open for its children, as with `3>log`. Popen would close them."""
    if not _callers_fds:
        _callers_fds.update(map(int, os.listdir("/proc/self/fd")))
    _callers_fds.intersection_update([fd for fd in _callers_fds if _is_inheritable(fd)])
    return list(_callers_fds)


def _is_inheritable(fd: int) -> bool:
    try:
        return os.get_inheritable(fd)
    except OSError:
        return False


def _first_line(path: str) -> bytes:
    with attempt("read", path), open(path, "rb") as file:
        return file.readline(256)
