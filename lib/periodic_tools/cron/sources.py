"""The files behind the PATH operands: finding them, noticing changes, keeping the last good version."""

from __future__ import annotations

import os
import re
import stat
import time
from codecs import BOM_UTF8

from periodic_tools.core.calendar.schedule import Every
from periodic_tools.core.errors import Failure, attempt
from periodic_tools.cron.crontab import read_crontab
from periodic_tools.cron.job import MOST_JOBS, Job, JobFile

_LARGEST_FILE = 8 << 20
_MOST_ENTRIES = 100_000
_YAML = (".yml", ".yaml")
_SETTLING_TIME = 0.2

Signature = tuple[int, ...]


class Loaded:
    """All the jobs, as they now stand."""

    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        self.files: list[JobFile] = []
        self.errors: list[str] = []
        self.warnings: list[str] = []


class Sources:
    def __init__(self, paths: list[str], system: bool, has_state: bool, aligned: bool) -> None:
        self.paths, self._system, self._has_state, self._aligned = paths, system, has_state, aligned
        self._found: dict[str, dict[str, Signature]] = {}  # by operand, then by file
        self._unlistable: dict[str, str] = {}
        self._read: dict[str, tuple[Signature, JobFile]] = {}  # the last version that parsed
        self._active: dict[str, JobFile] = {}

    def has_changed(self) -> bool:
        """Only once the files have come to rest: half a command must not run."""
        seen = self._look()
        if seen == (self._found, self._unlistable):
            return False
        time.sleep(_SETTLING_TIME)
        again = self._look()
        before, first, second = (_signatures(found) for found in (self._found, seen[0], again[0]))
        changed = {path for path in before.keys() | first.keys() if before.get(path) != first.get(path)}
        return seen[1] != self._unlistable or any(first.get(path) == second.get(path) for path in changed)

    def load(self, first: bool = False) -> Loaded:
        loaded, before = Loaded(), _signatures(self._found)
        self._found, self._unlistable = self._look()
        loaded.errors += self._unlistable.values()
        signatures = _signatures(self._found)
        for path, signature in signatures.items():
            if signature != before.get(path) or self._read.get(path, [None])[0] != signature:
                try:
                    self._read[path] = signature, self._parse(path)
                except Failure as failure:
                    loaded.errors.append(str(failure))
        self._read = {path: self._read[path] for path in signatures if path in self._read}
        self._combine(loaded)
        for operand, found in self._found.items():
            if first and not os.path.exists(operand):
                loaded.errors.append(f"cannot read {operand}: No such file or directory")
            elif not loaded.errors and not any(self._active[path].jobs for path in found if path in self._active):
                hint = "; a folder is searched for .yml and .yaml, or with --system for crontabs"
                loaded.warnings.append(f"{operand} yields no job" + hint * os.path.isdir(operand))
        return loaded

    def _combine(self, loaded: Loaded) -> None:
        """Unchanged files come first, so a clash of names is the changed file's fault."""
        active = {}
        for path, (_, file) in sorted(self._read.items(), key=lambda item: item[1][1] is not self._active.get(item[0])):
            if clash := _clash(file, loaded.jobs):
                loaded.errors.append(clash)
                file = self._active.get(path, JobFile())
            active[path] = file
            loaded.jobs.update([(job.name, job) for job in file.jobs if job.name not in loaded.jobs])
        self._active, loaded.files = active, list(active.values())

    def _look(self) -> tuple[dict[str, dict[str, Signature]], dict[str, str]]:
        found: dict[str, dict[str, Signature]] = {}
        unlistable = {}
        for operand in self.paths:
            try:
                with attempt("read", operand):
                    found[operand] = self._files_under(operand)
            except Failure as failure:
                found[operand], unlistable[operand] = self._found.get(operand, {}), str(failure)
        return found, unlistable

    def _files_under(self, operand: str) -> dict[str, Signature]:
        files: dict[str, Signature] = {}
        waiting, visited, listed = [operand], set(), 0
        while waiting:
            path = waiting.pop()
            try:
                info = os.stat(path)
                if stat.S_ISDIR(info.st_mode) and (info.st_dev, info.st_ino) not in visited:
                    visited.add((info.st_dev, info.st_ino))
                    entries = sorted(os.scandir(path), key=lambda entry: entry.name, reverse=True)
                    waiting += [entry.path for entry in entries if self._counts(entry)]
                    listed += len(entries)
                elif stat.S_ISREG(info.st_mode):
                    files[path] = info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns
                elif path == operand:  # a pipe is read once
                    files[path] = ()
            except FileNotFoundError:
                continue
            if listed > _MOST_ENTRIES:
                raise Failure(f"cannot read {operand}: a folder may hold {_MOST_ENTRIES} entries at most")
        return files

    def _counts(self, entry: os.DirEntry[str]) -> bool:
        if self._system:  # Debian's rule keeps out the leftovers of editors and packages
            return bool(re.fullmatch(r"[\w-]+", entry.name, re.ASCII)) and not entry.is_dir()
        return not entry.name.startswith(".") and (entry.name.lower().endswith(_YAML) or entry.is_dir())

    def _parse(self, path: str) -> JobFile:
        with attempt("read", path), open(path, "rb") as stream:
            data = stream.read(_LARGEST_FILE + 1)
            if self._system and os.fstat(stream.fileno()).st_mode & stat.S_IWOTH and os.path.isfile(path):
                raise Failure(f"{path}: anyone may write to it, and so run commands as any user; run chmod o-w")
        if len(data) > _LARGEST_FILE:
            raise Failure(f"{path}: a file may be {_LARGEST_FILE >> 20} MiB at most")
        if path.lower().endswith(_YAML):
            from periodic_tools.cron.yamljobs import read_yaml

            file = read_yaml(data, path, time.time())
        elif b"\0" in data:
            raise Failure(f"{path}: it is binary or UTF-16; save it as UTF-8")
        else:
            file = read_crontab(os.fsdecode(data.removeprefix(BOM_UTF8)), path, time.time(), self._system)
        for job in file.jobs:
            if job.catch_up and not self._has_state:
                raise Failure(f"{path}: line {job.line}: catch_up needs --state DIR")
            if self._aligned and isinstance(job.times, Every):  # so that replicas agree
                job.times.origin = 0
        return file


def _signatures(found: dict[str, dict[str, Signature]]) -> dict[str, Signature]:
    return {path: signature for files in found.values() for path, signature in files.items()}


def _clash(file: JobFile, others: dict[str, Job]) -> str | None:
    own: dict[str, Job] = {}
    for job in file.jobs:
        if twin := others.get(job.name) or own.get(job.name):
            return f"{job.path}: line {job.line}: the name '{job.name}' is also used in {twin.path}, line {twin.line}"
        own[job.name] = job
    if len(own) + len(others) > MOST_JOBS:
        return f"{file.jobs[0].path}: there may be {MOST_JOBS} jobs at most"
    return None
