"""The one job model, and the keys that set it in every file format."""

from __future__ import annotations

import os
import re
from datetime import UTC, tzinfo

from periodic_tools.core.calendar.duration import parse_duration
from periodic_tools.core.calendar.schedule import Schedule, parse_schedule
from periodic_tools.core.calendar.zones import check_tz_variable, find_zone
from periodic_tools.core.cli import whole_number, yes_or_no
from periodic_tools.core.errors import Failure
from periodic_tools.core.names import digest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

MOST_JOBS = 50_000
_LONGEST_VALUE = 128_000  # the kernel's limit for one argument is 131,072 bytes
_SIZE_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


class Job:
    """Defaults are class attributes, so a job stores only what its file sets."""

    name = command = schedule = ""
    timezone: tzinfo | None = UTC
    enabled = True
    allow_overlap = catch_up = every_host = False
    timeout = jitter = 0.0
    retries = repeat = keep_output = 0
    retry_delay = 10.0
    log_file = workdir = user = mailto = on_failure = on_success = ""
    max_log_size, max_log_files = 10 << 20, 5
    save_output = frozenset({"on-success", "on-failure"})
    shell = "/bin/sh"
    discards_output = False
    env: Sequence[tuple[str, str]] = ()
    # A crontab's jobs share its list of assignments. Each sees those above it.
    inherited: Sequence[tuple[str, str]] = ()
    inherited_count = 0
    times: Schedule

    def __init__(self, path: str, line: int) -> None:
        self.path, self.line = path, line

    @property
    def offset(self) -> float:
        """The jitter's share for this job: the same at every run and on every host."""
        return self.jitter and int(digest(self.name, 4), 16) / 2**32 * self.jitter

    def set(self, key: str, text: str) -> None:
        key = "name" if key == "task_name" else key
        if key not in _READERS:
            raise Failure(unknown_key(key, KEYS))
        value = _READERS[key](checked_text(text, key), key)
        if key in ("log_file", "workdir") and text:
            value = os.path.join(os.path.dirname(os.path.abspath(self.path)), text)
        setattr(self, key, value)

    def add_variable(self, name: str, value: str) -> None:
        self.env = [*self.env, checked_variable(name, value)]

    def complete(self, now: float, crontab: bool = False) -> None:
        for key in ("name", "schedule", "command"):
            if not getattr(self, key).strip():
                raise Failure(f"the job has no {key}")
        self.times = parse_schedule(self.schedule, self.timezone, now, crontab)


class JobFile:
    """What one file says: its jobs and, from .rr.yaml, settings of the daemon."""

    is_roadrunner = False
    grace_period: float | None = None
    address = level = ""

    def __init__(self) -> None:
        self.jobs: list[Job] = []

    def add(self, job: Job) -> None:
        if len(self.jobs) >= MOST_JOBS:
            raise Failure(f"there may be {MOST_JOBS} jobs at most")
        self.jobs.append(job)


def unknown_key(key: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    return f"unknown key '{key[:60]}'; did you mean '{get_close_matches(key[:60], known, 1, 0)[0]}'?"


def checked_text(text: str, key: str) -> str:
    if "\0" in text or (len(text) * 4 > _LONGEST_VALUE and len(os.fsencode(text)) > _LONGEST_VALUE):
        raise Failure(f"{key} may be {_LONGEST_VALUE} bytes at most, with no NUL")
    return text


def checked_variable(name: str, value: str) -> tuple[str, str]:
    if not name or "=" in name:
        raise Failure(f"'{name}' is not a variable's name")
    if name == "TZ":
        check_tz_variable(value)
    return checked_text(name, "a variable's name"), checked_text(value, name)


def _name(text: str, key: str) -> str:
    if text in (".", "..") or re.search(r"[/\x00-\x1f\x7f]", text) or len(os.fsencode(text)) > 200:
        raise Failure(f"the name '{text[:60]}' cannot name a spool folder; use up to 200 printable bytes and no slash")
    return text


def _size(text: str, key: str) -> int:
    if not (found := re.fullmatch(r"([1-9][0-9]{0,15}) ?([kmg]?)(?:i?b)?", text.strip().lower())):
        raise Failure(f"{key} must be a size such as 10485760 or 10MB, not '{text}'")
    return int(found[1]) * _SIZE_UNITS[found[2]]


def _occasions(text: str, key: str) -> frozenset[str]:
    words = frozenset(text.lower().replace("_", "-").replace(",", " ").split()) - {"never", "none", "no", "false"}
    if words - Job.save_output:
        raise Failure(f"{key} must be on-success, on-failure, both, or never; not '{text}'")
    return words


def _user(text: str, key: str) -> str:
    from periodic_tools.cron.account import find_account

    find_account(text)
    return text


def _text(text: str, key: str) -> str:
    return text


def _count(text: str, key: str) -> int:
    return whole_number(text, key, 0)


_READERS: dict[str, Callable[[str, str], object]] = {
    "name": _name,
    **dict.fromkeys(
        ("command", "schedule", "log_file", "workdir", "mailto", "on_failure", "on_success", "shell"), _text
    ),
    **dict.fromkeys(("enabled", "allow_overlap", "catch_up", "every_host"), yes_or_no),
    **dict.fromkeys(("timeout", "jitter", "retry_delay"), parse_duration),
    **dict.fromkeys(("repeat", "keep_output"), whole_number),
    **dict.fromkeys(("retries", "max_log_files"), _count),
    "max_log_size": _size,
    "save_output": _occasions,
    "timezone": lambda text, key: find_zone(text.strip()),
    "user": _user,
}
KEYS = [*_READERS, "task_name", "env"]
