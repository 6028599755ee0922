"""Finding and signalling the processes of a job.

A process belongs to a tree if it is no older than the job and
- it is the job's own process, or in the session or process group that this one leads; or
- it shows the job's tag; or
- its parent belongs, or it belonged at an earlier look.

Under hidepid, /proc hides a process that is not dumpable even from its own user. We still
reach the job's own process, as its parent, and the process group that it leads.
"""

import errno
import os
import select

from periodic_tools.core.system import procfs
from periodic_tools.core.system.builds import signal_through
from periodic_tools.core.system.tree import OWN_TAG, TAG_FILE, TAGS, Tree

_TAG_LINK = f"/memfd:{TAG_FILE}"
_tags_seen: dict[tuple[int, int], set[str]] = {}  # by pid and start, from the last look


class _Census:
    """One pass over /proc, indexed in the ways that a tree asks about."""

    def __init__(self, oldest: int) -> None:
        ourselves = procfs.own_pid()
        recent = [each for each in procfs.started_since(oldest) if each.pid != ourselves]
        self.groups = {each.group for each in recent}
        self.by_pid = {each.pid: each for each in recent}
        self.children: dict[int, list[procfs.Process]] = {}
        self.led_by: dict[int, list[procfs.Process]] = {}
        self.tagged: dict[str, list[procfs.Process]] = {}
        earlier = _tags_seen.copy()
        _tags_seen.clear()
        for process in recent:
            if not process.dead:
                self._index(process, earlier.get((process.pid, process.start)) or _read_tags(process.pid))

    def _index(self, process: procfs.Process, tags: set[str]) -> None:
        self.children.setdefault(process.parent, []).append(process)
        for leader in {process.pid, process.group, process.session}:
            self.led_by.setdefault(leader, []).append(process)
        for tag in tags:
            self.tagged.setdefault(tag, []).append(process)
        # Cache only our own processes' tags. Any other process may still exec into a job.
        if OWN_TAG in tags:
            _tags_seen[process.pid, process.start] = tags

    def still_lives(self, process: procfs.Process) -> bool:
        same = self.by_pid.get(process.pid)
        return bool(same and same.start == process.start and not same.dead)


def find_members(trees: list[Tree]) -> None:
    """Set each tree's `known` and `hidden`, in one pass over /proc for all of them."""
    census = _Census(min(tree.since for tree in trees))
    for tree in trees:
        found = [census.by_pid[old.pid] for old in tree.known if census.still_lives(old)]
        found += census.tagged.get(tree.tag, [])
        if tree.parent:
            found += census.children.get(tree.parent, [])
        root = census.by_pid.get(tree.pid)
        pid_is_reused = root and root.start > tree.until
        tree.hidden = 0
        if tree.pid and not pid_is_reused:
            found += census.led_by.get(tree.pid, [])
            tree.hidden = _find_hidden(tree.pid, census)
        if tree.parent:
            tree.hidden = _find_hidden_child(tree.parent)
        members: dict[int, procfs.Process] = {}
        while found:
            process = found.pop()
            if process.pid not in members and process.start >= tree.since:
                members[process.pid] = process
                found += census.children.get(process.pid, [])
        tree.known = sorted(members.values(), key=lambda member: (member.start, member.pid))


def signal_members(tree: Tree, numbers: list[int]) -> list[procfs.Process]:
    """Signal what the last look found. Returns the members that we may not signal."""
    if tree.hidden:
        for number in numbers:
            _try_kill(tree.hidden, number)
    return [member for member in tree.known if not _signal_member(member, numbers)]


def has_unfinished_filter(tree: Tree, held_back: bool) -> bool:
    """Whether a process such as the tee of `exec > >(tee log)` is still passing on the job's output.

    Such a filter reads a pipe that no one can write to any more, and it has input left or is at
    work. A daemon reads something else, or waits.
    """
    find_members([tree])
    for member in tree.known:
        events = _input_events(member.pid)
        if events & select.POLLHUP and (events & select.POLLIN or member.working or held_back):
            return True
    return False


def _input_events(pid: int) -> int:
    if not procfs.open_file_name(pid, "0").startswith("pipe:"):
        return 0
    try:
        fd = os.open(f"/proc/{pid}/fd/0", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return 0
    probe = select.poll()
    probe.register(fd)
    events = dict(probe.poll(0)).get(fd, 0)
    os.close(fd)
    return events


def _find_hidden(pid: int, census: _Census) -> int:
    if pid not in census.groups and _try_kill(-pid, 0):
        return -pid
    if pid in census.by_pid:
        return 0
    try:
        has_exited = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return 0
    return pid if not has_exited and _try_kill(pid, 0) else 0


def _find_hidden_child(shell: int) -> int:
    """A shell's list of children also names those that /proc hides."""
    children = map(int, procfs.read(f"/proc/{shell}/task/{shell}/children").split())
    return next((pid for pid in children if not procfs.process(pid, even_dead=True) and _try_kill(pid, 0)), 0)


def _try_kill(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except ProcessLookupError, PermissionError:
        return False
    return True


def _signal_member(member: procfs.Process, numbers: list[int]) -> bool:
    """Signal through the process's /proc folder, which can never mean a reused pid."""
    try:
        folder = os.open(f"/proc/{member.pid}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            same = procfs.process(member.pid)
            if not same or same.start != member.start:
                return True
            for number in numbers:
                if signal_through(folder, number):
                    continue
                if procfs.own_pid() != os.getpid():  # /proc's pids are not those of kill(2)
                    return False
                os.kill(member.pid, number)
        finally:
            os.close(folder)
    except FileNotFoundError, ProcessLookupError:
        pass
    except OSError as error:  # after a shortage, the next look tries again
        return error.errno not in (errno.EPERM, errno.EACCES, errno.EINVAL)
    return True


def _read_tags(pid: int) -> set[str]:
    """With each job's tag comes that of the command that started it."""
    environment = b"\0" + procfs.read(f"/proc/{pid}/environ")
    variable = environment.partition(b"\0" + TAGS + b"=")[2].partition(b"\0")[0]
    tags = os.fsdecode(variable).split()
    for fd in procfs.descriptors(pid):
        name = procfs.open_file_name(pid, fd)
        if name.startswith(_TAG_LINK):
            tags += name.removeprefix(_TAG_LINK).split()
    return {*tags, *(tag.partition(".")[0] for tag in tags)}
