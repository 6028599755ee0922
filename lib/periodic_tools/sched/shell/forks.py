"""A launcher whose jobs the user's shell forks. They are not our children, and it decides when they are killed."""

import os
lazy from collections.abc import Callable

from periodic_tools.core.jobs.launcher import Launcher
from periodic_tools.core.system.killer import ExitWatch
from periodic_tools.core.system.supervisor import Child, OnExit, Supervisor
from periodic_tools.core.system.tree import OWN_TAG, TAGS, Tree, open_tag_file
lazy from periodic_tools.core.jobs.spec import JobSpec
lazy from periodic_tools.core.system.spawn import Environment

_GRACE = 1.0  # short, since the shell waits for it and can do nothing else


class Forks(Launcher):
    def __init__(self, supervisor: Supervisor, order_start: Callable[[bytes], object]) -> None:
        """`order_start` gets the words that the shell needs: the ID, its tag file, and the end of its tag."""
        super().__init__(supervisor)
        self._order_start = order_start
        self._everything = Tree(OWN_TAG)
        self._outer = {TAGS: os.environb.get(TAGS, b"")}
        self.tags = self._everything.tags(self._outer)
        self._ordered: dict[bytes, tuple[Child, int]] = {}  # by ID, with its tag file, until it is forked
        self.running: dict[int, Tree] = {}  # by pid
        self.given_up: dict[int, Tree] = {}  # the runner has let these go. What they started may outlive them

    def start(self, spec: JobSpec, variables: Environment, fds: dict[int, int], on_exit: OnExit) -> Child:
        tree = Tree()
        tag_file = open_tag_file(tree.tags(self._outer))
        child = Child(tree, 0, on_exit)
        self._ordered[spec.name.encode()] = (child, tag_file)
        self._order_start(f"{spec.name} {tag_file} {tree.tag.partition('.')[2]}".encode())
        return child

    def forked(self, id: bytes, pid: int) -> None:
        child, tag_file = self._ordered.pop(id)

        def exited() -> None:
            os.close(tag_file)
            if self.running.get(pid) is child.tree:
                del self.running[pid]
            self._finish(child)

        child.tree.rooted_at(pid)
        self.running[pid] = child.tree
        self.given_up.pop(pid, None)
        if child.code is not None:  # the batch stopped while the shell forked it
            self.given_up[pid] = child.tree
        ExitWatch(self.supervisor.loop, pid, exited)

    def end(self, child: Child, grace: float) -> None:
        """Its slot is free at once. The engine then tells the shell, which may ask us to kill it."""
        if child.tree.pid:
            self.given_up[child.tree.pid] = child.tree
        self._finish(child)

    def forget(self, pids: list[int]) -> None:
        for pid in pids:
            self.running.pop(pid, None)

    def kill(self, pids: list[int], then: Callable[[list[int]], object], sweep: bool = False) -> None:
        """End these jobs, and with `sweep` all that any job started. `then` gets the pids that are gone."""
        known = [pid for pid in pids if pid in self.running or pid in self.given_up]
        trees = {self.running.get(pid) or self.given_up[pid] for pid in known}
        if sweep:
            trees.add(self._everything)

        def end_tree(tree: Tree) -> None:
            self.supervisor.killer.end(tree, _GRACE, lambda: gone(tree))

        def gone(tree: Tree) -> None:
            trees.remove(tree)
            if not trees:
                self.forget(known)
                then(known)

        if not trees:
            then(known)
        for tree in list(trees):
            end_tree(tree)

    def _finish(self, child: Child) -> None:
        """Only the shell knows the true status, and the engine asks it."""
        if child.code is None:
            child.code = 0
            child.on_exit(0)
