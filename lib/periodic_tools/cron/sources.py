"""The jobs behind the PATH operands, kept up to date as their files change.

The daemon asks `has_changed` every second, and then calls `load`; at a HUP it calls `load` at once.
Both may block, and one thread makes all the calls. Two rules protect the jobs that are running well:

- A file with an error changes nothing: its last good version stays.
- A file that is being rewritten in place is held back, since half a command must not run. That is one
  that some process has open for writing, or one that has just become empty, as we cannot see every
  writer. Neither wait lasts for ever.
"""

import os
import stat
import time

from periodic_tools.cron.job import Job, file_stem
from periodic_tools.cron.jobfile import MOST_JOBS, JobFile, Reading
from periodic_tools.cron.loading import load_file, name_clashes
from periodic_tools.cron.survey import Survey, Version
lazy from periodic_tools.core.system import procfs

_SETTLING_TIME = 0.2
_PATIENCE_WHILE_EMPTY = 5  # seconds without a further change
_PATIENCE_WHILE_OPEN = 60


class Loaded:
    """All the jobs, as they now stand."""

    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        self.files: list[JobFile] = []
        self.errors: list[str] = []  # each bad line of each file that is refused
        self.bad_files = 0
        self.warnings: list[str] = []  # a file's are given once, when it is read
        self.has_idle_path = False  # some PATH yields no job; a warning names it
        self.passed_over: list[tuple[str, str]] = []  # the path, and why it does not count

    def refuse(self, errors: list[str]) -> None:
        self.errors += errors
        self.bad_files += 1


class Sources:
    def __init__(self, paths: list[str], reading: Reading) -> None:
        self.paths = paths
        self._reading = reading
        self._survey = Survey([], reading.system)  # at the last load
        self._versions: dict[str, Version] = {}  # the last that was read of each file, good or bad
        self._refused: set[str] = set()  # the files in which that version has errors
        self._good: dict[str, JobFile] = {}  # the last without errors
        self._active: dict[str, JobFile] = {}  # the last that also clashed with no other file
        self._first_seen: dict[str, tuple[Version, float]] = {}  # of versions that are not read yet

    def has_changed(self) -> bool:
        """Only once a change has come to rest."""
        survey = self._look()
        if survey.errors != self._survey.errors or survey.passed_over != self._survey.passed_over:
            return True
        if survey.versions == self._versions:
            return False
        time.sleep(_SETTLING_TIME)
        again = self._look()
        held_back = self._held_back(again)
        for path in (self._versions.keys() | again.versions.keys()) - held_back:
            version = again.versions.get(path)
            if version != self._versions.get(path) and version == survey.versions.get(path):
                return True
        return False

    def load(self, first: bool = False) -> Loaded:
        loaded = Loaded()
        survey = self._look()
        self._survey = survey
        loaded.passed_over = survey.passed_over
        for error in survey.errors:
            loaded.refuse([error])
        for path in self._versions.keys() - survey.versions.keys():
            del self._versions[path]
            self._good.pop(path, None)
            self._refused.discard(path)
        held_back = set() if first else self._held_back(survey)
        for path, version in survey.versions.items():
            if path not in held_back and (version != self._versions.get(path) or path in self._refused):
                self._read(path, version, loaded, first)
        self._combine(loaded)
        self._note_idle_operands(loaded, first)
        return loaded

    def _look(self) -> Survey:
        return Survey(self.paths, self._reading.system, self._survey)

    def _held_back(self, survey: Survey) -> set[str]:
        now = time.monotonic()
        earlier = self._first_seen
        self._first_seen = {}
        empty = set()
        recent = []
        for path, version in survey.versions.items():
            if version == self._versions.get(path):
                continue
            seen, since = earlier.get(path, (version, now))
            if seen != version:
                since = now
            self._first_seen[path] = version, since
            if version.size == 0 and now - since < _PATIENCE_WHILE_EMPTY:
                empty.add(path)
            elif now - since < _PATIENCE_WHILE_OPEN:
                recent.append(path)
        return empty | _open_for_writing(recent)

    def _read(self, path: str, version: Version, loaded: Loaded, first: bool) -> None:
        file, version_read = load_file(path, self._reading)
        if version_read not in (None, version) and not first:  # a writer came after our look
            return
        self._versions[path] = version
        loaded.warnings += file.warnings
        file.warnings = []
        if file.errors:
            loaded.refuse(file.errors)
            self._refused.add(path)
        else:
            self._good[path] = file
            self._refused.discard(path)

    def _combine(self, loaded: Loaded) -> None:
        """Unchanged files come first, so a clash of names is the changed file's fault."""
        files = [self._good[path] for path in self._survey.versions if path in self._good]
        files.sort(key=lambda file: file is not self._active.get(file.path))
        active = {}
        for file in files:
            errors = name_clashes(file, loaded.jobs) if loaded.jobs else []
            if len(file.jobs) + len(loaded.jobs) > MOST_JOBS:
                errors = [f"{file.path}: there may be {MOST_JOBS} jobs at most"]
            if errors:
                loaded.refuse(errors)
                if file.path not in self._active:
                    continue
                file = self._active[file.path]
            active[file.path] = file
            for job in file.jobs:
                loaded.jobs.setdefault(job.name, job)
        self._active = active
        loaded.files = list(active.values())
        _number_twins(loaded.files)

    def _note_idle_operands(self, loaded: Loaded, first: bool) -> None:
        for operand, paths in self._survey.by_operand.items():
            has_jobs = any(self._active[path].jobs for path in paths if path in self._active)
            if first and not paths and not os.path.exists(operand):
                loaded.refuse([f"cannot read {operand}: No such file or directory"])
            elif not has_jobs and not loaded.errors:
                loaded.has_idle_path = True
                hint = "; a folder is searched for .yml and .yaml, or with --system for crontabs"
                loaded.warnings.append(f"{operand} yields no job{hint if os.path.isdir(operand) else ''}")


def _number_twins(files: list[JobFile]) -> None:
    """Give each unnamed job an identity of its own, even where two folders have files of one name."""
    counts: dict[str, dict[str, int]] = {}  # by file stem and user, then by command
    for file in sorted(files, key=lambda file: file.path):
        stem = file_stem(file.path)
        for job in file.jobs:
            if not job.has_own_name:
                by_command = counts.setdefault(f"{stem}/{job.user}", {})
                count = by_command.get(job.command, 0)
                by_command[job.command] = count + 1
                if count != job.twins_before:
                    job.twins_before = count


def _open_for_writing(paths: list[str]) -> set[str]:
    """Those that are, by a process that we can see."""
    if not paths:
        return set()
    wanted = {os.path.realpath(path): path for path in paths}
    found = set()
    for process in procfs.processes():
        for fd in procfs.descriptors(process.pid):
            path = wanted.get(procfs.open_file_name(process.pid, fd))
            if path and _is_writable(f"/proc/{process.pid}/fd/{fd}"):
                found.add(path)
    return found


def _is_writable(descriptor_link: str) -> bool:
    try:
        return bool(os.lstat(descriptor_link).st_mode & stat.S_IWUSR)  # the link's mode shows how it was opened
    except OSError:
        return False
