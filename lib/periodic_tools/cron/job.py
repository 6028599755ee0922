"""The one job model, and the keys that set it in every file format.

A new key of pp_cron's own needs a default on Job and a line in _READERS. One of core's Rules needs
its name in _RULE_KEYS. Each needs an entry in pp_cron(5).
"""

import os
import re
from datetime import UTC, tzinfo
from functools import lru_cache
lazy from collections.abc import Callable, Iterable, Sequence
lazy from difflib import get_close_matches

from periodic_tools.core.alerts.settings import ALERT_KEYS, AlertSettings
from periodic_tools.core.calendar.duration import parse_duration
from periodic_tools.core.calendar.schedule import Every, Schedule, parse_schedule
from periodic_tools.core.calendar.zones import check_tz_variable, find_zone
from periodic_tools.core.errors import Failure, printable
from periodic_tools.core.jobs.spec import RULE_KEYS, Rules
from periodic_tools.core.names import HOST, digest
from periodic_tools.core.values import whole_number, yes_or_no
lazy from periodic_tools.cron.envfile import read_env_file

_LONGEST_VALUE = 128_000  # the kernel's limit for one argument is 131,072 bytes
_SIZE_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
_PATH_KEYS = ("log_file", "workdir", "env_file")
_RULE_KEYS = (*RULE_KEYS, "on_stop")


class Job:
    """Defaults are class attributes, so a job stores only what its file sets."""

    # What runs, and as whom
    name = ""
    command = ""
    shell = "/bin/sh"
    user = ""
    workdir = ""
    env: Sequence[tuple[str, str]] = ()
    env_file = ""
    # A crontab's jobs share its list of assignments. Each sees those above it.
    inherited: Sequence[tuple[str, str]] = ()
    inherited_count = 0

    # When
    schedule = ""
    timezone: tzinfo | None = UTC
    enabled = True
    jitter = 0.0
    repeat = 0
    run_at_start = False
    catch_up = False
    allow_overlap = False
    every_host = False

    rules = Rules()  # how it may end. Shared until a key changes it, like `alerts`

    # Where its output and its result go
    discards_output = False
    log_file = ""
    max_log_size = 10 << 20
    max_log_files = 5
    save_output = frozenset({"on-success", "on-failure"})
    keep_output = 0
    on_success = ""
    on_failure = ""
    alerts = AlertSettings()

    # Worked out as it is loaded
    times: Schedule
    offset = 0.0  # its share of the jitter: how long after each scheduled time it starts
    has_own_name = True  # or else one that is made from its crontab line
    twins_before = 0  # the unnamed jobs before it that have the same file name, user and command

    def __init__(self, path: str, line: int) -> None:
        self.path = path
        self.line = line

    @property
    def identity(self) -> str:
        """Unlike a name that is made from the line, it stays the same when the schedule is edited."""
        if self.has_own_name:
            return self.name
        work = digest(f"{self.user}\0{self.command}", 5)
        return f"{file_stem(self.path)}-{work}.{self.twins_before}"

    def set(self, key: str, text: str) -> None:
        if key == "task_name":
            key = "name"
        if key not in KEYS:
            raise Failure(unknown_key(key, KEYS))
        checked_text(text, key)
        if key in _RULE_KEYS:
            self.rules = self.rules.but()
            self.rules.set(key, text, key)
        elif key in ALERT_KEYS:
            self.alerts = self.alerts.copy()
            self.alerts.set(key, text, key)
        elif key in _PATH_KEYS:
            setattr(self, key, text and os.path.join(self.folder(), text))
        else:
            setattr(self, key, _READERS[key](text, key))

    def folder(self) -> str:
        """That of its file."""
        return os.path.dirname(os.path.abspath(self.path))

    def add_variable(self, name: str, value: str) -> None:
        self.env = [*self.env, checked_variable(name, value)]

    def read_env_file(self) -> dict[str, str]:
        """As the file is now. A Failure never shows a value."""
        if not self.env_file:
            return {}
        return read_env_file(self.env_file)

    def complete(self, now: float, crontab: bool = False, shared: bool = False) -> None:
        """Call it once every key is set. `shared` says that hosts share their jobs through a store."""
        for key in ("name", "schedule", "command"):
            if not getattr(self, key).strip():
                raise Failure(f"the job has no {key}")
        seed = self._seed(shared) if self.jitter or "~" in self.schedule else ""
        self.times = parse_schedule(self.schedule, self.timezone, now, crontab, seed)
        if shared and isinstance(self.times, Every):  # count from the epoch, so that replicas agree
            self.times = Every(self.times.interval, self.times.zone, origin=0)
        if self.jitter:
            self.offset = int(digest(seed, 4), 16) / 2**32 * self.jitter

    def _seed(self, shared: bool) -> str:
        """For what looks random. Hosts that compete for a run must agree on its time; others should differ."""
        if shared and not self.every_host:
            return self.name
        return f"{HOST} {self.name}"


