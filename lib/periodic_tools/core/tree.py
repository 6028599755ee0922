"""Which processes belong to a job.

A process belongs if it is no older than the job and
- it is the job's own process, or in the session or process group that this one leads; or
- it shows the job's tag: in PP_JOB_TAGS, or, for a fork that never execs and so cannot
  change its visible environment, in the name of an inherited memfd; or
- its parent belongs, or it belonged at an earlier look.
Tags accumulate, so an outer job owns the jobs of a nested command.
"""

from __future__ import annotations

import os

from periodic_tools.core import procfs
from periodic_tools.core.lock import move_up

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from periodic_tools.core.process import Environment

TAGS = b"PP_JOB_TAGS"
OWN_TAG = os.urandom(6).hex()  # every job's tag is this, a dot and a number
witnesses: list[Callable[[Tree], object]] = []  # told of each job that starts
_seen: dict[tuple[int, int], set[str]] = {}  # tags by pid and start, from the last look
_MARK = "/memfd:pp-job "


class Tree:
    __slots__ = ("known", "parent", "pid", "since", "tag", "until")
    _made = 0

    def __init__(self, tag: str | None = None) -> None:
        """Make it before the job starts."""
        Tree._made += 1
        self.tag = tag or f"{OWN_TAG}.{Tree._made}"
        self.since = self.until = procfs.ticks_now()
        self.pid = 0
        self.parent = 0  # a shell of ours whose only child is the job
        self.known: Iterable[procfs.Process] = ()

    def rooted_at(self, pid: int) -> None:
        self.pid, self.until = pid, procfs.ticks_now()
        for witness in witnesses:
            witness(self)

    def variables(self, environment: Environment) -> Environment:
        outer = environment.get(TAGS)
        return {TAGS: outer + b" " + self.tag.encode() if outer else self.tag.encode()}

    def open_mark(self, environment: Environment) -> int:
        """A descriptor that shows the tags of the job whose environment this is."""
        return move_up(os.memfd_create("pp-job " + os.fsdecode(environment[TAGS][-240:])))


def find_members(trees: list[Tree]) -> None:
    """Set each tree's `known` to its living members, in one pass over /proc for all of them."""
    oldest = min(tree.since for tree in trees)
    ourselves = int(os.readlink("/proc/self"))
    living = {p.pid: p for p in procfs.processes() if p.start >= oldest and p.pid != ourselves}
    seen = _seen.copy()
    _seen.clear()
    children: dict[int, list[procfs.Process]] = {}
    led_by: dict[int, list[procfs.Process]] = {}
    tagged: dict[str, list[procfs.Process]] = {}
    for process in living.values():
        children.setdefault(process.parent, []).append(process)
        for leader in {process.pid, process.group, process.session}:
            led_by.setdefault(leader, []).append(process)
        tags = seen.get((process.pid, process.start)) or _tags(process.pid)
        if OWN_TAG in tags:  # it is one job's for good; a stranger may yet exec into one
            _seen[process.pid, process.start] = tags
        for tag in tags:
            tagged.setdefault(tag, []).append(process)
    for tree in trees:
        found = [old for old in tree.known if (same := living.get(old.pid)) and same.start == old.start]
        found += tagged.get(tree.tag, [])
        if tree.parent:
            found += children.get(tree.parent, [])
        reused = tree.pid in living and living[tree.pid].start > tree.until
        if tree.pid and not reused:
            found += led_by.get(tree.pid, [])
        members: dict[int, procfs.Process] = {}
        while found:
            process = found.pop()
            if process.pid not in members and process.start >= tree.since:
                members[process.pid] = process
                found += children.get(process.pid, [])
        tree.known = sorted(members.values(), key=lambda member: (member.start, member.pid))


def _tags(pid: int) -> set[str]:
    variable = (b"\0" + procfs.read(f"/proc/{pid}/environ")).partition(b"\0" + TAGS + b"=")[2].partition(b"\0")[0]
    tags = os.fsdecode(variable).split()
    for name in procfs.open_files(pid):
        if name.startswith(_MARK):
            tags += name.removeprefix(_MARK).split()
    return {*tags, *(tag.partition(".")[0] for tag in tags)}
