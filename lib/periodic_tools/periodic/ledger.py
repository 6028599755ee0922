"""The names under which a config's markers, history and locks are stored.

A marker's name is `perFREQ.` and the part's path with `/` turned into `_`, so two paths can
give one name. TIMEDIR/.periodic/owners lists, NUL-separated and only ever appended to, each
marker path that has been seen. The first with a given name owns it; later ones, and names
that are too long, get a digest of the path added.
"""

from __future__ import annotations

import os

from periodic_tools.core.errors import Failure, attempt
from periodic_tools.core.names import digest
from periodic_tools.periodic.settings import ROOT_LOCKFILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.periodic.parts import Part
    from periodic_tools.periodic.settings import Settings


class Ledger:
    """For the file store."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._home = f"{settings.timedir}/.periodic"

    def prepare(self) -> None:
        lockfile, run_locks = self.settings.lockfile, self.run_locks()
        for folder in (f"{self._home}/locks", f"{self._home}/history", os.path.dirname(run_locks[-1])):
            if not os.path.isdir(folder):
                from periodic_tools.core.durable import make_folder

                make_folder(folder)
        if lockfile == ROOT_LOCKFILE and lockfile in run_locks:
            _claim_public_file(lockfile)

    def check_writable(self) -> None:
        """Find out before the work, or it would be repeated at every tick."""
        if not os.access(self.settings.timedir, os.W_OK):
            raise Failure(f"cannot write markers in {self.settings.timedir}: the folder is read-only")

    def run_locks(self) -> list[str]:
        """The first is for this very config: whoever holds only a later one is running something else."""
        settings = self.settings
        if settings.from_operands and settings.lockfile_is_default:
            shared = sorted({self._lock(os.path.realpath(folder.path)) for folder in settings.folders})
        else:
            shared = [settings.lockfile]
        identity = [settings.lockfile, *(f"{each.path}:{each.frequency}" for each in settings.folders)]
        if settings.config.path and os.path.isfile(settings.config.path):
            identity.append(os.path.realpath(settings.config.path))
        return [self._lock("\0".join(identity)), *shared]

    def part_lock(self, part: Part) -> str:
        return self._lock(os.path.realpath(part.path))

    def history(self, part: Part) -> str:
        return f"{self._home}/history/{digest(part.folder.frequency + part.path)}"

    def name_markers(self, parts: list[Part], record: bool) -> None:
        """Set each part's marker. Only with `record` is anything written."""
        wanted = [f"per{part.folder.frequency}.{part.path}" for part in parts]
        listed = self._read_owners()
        seen = set(listed)
        if (new := [path for path in wanted if path not in seen]) and record:
            from periodic_tools.core.durable import append_record

            append_record(f"{self._home}/owners", os.fsencode("\0" + "\0".join(new) + "\0"))
            listed = self._read_owners()  # another config may have appended first
        owners = {path.replace("/", "_"): path for path in reversed(listed + new)}
        timedir = self.settings.timedir
        longest = os.pathconf(timedir, "PC_NAME_MAX") if os.path.isdir(timedir) else 255
        for part, path in zip(parts, wanted, strict=True):
            name = path.replace("/", "_")
            if owners[name] != path or (len(name) * 4 > longest and len(os.fsencode(name)) > longest):
                name = f"per{part.folder.frequency}.{digest(path)}{name[-25:]}"
            part.marker = f"{timedir}/{name}"
            if path not in seen and part.folder.written.endswith("/"):
                self._adopt_slashed(part, owners, record)

    def _adopt_slashed(self, part: Part, owners: dict[str, str], record: bool) -> None:
        """A shell that globs `DIR//*.sh` gives the marker one more underscore."""
        name = f"per{part.folder.frequency}.{part.folder.path}//{part.name}".replace("/", "_")
        marker = f"{self.settings.timedir}/{name}"
        if name not in owners and os.path.exists(marker) and not os.path.exists(part.marker):
            if record:
                os.rename(marker, part.marker)
            else:
                part.marker = marker

    def _read_owners(self) -> list[str]:
        path = f"{self._home}/owners"
        with attempt("read", path):
            try:
                with open(path, "rb") as file:
                    return os.fsdecode(file.read()).split("\0")
            except FileNotFoundError:
                return []

    def _lock(self, subject: str) -> str:
        return f"{self._home}/locks/{digest(subject)}"


class SharedLedger(Ledger):
    """For a database. Folders count as the config writes them, so hosts may differ in where it lies."""

    def prepare(self) -> None:
        pass

    def check_writable(self) -> None:
        pass

    def run_locks(self) -> list[str]:
        return [f"periodic:{self.settings.name}"]

    def part_lock(self, part: Part) -> str:
        return f"periodic:{self.settings.name}:{os.path.normpath(part.folder.written)}/{part.name}"

    def history(self, part: Part) -> str:
        return f"{self.part_lock(part)}:{part.folder.frequency}"

    def name_markers(self, parts: list[Part], record: bool) -> None:
        for part in parts:
            part.marker = self.history(part)


def _claim_public_file(path: str) -> None:
    """Anyone can plant a name in /tmp. Once the file is ours, the sticky bit keeps it so."""
    with attempt("open", path):
        try:
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            if os.path.islink(path) or os.lstat(path).st_uid != os.geteuid():
                what = "a symlink" if os.path.islink(path) else "another user's file"
                raise Failure(f"cannot lock {path}: it is {what}; remove it or set PERIODIC_LOCKFILE") from None
