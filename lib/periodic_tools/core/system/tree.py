"""A job's tree: the tag that it carries, and what we know of its first process.

members.py uses these to find the job's processes. A tag is shown in the variable PP_JOB_TAGS.
A fork that never execs cannot change its visible environment, and `env -i` drops it, so a job
may also inherit a descriptor with the tag in its name. Tags accumulate, so an outer job owns
the jobs of a nested command.
"""

import os
import time
lazy from collections.abc import Callable, Sequence

from periodic_tools.core.system.builds import memory_file
from periodic_tools.core.system.spawn import move_up
lazy from periodic_tools.core.system.procfs import Process

TICKS = os.sysconf("SC_CLK_TCK")
TAGS = b"PP_JOB_TAGS"
TAG_FILE = "pp-job "
OWN_TAG = os.urandom(6).hex()  # every job's tag is this, a dot and a number
witnesses: list[Callable[[Tree], object]] = []  # told of each job that starts


class Tree:
    __slots__ = ("hidden", "known", "parent", "pid", "since", "tag", "terminated", "until")
    _made = 0

    def __init__(self, tag: str | None = None) -> None:
        """Make it before the job starts."""
        Tree._made += 1
        self.tag = tag or f"{OWN_TAG}.{Tree._made}"
        self.since = ticks_now()  # its first process started between these two
        self.until = self.since
        self.pid = 0
        self.parent = 0  # a shell of ours whose only child is the job
        self.terminated = False  # it has had its TERM
        self.known: Sequence[Process] = ()  # its members, at the last look
        self.hidden = 0  # kill(2)'s pid for the members that /proc does not show us

    def rooted_at(self, pid: int) -> None:
        self.pid = pid
        self.until = ticks_now()
        for witness in witnesses:
            witness(self)

    def tags(self, environment: dict[bytes, bytes]) -> bytes:
        """The value of PP_JOB_TAGS for a job that would otherwise get this environment."""
        outer = environment.get(TAGS)
        return outer + b" " + self.tag.encode() if outer else self.tag.encode()


def ticks_now() -> int:
    """The present on the scale of Process.start."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) * TICKS // 10**9


def open_tag_file(tags: bytes) -> int:
    return move_up(memory_file(TAG_FILE + os.fsdecode(tags[-240:])))
