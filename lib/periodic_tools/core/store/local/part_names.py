"""The names of a config's markers, history and locks in the file store.

A marker's name is `perFREQ.` and the part's path with `/` turned into `_`, so two paths can
give one name. TIMEDIR/.periodic/owners lists, NUL-separated and only ever appended to, each
`perFREQ.PATH` that has been seen: call that a spelling. The first with a given name owns it.
Later ones, and names that are too long, get a digest added.

Links give one folder several paths, and so a part several spellings. The part uses its own if
that is listed, and otherwise the first that is. The markers of all the others count too.
"""

import os
lazy from collections.abc import Sequence

from periodic_tools.core.errors import Failure, attempt
from periodic_tools.core.files import append_record, make_folder, open_file, rename_file
from periodic_tools.core.names import digest
from periodic_tools.core.places import keep_open
from periodic_tools.core.store.local.locks import make_private, open_lock
from periodic_tools.core.store.part_names import ROOT_LOCKFILE, PartNames
lazy from periodic_tools.core.store.part_names import NamedFolder, NamedPart, PartsConfig


class PathNames(PartNames):
    def __init__(self, config: PartsConfig) -> None:
        self._config = config
        self._home = f"{config.timedir}/.periodic"
        self._real_folders: dict[str, str] = {}

    def prepare(self) -> None:
        for folder in (self._config.timedir, f"{self._home}/locks", f"{self._home}/history"):
            keep_open(folder)
        _make_lock_folder(f"{self._home}/locks")
        make_folder(f"{self._home}/history")
        lockfile = self._config.lockfile
        if lockfile == ROOT_LOCKFILE:
            _claim_public_name(lockfile)
        if lockfile and self._config.lockfile_is_default:
            with attempt("open", lockfile):
                os.close(open_lock(lockfile, os.O_RDONLY))
        elif lockfile:
            make_folder(os.path.dirname(lockfile))

    def check_writable(self) -> None:
        if not os.access(self._config.timedir, os.W_OK):
            raise Failure(f"cannot write markers in {self._config.timedir}: the folder is read-only")

    def run_locks(self) -> list[str]:
        config = self._config
        if config.lockfile:
            shared = [config.lockfile]
        else:
            shared = sorted({self._lock(os.path.realpath(folder.path)) for folder in config.folders})
        return [self._lock(self._identity()), *shared]

    def part_lock(self, part: NamedPart) -> str:
        if os.path.islink(part.path):
            return self._lock(os.path.realpath(part.path))
        folder = part.folder.path
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder)
        return self._lock(os.path.join(self._real_folders[folder], part.name))

    def alert_note(self) -> str:
        return f"{self._home}/alerted.{digest(self._identity())}"

    def name_parts(self, parts: Sequence[NamedPart], record: bool) -> None:
        owners = _Owners(self._config.timedir)
        choices = [owners.spellings_of(part) for part in parts]
        owners.add([spellings[0] for spellings in choices], record)
        for part, spellings in zip(parts, choices, strict=True):
            part.spelling = spellings[0]
            part.marker = owners.marker(part.spelling)
            if len(spellings) > 1:
                part.other_markers = list(map(owners.marker, spellings[1:]))
            if part.spelling not in owners.listed and part.folder.written.endswith("/"):
                _adopt_slashed(part, owners, record)

    def history(self, part: NamedPart) -> str:
        frequency = part.folder.frequency_name
        return f"{self._home}/history/{digest(frequency + part.spelling.removeprefix(f'per{frequency}.'))}"

    def marked_at(self, part: NamedPart) -> float | None:
        times = []
        for marker in (part.marker, *part.other_markers):
            try:
                times.append(os.path.getmtime(marker))
            except OSError:
                continue
        return max(times, default=None)

    def _identity(self) -> str:
        """It is the same by whichever path the config is reached."""
        config = self._config
        fields = [os.path.realpath(config.lockfile) if config.lockfile else ""]
        fields += [f"{os.path.realpath(folder.path)}:{folder.frequency_name}" for folder in config.folders]
        if config.path and os.path.isfile(config.path):
            fields.append(os.path.realpath(config.path))
        return "\0".join(fields)

    def _lock(self, subject: str) -> str:
        return f"{self._home}/locks/{digest(subject)}"