@lru_cache(256)
def file_stem(path: str) -> str:
    """The start of an unnamed job's name."""
    return printable(os.path.basename(path))[:40]


def unknown_key(key: str, known: Iterable[str]) -> str:
    if not is_showable(key):
        return "unknown key; a key is one word, such as timeout"
    close = get_close_matches(key, known, 1, 0.7)
    hint = f"did you mean '{close[0]}'?" if close else "pp_cron(5) lists the keys"
    return f"unknown key '{key}'; {hint}"


def is_showable(word: str) -> bool:
    """Whether a message may repeat a stray word. Anything else may be part of a secret URL."""
    return bool(re.fullmatch(r"[\w -]{1,30}", word))


def checked_text(text: str, key: str) -> str:
    may_be_long = len(text) * 4 > _LONGEST_VALUE
    if "\0" in text or (may_be_long and len(os.fsencode(text)) > _LONGEST_VALUE):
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


def _user(text: str, key: str) -> str:
    """Whether the account exists is for Sources to say, since a file may be checked on another machine."""
    if "/" in text or "=" in text:
        raise Failure(f"there is no user '{text}'; under --system, a user's name stands before the command")
    return text


def _size(text: str, key: str) -> int:
    found = re.fullmatch(r"([1-9][0-9]{0,15}) ?([kmg]?)(?:i?b)?", text.strip().lower())
    if not found:
        raise Failure(f"{key} must be a size such as 10485760 or 10MB, not '{text}'")
    return int(found[1]) * _SIZE_UNITS[found[2]]


def _occasions(text: str, key: str) -> frozenset[str]:
    words = text.lower().replace("_", "-").replace(",", " ").split()
    occasions = frozenset(words) - {"never", "none", "no", "false"}
    if occasions - Job.save_output:
        raise Failure(f"{key} must be on-success, on-failure, both, or never; not '{text}'")
    return occasions


def _text(text: str, key: str) -> str:
    return text


def _count(text: str, key: str) -> int:
    return whole_number(text, key, least=0)


def _zone(text: str, key: str) -> tzinfo | None:
    return find_zone(text.strip())


_READERS: dict[str, Callable[[str, str], object]] = {
    "name": _name,
    "command": _text,
    "shell": _text,
    "user": _user,
    "schedule": _text,
    "timezone": _zone,
    "enabled": yes_or_no,
    "jitter": parse_duration,
    "repeat": whole_number,
    "run_at_start": yes_or_no,
    "catch_up": yes_or_no,
    "allow_overlap": yes_or_no,
    "every_host": yes_or_no,
    "max_log_size": _size,
    "max_log_files": _count,
    "save_output": _occasions,
    "keep_output": whole_number,
    "on_success": _text,
    "on_failure": _text,
}
KEYS = [*_READERS, *_PATH_KEYS, *_RULE_KEYS, *ALERT_KEYS, "task_name", "env"]
