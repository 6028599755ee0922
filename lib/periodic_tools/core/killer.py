"""The one way to end a job: TERM and CONT to its whole tree, a grace time, then KILL."""

from __future__ import annotations

import _signal
import errno
import os
import time

from periodic_tools.core import procfs
from periodic_tools.core.errors import warn
from periodic_tools.core.loop import NEVER, Loop, ignore
from periodic_tools.core.tree import Tree, find_members

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.loop import Callback, Timer

GRACE = 5.0
GRACE_AFTER_LOSS = 0.5  # of a database lock, which another host may be about to take
_PATIENCE = 5.0  # after KILL: a process stuck in the kernel must not hang us too
_RETRY = 0.02


class _Ending:
    def __init__(self) -> None:
        self.kill_at = NEVER
        self.warned = False
        self.callbacks: list[Callback] = []
        self.foreign: set[int] = set()  # pids that we may not signal


class Killer:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._endings: dict[Tree, _Ending] = {}
        self._timer: Timer | None = None
        self._pidfd: int | None = None
        # Reading /proc needs descriptors even when jobs have taken all the others.
        self._reserve = _reserve_descriptors()

    @property
    def busy(self) -> bool:
        return bool(self._endings)

    def end(self, tree: Tree, grace: float, on_gone: Callback) -> None:
        """Call back once nothing of the tree is left. A second call can shorten the grace."""
        ending = self._endings.setdefault(tree, _Ending())
        ending.kill_at = min(ending.kill_at, time.monotonic() + grace)
        ending.callbacks.append(on_gone)
        self._sweep_in(0)

    def close(self) -> None:
        for fd in self._reserve:
            os.close(fd)

    def _sweep_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.after(seconds, self._sweep)

    def _sweep(self) -> None:
        """One look at /proc serves every tree that is being ended."""
        if self._pidfd is not None:
            self._loop.unwatch(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = None
        if not self._endings:
            return
        self.close()
        find_members(list(self._endings))
        now = time.monotonic()
        gone = [tree for tree, ending in self._endings.items() if not _signal_members(tree, ending, now)]
        self._reserve = _reserve_descriptors()
        callbacks = [callback for tree in gone for callback in self._endings.pop(tree).callbacks]
        if self._endings:
            self._await_change(now)
        for callback in callbacks:
            callback()

    def _await_change(self, now: float) -> None:
        """A lone tree cannot be gone before any one member is. Several are looked at in turn."""
        (tree, ending), *others = self._endings.items()
        if not others and now < ending.kill_at:
            try:
                self._pidfd = os.pidfd_open(next(iter(tree.known)).pid)
            except OSError:
                pass
            else:
                self._loop.watch(self._pidfd, lambda: self._sweep_in(0))
                self._sweep_in(ending.kill_at - now)
                return
        self._sweep_in(_RETRY if now < ending.kill_at and others else _RETRY / 10)


def end_trees_now(trees: list[Tree], grace: float = GRACE) -> None:
    """For a caller that has no loop of its own."""
    loop = Loop(owns_process=False)
    killer = Killer(loop)
    for tree in trees:
        killer.end(tree, grace, ignore)
    while killer.busy:
        loop.wait()
    loop.close()
    killer.close()


def _reserve_descriptors() -> list[int]:
    return [os.open("/", os.O_PATH) for _ in range(2)]


def _signal_members(tree: Tree, ending: _Ending, now: float) -> bool:
    """Returns whether any member is left to wait for."""
    signals: list[int] = [] if ending.warned else [_signal.SIGTERM, _signal.SIGCONT]
    if now >= ending.kill_at:
        signals.append(_signal.SIGKILL)
    ending.warned = True  # only once: a later process may be the job's own clean-up
    for member in tree.known if signals else ():
        if member.pid not in ending.foreign and not _send(member, signals):
            ending.foreign.add(member.pid)
            warn(f"cannot end pid {member.pid} ({procfs.command_line(member.pid)}): Operation not permitted")
    tree.known = left = [member for member in tree.known if member.pid not in ending.foreign]
    if left and now >= ending.kill_at + _PATIENCE:
        warn(f"cannot end pid {left[0].pid}: it is stuck in the kernel")
        return False
    return bool(left)


def _send(member: procfs.Process, signals: list[int]) -> bool:
    """Signal through the process's /proc folder, which can never mean a reused pid."""
    try:
        folder = os.open(f"/proc/{member.pid}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            if (same := procfs.process(member.pid)) and same.start == member.start:
                for number in signals:
                    _signal.pidfd_send_signal(folder, number)
        finally:
            os.close(folder)
    except (FileNotFoundError, ProcessLookupError):
        pass
    except OSError as error:  # after a shortage, the next look tries again
        return error.errno not in (errno.EPERM, errno.EACCES, errno.EINVAL)
    return True
