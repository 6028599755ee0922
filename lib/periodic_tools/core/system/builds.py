"""All that differs between builds of Python, and between kernels.

conda-forge's and uv's Pythons are compiled against an old C library. They lack memfd_create,
the pidfd calls and posix_spawn's `setsid`, although the system that they run on has them all.
A container's seccomp filter may also refuse the pidfd calls, whatever the build.
"""

import errno
import os
lazy from collections.abc import Sequence

from periodic_tools.core.shortcuts import signal
lazy from periodic_tools.core.system import libc
lazy from periodic_tools.core.system.session_spawn import SessionSpawner

# New system calls have one number on every common architecture.
_PIDFD_SEND_SIGNAL = 424
_PIDFD_OPEN = 434
_MFD_CLOEXEC = 1
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)

_spawner: SessionSpawner | None = None  # once `os` has failed to start a session


def memory_file(name: str) -> int:
    """A file with no path. /proc shows its name among the descriptors of whoever has it."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    return libc.call("memfd_create", os.fsencode(name), _MFD_CLOEXEC)


def open_pidfd(pid: int) -> int | None:
    """A descriptor that becomes readable when the process ends. None if the system gives none."""
    try:
        if hasattr(os, "pidfd_open"):
            return os.pidfd_open(pid)
        return libc.call("syscall", _PIDFD_OPEN, pid, 0)
    except OSError:
        return None


def signal_through(folder: int, number: int) -> bool:
    """Signal the process whose /proc folder this is. False if that way is closed to us."""
    try:
        if hasattr(signal, "pidfd_send_signal"):
            signal.pidfd_send_signal(folder, number)
        else:
            libc.call("syscall", _PIDFD_SEND_SIGNAL, folder, number, None, 0)
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.EPERM):  # seccomp answers either
            return False
        raise
    return True


def quick_spawn(
    program: str, argv: Sequence[str | bytes], environment: dict[bytes, bytes], fds: dict[int, int], session: bool
) -> int | None:
    """posix_spawn. None if not even the C library can give the child a session."""
    global _spawner
    if session and _spawner:
        return _spawner.spawn(program, argv, environment, fds)
    try:
        return os.posix_spawn(
            program,
            argv if isinstance(argv, list) else list(argv),
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in fds.items()],
            setsid=session,
            setsigdef=_IGNORED_BY_PYTHON,
            setsigmask=(),
        )
    except NotImplementedError:
        try:
            _spawner = SessionSpawner(_IGNORED_BY_PYTHON)
        except OSError:  # glibc before 2.26
            return None
        return _spawner.spawn(program, argv, environment, fds)
