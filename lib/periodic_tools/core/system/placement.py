"""Starting a child with a user, folder, umask or limits of its own.

posix_spawn cannot set these, nor with an old C library a session. The subprocess module can, but takes
12 ms to import.
"""

import os
lazy from collections.abc import Sequence

from periodic_tools.core.errors import Failure, cannot
from periodic_tools.core.system.start_failures import SHORTAGES
lazy from periodic_tools.core.system.accounts import Account

_callers_fds: set[int] = set()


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


def full_spawn(
    program: str,
    argv: Sequence[str | bytes],
    environment: dict[bytes, bytes],
    fds: dict[int, int],
    session: bool,
    placement: Placement | None,
) -> int:
    import resource
    import subprocess

    placement = placement or Placement()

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
        if placement.folder and error.filename == placement.folder and error.errno not in SHORTAGES:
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
