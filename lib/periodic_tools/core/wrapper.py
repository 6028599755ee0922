"""Run one command in the foreground, as if we were not there.

It shares our stdin, terminal and process group. This waits with sigwaitinfo rather than
the loop because only siginfo tells Ctrl-C, which reached the command already, from a
kill(1) that we must pass on.
"""

from __future__ import annotations

import _signal
import os
import time

from periodic_tools.core.errors import TIMED_OUT, Failure
from periodic_tools.core.process import caller_environment, shell_status, spawn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.lock import Lock
    from periodic_tools.core.records import Store

_FROM_KEYBOARD = (_signal.SIGINT, _signal.SIGQUIT)
_FORWARDED = (*_FROM_KEYBOARD, _signal.SIGHUP, _signal.SIGTERM, _signal.SIGUSR1, _signal.SIGUSR2, _signal.SIGALRM)
_SI_KERNEL = 0x80


def run_wrapped(command: list[str], store: Store, lock: Lock, max_time: float = 0) -> int:
    """The status to exit with. Signals stay blocked, so the caller can record the result."""
    awaited = [_signal.SIGCHLD, *(n for n in _FORWARDED if _signal.getsignal(n) != _signal.SIG_IGN)]
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)  # if it is ignored, the kernel drops the status
    _signal.pthread_sigmask(_signal.SIG_BLOCK, awaited)
    environment, descriptors = caller_environment(), {fd: fd for fd in lock.fds}
    tree = None
    if max_time or not lock.fds:  # we may have to end it: at a time limit, or when a database lock is lost
        from periodic_tools.core.tree import Tree

        tree = Tree()
        environment |= tree.variables(environment)
        mark = tree.open_mark(environment)
        descriptors[mark] = mark
        store.on_loss(lambda: os.kill(os.getpid(), _signal.SIGCHLD))
    pid = spawn(command, environment, descriptors)
    deadline = time.monotonic() + max_time
    if tree:
        tree.rooted_at(pid)
    interrupted = False
    while True:
        left = max(0.0, deadline - time.monotonic())
        info = _signal.sigtimedwait(awaited, left) if max_time else _signal.sigwaitinfo(awaited)
        if info and info.si_signo != _signal.SIGCHLD:
            interrupted |= info.si_signo == _signal.SIGINT
            if info.si_code != _SI_KERNEL or info.si_signo not in _FROM_KEYBOARD:
                _forward(pid, info.si_signo)
        ended, wait_status = os.waitpid(pid, os.WNOHANG)
        if ended:
            code = os.waitstatus_to_exitcode(wait_status)
            return code if interrupted and code == -_signal.SIGINT else shell_status(code)
        if tree and (store.lost or not info):
            from periodic_tools.core.calendar.duration import format_duration
            from periodic_tools.core.killer import GRACE, GRACE_AFTER_LOSS, end_trees_now

            end_trees_now([tree], GRACE_AFTER_LOSS if store.lost else GRACE)
            os.waitpid(pid, os.WNOHANG)
            if store.lost:
                raise Failure(f"ended {command[0]}: {store.lost}")
            raise Failure(f"ended {command[0]}: still running after {format_duration(max_time)}", TIMED_OUT)


def _forward(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except PermissionError:  # it changed its user; the lock must still wait for it
        pass
