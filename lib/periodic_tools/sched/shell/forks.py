"""Watching and ending jobs that a shell has forked, and that are therefore not our children."""

from __future__ import annotations

import os

from periodic_tools.core.killer import Killer
from periodic_tools.core.tree import OWN_TAG, TAGS, Tree
from periodic_tools.sched.limits import affordable_slots, raise_descriptor_limit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.batch import Job
    from periodic_tools.core.loop import Callback, Loop

_GRACE = 1.0  # short, since the shell waits for it and can do nothing else


class Forks:
    def __init__(self, loop: Loop, on_exit: Callable[[Job, int], object]) -> None:
        self._loop, self._on_exit, self._killer = loop, on_exit, Killer(loop)
        self._everything = Tree(OWN_TAG)
        self._outer = {TAGS: os.environb.get(TAGS, b"")}
        self.tags = os.fsdecode(self._everything.variables(self._outer)[TAGS])
        self._prepared: dict[Job, tuple[Tree, int]] = {}
        self._pids: dict[Job, int] = {}
        self._running: dict[int, Tree] = {}
        self._given_up: dict[int, Tree] = {}  # their own process has ended; what it started may not have
        raise_descriptor_limit()
        self.capacity = affordable_slots(1 << 16, 4)

    def watch_shell(self, pid: int, on_death: Callback) -> None:
        """A callback's daemon may hold the FIFO open after the shell has died."""
        self._watch(pid, on_death)

    def prepare(self, job: Job) -> tuple[int, bytes]:
        """The descriptor that the job opens as its mark, and the end of its tag."""
        tree = Tree()
        mark = tree.open_mark(tree.variables(self._outer))
        self._prepared[job] = tree, mark
        return mark, tree.tag.partition(".")[2].encode()

    def started(self, job: Job, pid: int) -> None:
        tree, mark = self._prepared.pop(job)
        tree.rooted_at(pid)
        self._pids[job], self._running[pid] = pid, tree
        self._given_up.pop(pid, None)

        def exited() -> None:
            os.close(mark)
            self._running.pop(pid, None)
            del self._pids[job]
            if job.end > job.start:
                self._given_up[pid] = tree
            self._on_exit(job, pid)

        self._watch(pid, exited)

    def pid_of(self, job: Job) -> int:
        return self._pids[job]

    def running_pids(self) -> list[int]:
        return list(self._running)

    def forget(self, pids: list[int]) -> None:
        for pid in pids:
            self._running.pop(pid, None)

    def end(self, pids: list[int] | None, then: Callable[[list[int]], object]) -> None:
        """End these jobs, or with None all that any job started. `then` gets the pids that are gone."""
        known = [
            pid for pid in (self._running if pids is None else pids) if pid in self._running or pid in self._given_up
        ]
        trees = {self._running.get(pid) or self._given_up[pid] for pid in known} | (
            {self._everything} if pids is None else set()
        )

        def gone(tree: Tree | None) -> None:
            trees.discard(tree)
            if not trees:
                self.forget(known)
                then(known)

        for tree in list(trees):
            self._killer.end(tree, _GRACE, lambda tree=tree: gone(tree))  # type: ignore[misc]
        if not trees:
            gone(None)

    def await_endings(self) -> None:
        while self._killer.busy:
            self._loop.wait()

    def _watch(self, pid: int, on_exit: Callback) -> None:
        def exited() -> None:
            self._loop.unwatch(pidfd)
            os.close(pidfd)
            on_exit()

        try:
            pidfd = os.pidfd_open(pid)
        except ProcessLookupError:  # the shell has reaped it already
            on_exit()
        else:
            self._loop.watch(pidfd, exited)