class _Owners:
    """One look at the owners file."""

    def __init__(self, timedir: str) -> None:
        self.timedir = timedir
        self._path = f"{timedir}/.periodic/owners"
        self._in_order = self._read()
        self.listed = set(self._in_order)
        self.by_name: dict[str, str] = {}
        self._heads = dict.fromkeys([spelling.rpartition("/")[0] for spelling in self._in_order])
        self._aliases: dict[NamedFolder, list[str]] = {}
        self._longest = os.pathconf(timedir, "PC_NAME_MAX") if os.path.isdir(timedir) else 255

    def spellings_of(self, part: NamedPart) -> list[str]:
        """The one to use comes first."""
        own = f"per{part.folder.frequency_name}.{part.path}"
        if part.folder not in self._aliases:
            self._aliases[part.folder] = self._other_heads(part.folder)
        if not self._aliases[part.folder]:
            return [own]
        *others, real = [f"{head}/{part.name}" for head in self._aliases[part.folder]]
        listed = [spelling for spelling in (own, *others) if spelling in self.listed]
        return list(dict.fromkeys([*(listed or [own]), real]))

    def add(self, spellings: list[str], record: bool) -> None:
        new = [spelling for spelling in spellings if spelling not in self.listed]
        if new and record:
            append_record(self._path, os.fsencode("\0" + "\0".join(new) + "\0"))
            self._in_order = self._read()  # another config may have appended first
        self.by_name = {spelling.replace("/", "_"): spelling for spelling in reversed(self._in_order + new)}

    def marker(self, spelling: str) -> str:
        name = spelling.replace("/", "_")
        is_too_long = len(name) * 4 > self._longest and len(os.fsencode(name)) > self._longest
        if is_too_long or self.by_name.get(name, spelling) != spelling:
            frequency = spelling.partition("./")[0].replace("/", "_")[:100]
            name = f"{frequency}.{digest(spelling)}{name[-25:]}"
        return f"{self.timedir}/{name}"

    def _other_heads(self, folder: NamedFolder) -> list[str]:
        """`perFREQ.FOLDER` for this folder's other listed paths, and last for its real path. Usually there is none."""
        prefix = f"per{folder.frequency_name}."
        real = os.path.realpath(folder.path)
        paths = [head.removeprefix(prefix) for head in self._heads if head.startswith(prefix + "/")]
        aliases = [path for path in paths if path != folder.path and os.path.realpath(path) == real]
        if aliases or real != folder.path:
            aliases.append(real)
        return [prefix + path for path in aliases]

    def _read(self) -> list[str]:
        with attempt("read", self._path):
            try:
                with open(self._path, "rb") as file:
                    return os.fsdecode(file.read()).split("\0")
            except FileNotFoundError:
                return []


def _adopt_slashed(part: NamedPart, owners: _Owners, record: bool) -> None:
    """A shell that globs `DIR//*.sh` gives the marker one more underscore."""
    name = f"per{part.folder.frequency_name}.{part.folder.path}//{part.name}".replace("/", "_")
    marker = f"{owners.timedir}/{name}"
    if name in owners.by_name or not os.path.exists(marker) or os.path.exists(part.marker):
        return
    if record:
        with attempt("rename", marker):
            rename_file(marker, part.marker)
    else:
        part.marker = marker


def _make_lock_folder(path: str) -> None:
    """Closing the folder also hides the locks that an earlier release left readable."""
    is_new = not os.path.isdir(path)
    if is_new:
        make_folder(path, 0o700)
    with attempt("open", path):
        fd = open_file(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            make_private(fd, os.fstat(fd), os.stat("..", dir_fd=fd), is_empty=is_new and not os.listdir(fd))
        finally:
            os.close(fd)


def _claim_public_name(path: str) -> None:
    """Anyone can plant a name in /tmp. Once the file is ours, the sticky bit keeps it so."""
    with attempt("open", path):
        try:
            os.close(open_file(path, os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            if os.path.islink(path) or os.lstat(path).st_uid != os.geteuid():
                what = "a symlink" if os.path.islink(path) else "another user's file"
                raise Failure(f"cannot lock {path}: it is {what}; remove it or set PERIODIC_LOCKFILE") from None
