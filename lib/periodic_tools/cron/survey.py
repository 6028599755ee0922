"""One look at the PATH operands: which files count, and which version of each is there."""

import os
import re
import stat
from collections import namedtuple

from periodic_tools.core.errors import Failure, attempt

YAML_SUFFIXES = (".yml", ".yaml")
_MOST_ENTRIES = 100_000
_LEFTOVERS = ("~", ".dpkg-old", ".dpkg-dist", ".dpkg-new", ".dpkg-bak", ".rpmsave", ".rpmnew", ".rpmorig")
_CRONTAB_SUFFIXES = ("crontab", ".cron", ".tab")

Version = namedtuple("Version", ["inode", "size", "modified", "changed"])
READ_ONCE = Version(0, -1, 0, 0)  # a pipe has no versions


def version_of(info: os.stat_result) -> Version:
    if not stat.S_ISREG(info.st_mode):
        return READ_ONCE
    return Version(info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)


class Survey:
    def __init__(self, operands: list[str], system: bool, earlier: Survey | None = None) -> None:
        """An operand that cannot be listed keeps the files that it had in the earlier survey."""
        self._system = system
        self.by_operand: dict[str, dict[str, Version]] = {}
        self.versions: dict[str, Version] = {}
        self.errors: list[str] = []
        self.passed_over: list[tuple[str, str]] = []  # path and reason
        for operand in operands:
            try:
                with attempt("read", operand):
                    found = self._files_under(operand)
            except Failure as failure:
                self.errors.append(str(failure))
                found = earlier.by_operand.get(operand, {}) if earlier else {}
            self.by_operand[operand] = found
            self.versions.update(found)
        self.passed_over.sort()

    def _files_under(self, operand: str) -> dict[str, Version]:
        files = {}
        waiting = [operand]
        visited = set()  # links may form a circle
        listed = 0
        while waiting:
            path = waiting.pop()
            try:
                info = os.stat(path)
                if not stat.S_ISDIR(info.st_mode):
                    if stat.S_ISREG(info.st_mode) or path == operand:
                        files[path] = version_of(info)
                elif (info.st_dev, info.st_ino) not in visited:
                    visited.add((info.st_dev, info.st_ino))
                    entries = sorted(os.scandir(path), key=lambda entry: entry.name, reverse=True)
                    waiting += [entry.path for entry in entries if self._accept(entry)]
                    listed += len(entries)
            except FileNotFoundError:
                if os.path.islink(path):
                    self.passed_over.append((path, "it is a link that leads nowhere"))
            if listed > _MOST_ENTRIES:
                raise Failure(f"cannot read {operand}: a folder may hold {_MOST_ENTRIES} entries at most")
        return files

    def _accept(self, entry: os.DirEntry[str]) -> bool:
        """Whether a folder's entry counts. If not, and someone may expect it to, note why."""
        name = entry.name.lower()
        reason = ""
        if name.startswith("."):
            if name in (".rr.yaml", ".rr.yml"):
                reason = "it is hidden; name it as a PATH"
        elif self._system:
            if entry.is_dir():
                reason = "--system does not search subfolders; name it as a PATH"
            elif re.fullmatch(r"[\w-]+", entry.name, re.ASCII):
                return True
            elif not name.endswith(_LEFTOVERS):  # Debian's rule is there to keep those out
                reason = "in a --system folder, a name may hold only letters, digits, _ and -"
        elif name.endswith(YAML_SUFFIXES) or entry.is_dir():
            return True
        elif name.endswith(_CRONTAB_SUFFIXES):
            reason = "a folder is searched for .yml and .yaml; name a crontab as a PATH"
        if reason:
            self.passed_over.append((entry.path, reason))
        return False
