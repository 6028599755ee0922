"""Real bash sources the config. This starts it and reads what the config left behind.

The report from bridge.bash is NUL-separated: name, key and value for each element of each
PERIODIC_ variable; three empty fields; the umask and working folder; shell code that
restores the config's functions and variables for hooks; the environment; an empty field.
"""

import os
from codecs import BOM_UTF8
lazy import resource

from periodic_tools.core import errors
from periodic_tools.core.errors import Failure, attempt
from periodic_tools.core.system.builds import memory_file
from periodic_tools.core.system.signals import FATAL_SIGNALS, describe_exit
from periodic_tools.core.system.spawn import Environment, find_bash, move_up, parse_environment, spawn
lazy from periodic_tools.core.system.killer import end_trees_now
lazy from periodic_tools.core.system.loop import Loop
lazy from periodic_tools.core.system.placement import Placement
lazy from periodic_tools.core.system.tree import Tree

_LARGEST_CONFIG = 1 << 20
_KINDS_OF_LIMIT = 16  # RLIM_NLIMITS
_ALREADY_REPORTED = 111


class ToldByBash(Failure):
    """A command in the config failed, and bash has named its line on stderr."""


class Config:
    """What a config set. Without a config, what the environment says."""

    def __init__(self, environment: Environment) -> None:
        self.path: str | None = None
        self.environment = environment
        self.shell_state = b""
        self.variables = {
            os.fsdecode(name): {"0": os.fsdecode(value)}
            for name, value in environment.items()
            if name.startswith(b"PERIODIC_")
        }

    def placement(self, umask: int | None = None) -> Placement:
        """What a child must inherit from the config's shell, where that differs from what we have."""
        return Placement(umask=None if umask == _own_umask() else umask)

    def close(self) -> None:
        pass


class SourcedConfig(Config):
    def __init__(self, path: str, called_as: str, environment: Environment, now: float, loop: Loop, stdout: int):
        super().__init__(environment)
        self.path = path
        self._loop = loop
        self._code: int | None = None  # bash's, once it has exited
        self._report = bytearray()
        self._umask = 0
        self._folder = b""
        self._reader, writer = os.pipe()
        hold, self._holder = os.pipe()
        writer = move_up(writer)
        hold = move_up(hold)
        fds = {0: os.open(os.devnull, os.O_RDONLY), writer: writer, hold: hold}
        source = path
        copy = _copy_if_needed(path)
        if copy is not None:
            fds[copy] = copy
            source = f"/proc/self/fd/{copy}"
        with open(os.path.join(os.path.dirname(__file__), "bridge.bash"), "rb") as file:
            script = os.fsdecode(file.read())
        argv = ["bash", "-c", script, called_as, path, source, str(writer), str(hold), str(int(now))]
        loop.on_signals(FATAL_SIGNALS, self._stop)  # before there is a child to orphan; `load` hears of them
        self._pid = spawn(argv, environment, fds | {1: stdout}, program=find_bash(environment))
        for fd in fds.values():
            os.close(fd)
        loop.on_exit(self._pid, self._exited)
        loop.watch(self._reader, self._read)

    def load(self) -> bool:
        """Wait for the config. False if it ended the run with `exit 0`."""
        while self._code is None and not (self._report.endswith(b"\0\0") and self._parse()):
            self._loop.wait()
        self._loop.restore_signals(FATAL_SIGNALS)
        if self._code is None:
            return True
        if self._code == _ALREADY_REPORTED:
            raise ToldByBash(f"cannot load {self.path}: a command in it failed")
        if self._code:
            raise Failure(f"cannot load {self.path}: bash ended with {describe_exit(self._code)}")
        return False

    def placement(self, umask: int | None = None) -> Placement:
        placement = super().placement(self._umask if umask is None else umask)
        if self._folder and self._folder != os.readlink(b"/proc/self/cwd"):
            placement.folder = os.fsdecode(self._folder)
        for kind in range(_KINDS_OF_LIMIT):
            bounds = resource.prlimit(self._pid, kind)
            if bounds != resource.getrlimit(kind):
                placement.limits[kind] = bounds
        return placement

    def close(self) -> None:
        os.close(self._holder)
        timer = self._loop.after(60, self._give_up)
        while self._code is None:
            self._loop.wait()
        timer.cancel()

    def _give_up(self) -> None:
        errors.warn(f"ended the EXIT trap of {self.path}: still running after 1m")
        self._end_bash()

    def _stop(self, number: int) -> None:
        self._end_bash()
        raise Failure(f"stopped while loading {self.path}", -number)

    def _end_bash(self) -> None:
        tree = Tree()
        tree.since = 0
        tree.rooted_at(self._pid)
        end_trees_now([tree] if self._code is None else [])

    def _exited(self, code: int) -> None:
        self._code = code

    def _read(self) -> None:
        if data := os.read(self._reader, 1 << 16):
            self._report += data
        else:
            self._loop.unwatch(self._reader)

    def _parse(self) -> bool:
        fields = bytes(self._report).split(b"\0")
        end = next((at for at in range(0, len(fields), 3) if not fields[at]), len(fields))
        if len(fields) < end + 8:
            return False
        self.variables = {}
        for at in range(0, end, 3):
            name, key, value = map(os.fsdecode, fields[at : at + 3])
            self.variables.setdefault(name, {})[key] = value
        umask, _, folder = fields[end + 3].removesuffix(b"\n").partition(b"\n")
        self._umask = int(umask, 8)
        self._folder = folder
        self.shell_state = fields[end + 4]
        exported = parse_environment(b"\0".join(fields[end + 5 :]))
        for own in (b"_", b"SHLVL"):  # bash sets these for itself
            exported.pop(own, None)
            if own in self.environment:
                exported[own] = self.environment[own]
        self.environment = exported
        return True


def _own_umask() -> int:
    umask = os.umask(0o077)
    os.umask(umask)
    return umask


def _copy_if_needed(path: str) -> int | None:
    """A descriptor for bash to source instead, if the file is a pipe or starts with a BOM."""
    with attempt("read", path), open(path, "rb") as file:
        text = file.read(_LARGEST_CONFIG + 1)
    if len(text) > _LARGEST_CONFIG:
        raise Failure(f"cannot read {path}: a config may be 1 MiB at most")
    if b"\0" in text:
        raise Failure(f"cannot read {path}: it is binary or UTF-16; save it as UTF-8")
    if text.startswith(b"#!") and b"PERIODIC_DIRS" not in text and os.access(path, os.X_OK) and ".conf" not in path:
        folder, name = os.path.split(path)
        raise Failure(f"{path} looks like a part, not a config; to run it alone: periodic --only {name} {folder}")
    if b"\r" in text and b"\n" not in text:
        raise Failure(f"{path}: its lines end in CR alone; convert it with mac2unix")
    if (at := text.find(b"\r\n")) >= 0:
        line = text.count(b"\n", 0, at) + 1
        raise Failure(f"{path}: line {line}: CRLF (Windows) line ends; fix them with: sed -i 's/\\r$//' {path}")
    if os.path.isfile(path) and not text.startswith(BOM_UTF8):
        return None
    if text.startswith(BOM_UTF8) and b"BASH_SOURCE" in text:
        raise Failure(f"{path}: line 1: it starts with a byte-order mark; save it as UTF-8 without a BOM")
    copy = move_up(memory_file("periodic.conf"))
    errors.write_all(copy, text.removeprefix(BOM_UTF8))
    return copy
