"""The little that we read from /proc. What is gone, hidden or not ours reads as empty."""

import os

from periodic_tools.core.errors import without_password

_starts: dict[tuple[str, int], int] = {}  # by a /proc folder's name and inode number, from the last look


class Process:
    __slots__ = ("dead", "group", "parent", "pid", "session", "start", "working")

    def __init__(self, pid: int, stat: list[bytes]) -> None:
        """`stat` has the fields of /proc/PID/stat that follow the command's name."""
        self.pid = pid
        self.working = stat[0] in b"RD"
        self.dead = stat[0] in b"ZX" and int(stat[17]) <= 1  # a zombie's other threads may run on
        self.parent = int(stat[1])
        self.group = int(stat[2])
        self.session = int(stat[3])
        self.start = int(stat[19])  # in ticks. With the pid, it names one process for good


def own_pid() -> int:
    """As /proc has it. In a PID namespace that kept its parent's /proc, this is not getpid()."""
    return int(os.readlink("/proc/self"))


def own_folder() -> str:
    """Our /proc folder, as other processes can name it."""
    return f"/proc/{own_pid()}"


def read(path: str) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return b"".join(iter(lambda: os.read(fd, 1 << 15), b""))
        finally:
            os.close(fd)
    except FileNotFoundError, ProcessLookupError, PermissionError:
        return b""


def process(pid: int, even_dead: bool = False) -> Process | None:
    stat = read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not stat:
        return None
    found = Process(pid, stat)
    return found if even_dead or not found.dead else None


def processes() -> list[Process]:
    found = (process(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [each for each in found if each]


def started_since(tick: int) -> list[Process]:
    """Dead ones too.

    Most of a machine's processes are older, and we read each of those only once. A new process
    with an old one's pid has a /proc folder with another inode number.
    """
    earlier = _starts.copy()
    _starts.clear()
    found = []
    for entry in os.scandir("/proc"):
        if not entry.name.isdigit():
            continue
        folder = (entry.name, entry.inode())
        if earlier.get(folder, tick) < tick:
            _starts[folder] = earlier[folder]
        elif each := process(int(entry.name), even_dead=True):
            _starts[folder] = each.start
            found.append(each)
    return [each for each in found if each.start >= tick]


def command_line(pid: int) -> str:
    """For messages, so without the interpreter's name and without a database URL's password."""
    words = os.fsdecode(read(f"/proc/{pid}/cmdline").rstrip(b"\0")).split("\0")
    if words[1:] and os.path.basename(words[0]).startswith("python") and os.path.isabs(words[1]):
        words[:2] = [os.path.basename(words[1])]
    return " ".join(map(without_password, words))


def descriptors(pid: int) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/fd")
    except OSError:
        return []


def open_file_name(pid: int, fd: str) -> str:
    try:
        return os.readlink(f"/proc/{pid}/fd/{fd}")
    except OSError:
        return ""
