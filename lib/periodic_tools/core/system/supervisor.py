"""The processes of running jobs: starting each in a session, ending its tree, and Ctrl-Z.

A child's `on_exit` is called once. That is when its own process exits, or, if it is being
ended, when nothing of its tree is left. A child that dies of a signal has not chosen what it
leaves behind, so its tree is ended too.
"""

import os
lazy from collections.abc import Callable

from periodic_tools.core.errors import Failure
from periodic_tools.core.shortcuts import signal
from periodic_tools.core.system.heir import Heir
from periodic_tools.core.system.killer import Killer
from periodic_tools.core.system.loop import Callback, Loop, ignore
from periodic_tools.core.system.signals import GRACE
from periodic_tools.core.system.spawn import Argv, Environment, spawn
from periodic_tools.core.system.timekeeper import KILL, Timekeeper
from periodic_tools.core.system.tree import TAGS, Tree, open_tag_file
lazy from periodic_tools.core.system.placement import Placement

type OnExit = Callable[[int], object]  # gets the exit code, or -N for death by signal N


class Child:
    __slots__ = ("code", "ending", "grace", "group", "on_exit", "tree")

    def __init__(self, tree: Tree, group: int, on_exit: OnExit, grace: float = GRACE) -> None:
        self.tree = tree
        self.grace = grace  # between TERM and KILL, unless whoever ends it says otherwise
        self.group = group  # the process group that Ctrl-Z stops; 0 if it shares ours
        self.on_exit = on_exit
        self.code: int | None = None  # set once its own process has exited
        self.ending = False


class Supervisor:
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.killer = Killer(loop)
        self.timekeeper = Timekeeper()
        self.children: set[Child] = set()
        self.null = os.open(os.devnull, os.O_RDWR)
        self.clock_holders: set[Callable[[bool], object]] = set()  # told True at Ctrl-Z, and False at fg
        self.after_drain: list[Callback] = [self.timekeeper.close]  # each dismisses its heirs
        loop.on_signals([signal.SIGTSTP], self._suspend)

    def start(
        self,
        argv: Argv,
        environment: Environment,
        fds: dict[int, int],
        on_exit: OnExit,
        *,
        program: str | None = None,
        placement: Placement | None = None,
        grace: float = GRACE,
    ) -> Child:
        """It adds the tag to `environment`, and to `fds` the tag's file and /dev/null for a missing stdin."""
        tree = Tree()
        environment[TAGS] = tree.tags(environment)
        fds.setdefault(0, self.null)
        tag_fd = open_tag_file(environment[TAGS])
        fds[tag_fd] = tag_fd
        try:
            pid = spawn(argv, environment, fds, session=True, program=program, placement=placement)
        finally:
            os.close(tag_fd)
        tree.rooted_at(pid)
        child = self.adopt(tree, pid, on_exit, grace)
        self.loop.on_exit(pid, lambda code: self.exited(child, code))
        return child

    def adopt(self, tree: Tree, group: int, on_exit: OnExit, grace: float = GRACE) -> Child:
        """Look after a job that a shell forked. The caller reports its end with `exited`."""
        child = Child(tree, group, on_exit, grace)
        self.children.add(child)
        return child

    def exited(self, child: Child, code: int) -> None:
        child.code = code
        if child.ending:
            return
        if code < 0 and not child.tree.terminated:
            self.end(child)
        else:
            self._finish(child, code)

    def end(self, child: Child, grace: float | None = None) -> None:
        if child in self.children:
            child.ending = True
            until_kill = self.killer.end(child.tree, child.grace if grace is None else grace, lambda: self._gone(child))
            self.timekeeper.note(child.tree, KILL, until_kill)

    def drain(self) -> None:
        """Never return with a child or an heir alive. Every way out leads here, that of an error too."""
        while self.children:
            for child in self.children:
                if child.on_exit is not ignore:
                    child.on_exit = ignore
                    self.end(child, GRACE)
            self.loop.wait()
        for close in self.after_drain:
            close()

    def _gone(self, child: Child) -> None:
        child.ending = False
        if child.code is not None:
            self._finish(child, child.code)
        elif child.tree.known or child.tree.hidden:  # it outlived KILL
            self._finish(child, -signal.SIGKILL)
        else:  # its exit is about to be reported, or its shell has yet to fork it
            self.loop.after(0.02, lambda: self.end(child, 0))

    def _finish(self, child: Child, code: int) -> None:
        if child in self.children:
            self.children.remove(child)
            self.timekeeper.forget(child.tree)
            child.on_exit(code)

    def _suspend(self, number: int) -> None:
        """Jobs get STOP, since the kernel drops a TSTP that is sent to a session without a terminal."""
        groups = [child.group for child in self.children if child.group and child.code is None]  # not yet reaped
        try:  # or a kill -9 would leave them stopped for ever
            heir = Heir(["kill", "-s", "CONT", "--", *(f"-{group}" for group in groups)])
        except Failure, OSError:
            heir = None
        _signal_groups(groups, signal.SIGSTOP)
        for hold in list(self.clock_holders):
            hold(True)
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        for hold in list(self.clock_holders):
            hold(False)
        _signal_groups(groups, signal.SIGCONT)
        if heir:
            heir.dismiss()


def _signal_groups(groups: list[int], number: int) -> None:
    for group in groups:
        try:
            os.killpg(group, number)
        except OSError:
            continue
