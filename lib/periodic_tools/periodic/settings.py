"""periodic's settings: checked once, from the config's variables and the command line."""

from __future__ import annotations

import os

from periodic_tools.core.calendar.duration import parse_duration
from periodic_tools.core.calendar.period import frequency_named, parse_frequency
from periodic_tools.core.cli import whole_number, yes_or_no
from periodic_tools.core.errors import Failure, warn
from periodic_tools.core.names import xdg_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.cli import Arguments
    from periodic_tools.periodic.bridge import Config

ROOT_LOCKFILE = "/tmp/periodic.lock"


def default_paths() -> dict[str, str]:
    if os.geteuid() == 0:
        return {"LOGDIR": "/var/log/periodic", "TIMEDIR": "/var/lib/periodic/times", "LOCKFILE": ROOT_LOCKFILE}
    state = xdg_folder("XDG_STATE_HOME", "~/.local/state") + "/periodic"
    return {"LOGDIR": f"{state}/log", "TIMEDIR": f"{state}/times", "LOCKFILE": f"{state}/periodic.lock"}


def absolute(path: str, base: str) -> str:
    """Symlinks stay as they are named, since marker names come from these paths."""
    joined = path if os.path.isabs(path) else os.path.join(base or os.getcwd(), path)
    return os.path.realpath(joined) if ".." in joined.split("/") else "/" + os.path.normpath(joined).lstrip("/")


class Folder:
    def __init__(self, entry: str, base: str, is_operand: bool) -> None:
        written, colon, suffix = entry.rpartition(":")
        if not colon or "/" in suffix or (not frequency_named(suffix) and os.path.isdir(absolute(entry, base))):
            written, suffix = entry, ""
        if not written:
            raise Failure(f"'{entry}' names no folder")
        self.written, self.path = written, absolute(written, base)
        try:
            self.frequency = parse_frequency(suffix or "day").name
        except Failure as failure:
            raise Failure(f"{entry}: {failure}") from None
        if is_operand and not suffix:
            words = "".join(c if c.isalpha() else " " for c in os.path.basename(self.path)).split()
            if (named := next(filter(None, map(frequency_named, words)), "day")) != "day":
                raise Failure(f"{entry} would run daily; write {entry}:{named}, or {entry}:day if you mean that")


class Settings:
    def __init__(self, config: Config, operands: list[str], options: Arguments) -> None:
        self.config = config
        self._base = os.path.dirname(config.path) if config.path else ""
        self.from_operands = bool(operands)
        self._asked = {f"PERIODIC_{name}" for name in ("DIRS", "MAILTO", "TIMEOUTS", "DAY")}
        try:
            self._read_places(operands)
            self._read_behaviour()
        except Failure as failure:
            raise Failure(f"{config.path}: {failure}" if config.path else str(failure)) from None
        regex = self._text("REGEX")
        self.regex = options.get("--regex") or regex
        if options.get("--jobs") is not None:
            self.jobs = whole_number(options["--jobs"], "--jobs")
        keep_going = yes_or_no(self._text("KEEP_GOING"), "PERIODIC_KEEP_GOING") or options.get("--keep-going")
        self.keep_going = bool(keep_going and not options.get("--exit-on-error"))
        self.part_arguments: list[str] = options.get("--arg", [])
        self.reverse, self.report, self.verbose = (bool(options.get(n)) for n in ("--reverse", "--report", "--verbose"))
        self.force, self.only, self.mark_done = (options.get(n, []) for n in ("--force", "--only", "--mark-done"))
        umask = options.get("--umask")
        if umask is not None and (umask.strip("01234567") or not umask or int(umask, 8) > 0o777):
            raise Failure(f"--umask must be an octal mask such as 022, not '{umask}'")
        self.umask = None if umask is None else int(umask, 8)
        self._warn_of_typos()

    def _warn_of_typos(self) -> None:
        """A config may have variables of its own, so only a near miss is worth a word."""
        for name in self.config.variables.keys() - self._asked:
            from difflib import get_close_matches

            for meant in get_close_matches(name.upper(), self._asked, 1, 0.92):
                warn(f"{name} is not a setting; did you mean {meant}?")

    def _read_places(self, operands: list[str]) -> None:
        entries = operands or list(self.config.variables.get("PERIODIC_DIRS", {}).values())
        if not any(entries):
            raise Failure('PERIODIC_DIRS is not set; list the folders, as in PERIODIC_DIRS=("/srv/daily.d:day")')
        self.folders = [Folder(entry, self._base, self.from_operands) for entry in entries]
        paths = {name: absolute(self._text(name) or default, self._base) for name, default in default_paths().items()}
        self.logdir, self.timedir, self.lockfile = paths["LOGDIR"], paths["TIMEDIR"], paths["LOCKFILE"]
        self.lockfile_is_default = not self._text("LOCKFILE")
        self.metrics_file = self._text("METRICS_FILE") and absolute(self._text("METRICS_FILE"), self._base)
        self.store, self.name = self._text("STORE") or None, self._text("NAME")
        if self.store and not self.name:
            raise Failure("PERIODIC_STORE needs PERIODIC_NAME: a name that all hosts give this config")

    def _read_behaviour(self) -> None:
        nice = self._text("NICE").strip() or "20"
        self.nice = whole_number(nice.lstrip("+-"), "PERIODIC_NICE", 0, 40) * (-1 if nice[0] == "-" else 1)
        self.mailto = " ".join(self.config.variables.get("PERIODIC_MAILTO", {}).values()).strip()
        self.fail_tail = whole_number(self._text("FAIL_TAIL") or "200", "PERIODIC_FAIL_TAIL", 0)
        self.jobs = whole_number(self._text("JOBS") or "1", "PERIODIC_JOBS")
        self.log_days = whole_number(self._text("LOG_DAYS") or "0", "PERIODIC_LOG_DAYS", 0)
        self.trace = yes_or_no(self._text("TRACE"), "PERIODIC_TRACE")
        self.timeout = parse_duration(self._text("TIMEOUT") or "0", "PERIODIC_TIMEOUT")
        self.hook_timeout = parse_duration(self._text("HOOK_TIMEOUT") or "30", "PERIODIC_HOOK_TIMEOUT")
        self.hooks = {event: code for event in ("START", "SUCCESS", "FAILURE") if (code := self._text(f"ON_{event}"))}
        self.timeouts = {
            name: parse_duration(text, f"PERIODIC_TIMEOUTS[{name}]")
            for name, text in self.config.variables.get("PERIODIC_TIMEOUTS", {}).items()
        }
        if "0" in self.timeouts:
            raise Failure("PERIODIC_TIMEOUTS must be associative: declare -A PERIODIC_TIMEOUTS=([10-db.sh]=2h)")
        self.not_before = _time_of_day(self._text("NOT_BEFORE").strip() or "0:00")

    def _text(self, name: str) -> str:
        self._asked.add(f"PERIODIC_{name}")
        return self.config.variables.get(f"PERIODIC_{name}", {}).get("0", "")


def _time_of_day(text: str) -> tuple[int, int]:
    hour, _, minute = text.partition(":")
    try:
        return whole_number(hour, "", 0, 23), whole_number(minute, "", 0, 59)
    except Failure:
        raise Failure(f"PERIODIC_NOT_BEFORE must be a time of day such as 03:00, not '{text}'") from None
