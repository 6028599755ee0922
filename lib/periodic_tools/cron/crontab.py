"""Reading crontab(5) files."""

from __future__ import annotations

import os
import re
from itertools import takewhile

from periodic_tools.core.calendar.zones import find_zone
from periodic_tools.core.errors import Failure, printable
from periodic_tools.core.names import digest
from periodic_tools.cron.job import Job, JobFile, checked_text, checked_variable

_ASSIGNMENT = re.compile(r"([A-Za-z_][\w.-]*)\s*=\s*(.*)")
_KEYS = re.compile(r"#\s*pp[_-]cron:(.*)", re.IGNORECASE)
_COMMENTED_JOB = re.compile(r"#+\s*([*@]|\d\S*\s+[\d*])")
# What a sixth or seventh word looks like if it is a field and not the start of the command.
_WEEKDAY_OR_YEAR = re.compile(r"([\d*?]|sun|mon|tue|wed|thu|fri|sat)([\d*?,/#L-]|sun|mon|tue|wed|thu|fri|sat)*", re.I)
_YEAR = re.compile(r"(\*|\?|\d{4})[\d,/-]*")
_DURATION = re.compile(r"(\d+[hms])+")
_TIME = re.compile(r"\d\d?:\d\d\S*")


def read_crontab(text: str, path: str, now: float, system: bool) -> JobFile:
    reader = _Reader(path, now, system)
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        try:
            reader.read_line(line.strip(), number)
        except Failure as failure:
            raise Failure(f"{path}: line {number}: {failure}") from None
    if reader.pending:
        raise Failure(f"{path}: line {reader.pending.line}: no job follows this pp_cron comment")
    return reader.file


class _Reader:
    def __init__(self, path: str, now: float, system: bool) -> None:
        self._path, self._now, self._system = path, now, system
        self._stem = printable(os.path.basename(path))[:40]
        self.file = JobFile()
        self.pending: Job | None = None  # it has keys from comments, and awaits its line
        self._variables: list[tuple[str, str]] = []
        self._settings: dict[str, object] = {"timezone": None}
        self._seen: dict[str, int] = {}

    def read_line(self, line: str, number: int) -> None:
        if not line:
            return
        if line[0] == "#":
            if keys := _KEYS.match(line):
                self._read_keys(keys[1], number)
            elif _COMMENTED_JOB.match(line):  # its keys must not fall to the next job
                self.pending = None
        elif (found := _ASSIGNMENT.match(line)) and not (found[1] in ("TZ", "CRON_TZ") and _has_schedule(found[2])):
            self._assign(found[1], found[2])
        else:
            self._read_job(line, number)

    def _assign(self, name: str, value: str) -> None:
        if self.pending:
            raise Failure("a pp_cron comment must stand just above its job, below any NAME=value")
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        self._variables.append(checked_variable(name, value))
        if name == "CRON_TZ":
            self._settings["timezone"] = find_zone(value) if value else None
        elif name in ("SHELL", "MAILTO"):
            self._settings[name.lower()] = value or getattr(Job, name.lower())

    def _new_job(self, number: int) -> Job:
        job = Job(self._path, number)
        for key, value in self._settings.items():
            setattr(job, key, value)
        if self._variables:
            job.inherited, job.inherited_count = self._variables, len(self._variables)
        return job

    def _read_keys(self, text: str, number: int) -> None:
        import shlex

        job = self.pending = self.pending or self._new_job(number)
        try:
            words = shlex.split(checked_text(text, "a pp_cron comment"))
        except ValueError:
            raise Failure("a quote is not closed") from None
        for word in words:
            key, equals, value = word.partition("=")
            if not equals or key.lower() in ("command", "schedule"):
                raise Failure(f"write key=value for keys other than command and schedule, not '{word}'")
            if key.lower() == "env":
                job.add_variable(*value.partition("=")[::2])
            else:
                job.set(key.lower(), value)

    def _read_job(self, line: str, number: int) -> None:
        job, self.pending = self.pending or self._new_job(number), None
        count = _schedule_length(line.split(None, 9), self._system)
        words = line.split(None, count + self._system)
        if len(words) <= count + self._system:
            raise Failure(f"expected a schedule, {'a user, ' * self._system}and a command, or NAME=value")
        job.line, job.schedule = number, " ".join(words[:count])
        job.command = checked_text(words[-1].replace("\\%", "%"), "the command")
        if self._system:
            job.set("user", words[count])
        if not job.name:
            name = f"{self._stem}-{digest(' '.join(words), 5)}"
            twin = self._seen[name] = self._seen.get(name, 0) + 1
            job.name = name if twin == 1 else f"{name}-{twin}"
        job.complete(self._now, crontab=True)
        self.file.add(job)


def _has_schedule(value: str) -> bool:
    """`CRON_TZ=Zone 0 5 * * * command` is a job, not an assignment."""
    return bool(re.match(r"\S+\s+[\d*@?]", value))


def _schedule_length(words: list[str], system: bool) -> int:
    zone = int("=" in words[0])
    first, *_ = words = [*words[zone:], *[""] * 7]
    if first.lower() == "@every":
        return zone + 2 + len(list(takewhile(_DURATION.fullmatch, words[2:])))
    if first.startswith("@"):
        return zone + (2 + bool(_TIME.fullmatch(words[2])) if first.lower() == "@at" else 1)
    if not _WEEKDAY_OR_YEAR.fullmatch(words[5]):
        return zone + 5
    if _YEAR.fullmatch(words[6]):
        return zone + 7
    if system and words[5].isalpha():  # a user called sun
        return zone + 5
    six = " ".join(words[:6])
    raise Failure(
        f"six fields are ambiguous: write '{six} *' if the first is seconds, or '0 {six}' if the last is a year"
    )
