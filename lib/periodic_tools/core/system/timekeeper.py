"""Deadlines that outlast us: if we are killed, an heir ends each job when we would have.

We keep a line of fixed length for each deadline in a file in memory. The heir reads that file
only after our death, so a change costs one write and wakes no one. A line has the kind, the
fields of the job's Tree, the seconds that are left, the monotonic time from which those count,
and the grace. That time is 0 while the job's clock stands still.

The work matters more than this care. If no heir can be had, we go on without one.
"""

import os
import sys
import time

from periodic_tools.core.errors import Failure
from periodic_tools.core.system import procfs
from periodic_tools.core.system.builds import memory_file
from periodic_tools.core.system.heir import Heir, run_module
from periodic_tools.core.system.killer import ExitWatch, Killer
from periodic_tools.core.system.loop import Loop, Timer
from periodic_tools.core.system.tree import Tree

# The kinds of deadline. A job may have one of each.
TIMEOUT = "timeout"
LAST_CHANCE = "last-chance"  # we stop then, or its batch does, and it may finish until then
KILL = "kill"  # it has had its TERM. This one holds even if its own process has exited
_LINE = 256


class Timekeeper:
    def __init__(self) -> None:
        self._heir: Heir | None = None
        self._file: int | None = None
        self._lines: dict[tuple[Tree, str], int] = {}
        self._free_lines: list[int] = []

    def note(self, tree: Tree, kind: str, left: float, grace: float = 0, is_held: bool = False) -> None:
        try:
            self._ensure_heir()
        except Failure, OSError:  # the next note tries again
            pass
        if (tree, kind) not in self._lines:
            self._lines[tree, kind] = self._free_lines.pop() if self._free_lines else len(self._lines)
        counted_from = 0 if is_held else time.monotonic()
        fields = (kind, tree.tag, tree.pid, tree.parent, tree.since, tree.until, left, counted_from, grace)
        self._write(self._lines[tree, kind], " ".join(map(str, fields)))

    def forget(self, tree: Tree, kinds: tuple[str, ...] = (TIMEOUT, LAST_CHANCE, KILL)) -> None:
        for kind in kinds:
            if (tree, kind) in self._lines:
                self._write(self._lines[tree, kind], "")
                self._free_lines.append(self._lines.pop((tree, kind)))

    def close(self) -> None:
        """For when no job is left. A later note starts again."""
        if self._heir:
            self._heir.dismiss()
        if self._file is not None:
            os.close(self._file)
        self._heir = None
        self._file = None
        self._lines.clear()
        self._free_lines.clear()

    def _ensure_heir(self) -> None:
        if self._heir and self._heir.has_died():
            self._heir.dismiss()
            self._heir = None
        if self._file is None:
            self._file = memory_file("deadlines")
        self._heir = self._heir or Heir([*run_module(__name__), str(self._file)], [self._file])

    def _write(self, number: int, text: str) -> None:
        if self._file is None:
            return
        try:
            os.pwrite(self._file, text.encode().ljust(_LINE - 1) + b"\n", number * _LINE)
        except OSError:  # under ulimit -f
            pass


class _Orphan:
    """The heir's side of one line."""

    def __init__(self, line: str, trees: dict[str, Tree], loop: Loop, killer: Killer) -> None:
        """The lines of one job share a tree, so that it gets only one TERM."""
        kind, tag, pid, parent, since, until, left, counted_from, grace = line.split()
        self.is_over = False
        self._killer = killer
        self._grace = float(grace)
        self._tree = trees.setdefault(tag, Tree(tag))
        self._tree.pid = int(pid)
        self._tree.parent = int(parent)
        self._tree.since = int(since)
        self._tree.until = int(until)
        self._timer: Timer | None = None
        elapsed = time.monotonic() - float(counted_from) if float(counted_from) else 0
        if kind == KILL:
            self._tree.terminated = True
            killer.end(self._tree, float(left) - elapsed, self._gone)
        else:
            self._timer = loop.after(float(left) - elapsed, self._end)
        # A shell that forked the job exits right after it, now that no one is left to give it another.
        leader = procfs.process(self._tree.pid or self._tree.parent)
        if leader and leader.start <= self._tree.until:
            ExitWatch(loop, leader.pid, self._exited)
        else:
            self._exited()

    def _end(self) -> None:
        self._timer = None
        self._killer.end(self._tree, self._grace, self._gone)

    def _exited(self) -> None:
        """If it has ended in time, a daemon that it started lives on."""
        self._tree.parent = 0
        if self._timer:
            self._timer.cancel()
            self._gone()

    def _gone(self) -> None:
        self.is_over = True


def _keep_time(file: int) -> None:
    loop = Loop()
    killer = Killer(loop)
    trees: dict[str, Tree] = {}
    with open(file) as lines:
        orphans = [_Orphan(line, trees, loop, killer) for line in lines if line.strip() and line.endswith("\n")]
    for orphan in orphans:
        while not orphan.is_over:
            loop.wait()


if __name__ == "__main__":
    _keep_time(int(sys.argv[1]))
