"""Running jobs on the loop. periodic, pp_sched and pp_cron start and end every job here."""

from __future__ import annotations

import _signal
import os
import time

from periodic_tools.core.killer import GRACE, Killer
from periodic_tools.core.loop import ignore
from periodic_tools.core.process import spawn, start_failure
from periodic_tools.core.tree import Tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.loop import Loop, Timer
    from periodic_tools.core.process import Argv, Environment

    OnExit = Callable[[int], object]


class Child:
    __slots__ = ("code", "ending", "group", "on_exit", "timed_out", "timer", "tree")

    def __init__(self, tree: Tree, group: int, on_exit: OnExit) -> None:
        self.tree, self.group, self.on_exit = tree, group, on_exit
        self.code: int | None = None
        self.ending = self.timed_out = False
        self.timer: Timer | None = None


class Supervisor:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.children: set[Child] = set()
        self.null = os.open(os.devnull, os.O_RDWR)
        self.on_resume: Callable[[float], object] = ignore  # gets the time for which Ctrl-Z stopped the jobs
        self._killer = Killer(loop)
        loop.on_signal(_signal.SIGTSTP, self._suspend)

    def start(
        self,
        argv: Argv,
        environment: Environment,
        descriptors: dict[int, int],
        on_exit: OnExit,
        program: str | None = None,
        spawner: Callable[..., int] = spawn,
        timeout: float = 0,
        marked: bool = False,
    ) -> Child:
        """Start a job in a session of its own, reading /dev/null unless told otherwise.

        One that has a timeout, here or in a batch, inherits the tree's mark too.
        """
        tree = Tree()
        environment = environment | tree.variables(environment)
        try:
            marks = [tree.open_mark(environment)] if timeout or marked else []
        except OSError as error:
            raise start_failure(os.fsdecode(argv[0]), error) from error
        try:
            descriptors = {0: self.null} | descriptors | {fd: fd for fd in marks}
            pid = spawner(argv, environment, descriptors, session=True, program=program)
        finally:
            for fd in marks:
                os.close(fd)
        tree.rooted_at(pid)
        child = self.adopt(tree, pid, on_exit)
        self.loop.on_exit(pid, lambda code: self.exited(child, code))
        if timeout:
            child.timer = self.loop.after(timeout, lambda: self._expire(child))
        return child

    def adopt(self, tree: Tree, group: int, on_exit: OnExit) -> Child:
        """Look after a job that a shell forked. The caller reports its end with `exited`."""
        child = Child(tree, group, on_exit)
        self.children.add(child)
        return child

    def exited(self, child: Child, code: int) -> None:
        child.code = code
        if not child.ending:
            self._finish(child, code)

    def end(self, child: Child, grace: float = GRACE) -> None:
        """End the job and all that it started. Its on_exit comes when all of that is gone."""
        if child in self.children:
            child.ending = True
            self._killer.end(child.tree, grace, lambda: self._gone(child))

    def end_all(self, grace: float = GRACE) -> None:
        for child in self.children:
            self.end(child, grace)

    def drain(self, grace: float = GRACE) -> None:
        """Never return with a child alive: the last resort on the way out of an error."""
        for child in self.children:
            child.on_exit = ignore
        self.end_all(grace)
        while self.children:
            self.loop.wait()

    def _expire(self, child: Child) -> None:
        if not child.ending:
            child.timed_out = True
            self.end(child)

    def _gone(self, child: Child) -> None:
        child.ending = False
        if child.code is not None:
            self._finish(child, child.code)
        elif child.tree.known:  # it outlived KILL
            self._finish(child, -_signal.SIGKILL)
        else:  # its exit is about to be reported, or its shell has yet to fork it
            self.loop.after(0.02, lambda: self.end(child, 0))

    def _finish(self, child: Child, code: int) -> None:
        if child in self.children:
            self.children.remove(child)
            if child.timer:
                child.timer.cancel()
            child.on_exit(code)

    def _suspend(self) -> None:
        """Ctrl-Z. Jobs get STOP, since the kernel drops a TSTP sent to a session without a terminal."""
        self._signal_groups(_signal.SIGSTOP)
        handler = _signal.signal(_signal.SIGTSTP, _signal.SIG_DFL)
        stopped = time.monotonic()
        os.kill(os.getpid(), _signal.SIGTSTP)
        self.on_resume(time.monotonic() - stopped)
        _signal.signal(_signal.SIGTSTP, handler)
        self._signal_groups(_signal.SIGCONT)

    def _signal_groups(self, number: int) -> None:
        for child in self.children:
            if child.code is None:  # not yet reaped, so the number is still its own
                try:
                    os.killpg(child.group, number)
                except OSError:
                    continue
