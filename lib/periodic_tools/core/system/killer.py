"""The one way to end a job: TERM and CONT to its whole tree, a grace time, then KILL.

One look at /proc serves every tree that is being ended. A look costs time in proportion to
the number of processes, so the next one waits as long as the quicker of the last two took, and
hundreds of jobs that expire together share a few looks.
"""

import os
import time

from periodic_tools.core.errors import warn
from periodic_tools.core.shortcuts import signal
from periodic_tools.core.system import procfs
from periodic_tools.core.system.builds import open_pidfd
from periodic_tools.core.system.loop import NEVER, Callback, Loop, Timer, ignore
from periodic_tools.core.system.signals import GRACE
lazy from periodic_tools.core.system.members import signal_members
lazy from periodic_tools.core.system.tree import Tree

_PATIENCE = 5.0  # after KILL: a process stuck in the kernel must not hang us too
_PAUSE = 0.02
_PAUSE_AFTER_KILL = 0.002


class ExitWatch:
    """Calls back once, when a process that need not be our child has ended."""

    def __init__(self, loop: Loop, pid: int, on_exit: Callback) -> None:
        self._loop = loop
        self._pid = pid
        self._on_exit = on_exit
        self._timer: Timer | None = None
        self._pidfd = open_pidfd(pid)
        if self._pidfd is None:
            self._process = procfs.process(pid)
            self._timer = loop.after(0, self._look)
        else:
            loop.watch(self._pidfd, self._exited)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._pidfd is not None:
            self._loop.unwatch(self._pidfd)
            os.close(self._pidfd)
            self._pidfd = None

    def _look(self) -> None:
        now = procfs.process(self._pid)
        if now and self._process and now.start == self._process.start:
            self._timer = self._loop.after(_PAUSE, self._look)
        else:
            self._exited()

    def _exited(self) -> None:
        self.cancel()
        self._on_exit()


class _Ending:
    def __init__(self) -> None:
        self.kill_at = NEVER
        self.callbacks: list[Callback] = []
        self.foreign: set[int] = set()  # pids that we may not signal


class Killer:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._endings: dict[Tree, _Ending] = {}
        self._timer: Timer | None = None
        self._watch: ExitWatch | None = None
        self._rested_at = 0.0
        self._last_look_took = 0.0
        # Reading /proc needs descriptors even when jobs have taken all the others.
        self._reserve = _reserve_descriptors()

    @property
    def busy(self) -> bool:
        return bool(self._endings)

    def end(self, tree: Tree, grace: float, on_gone: Callback) -> float:
        """Call back once nothing of the tree is left. A second call can shorten the grace. Returns its rest."""
        ending = self._endings.setdefault(tree, _Ending())
        ending.kill_at = min(ending.kill_at, time.monotonic() + grace)
        ending.callbacks.append(on_gone)
        self._look_in(0)
        return ending.kill_at - time.monotonic()

    def close(self) -> None:
        while self._reserve:
            os.close(self._reserve.pop())

    def _look_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.after(max(seconds, self._rested_at - time.monotonic()), self._look)

    def _look(self) -> None:
        from periodic_tools.core.system.members import find_members  # before we time the look

        if self._watch:
            self._watch.cancel()
        if not self._endings:
            return
        began = time.monotonic()
        self.close()
        find_members(list(self._endings))
        now = time.monotonic()
        self._rested_at = now + min(now - began, self._last_look_took)
        self._last_look_took = now - began
        gone = [tree for tree, ending in self._endings.items() if not _press(tree, ending, now)]
        self._reserve = _reserve_descriptors()
        callbacks = [callback for tree in gone for callback in self._endings.pop(tree).callbacks]
        if self._endings:
            self._await_change(now)
        for callback in callbacks:
            callback()

    def _await_change(self, now: float) -> None:
        """A lone tree cannot be gone before any one member is. Several are looked at in turn."""
        tree = next(iter(self._endings))
        until_kill = min(ending.kill_at for ending in self._endings.values()) - now
        if until_kill <= 0:
            self._look_in(_PAUSE_AFTER_KILL)
        elif len(self._endings) == 1 and tree.known and procfs.own_pid() == os.getpid():
            self._watch = ExitWatch(self._loop, tree.known[0].pid, lambda: self._look_in(0))
            self._look_in(until_kill)
        else:
            self._look_in(min(until_kill, _PAUSE))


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


def _press(tree: Tree, ending: _Ending, now: float) -> bool:
    """Send the signals that are due. Returns whether any member is left to wait for."""
    numbers: list[int] = []
    if not tree.terminated:  # only once: a later process may be the job's own clean-up
        tree.terminated = True
        numbers += [signal.SIGTERM, signal.SIGCONT]
    if now >= ending.kill_at:
        numbers.append(signal.SIGKILL)
    refused = signal_members(tree, numbers) if numbers else []
    for member in refused:
        if member.pid not in ending.foreign:
            ending.foreign.add(member.pid)
            warn(f"cannot end pid {member.pid} ({procfs.command_line(member.pid)}): Operation not permitted")
    tree.known = [member for member in tree.known if member.pid not in ending.foreign]
    left = tree.known[0].pid if tree.known else abs(tree.hidden)
    if left and now >= ending.kill_at + _PATIENCE:
        warn(f"cannot end pid {left}: it is stuck in the kernel")
        return False
    return bool(left)
