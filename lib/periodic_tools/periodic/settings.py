"""periodic's settings: checked once, from the config's variables and the command line."""

import os
lazy from difflib import get_close_matches

from periodic_tools.core.alerts.settings import ALERT_KEYS, AlertSettings, check_ping_url
from periodic_tools.core.calendar.duration import parse_duration
from periodic_tools.core.errors import Failure, warn
from periodic_tools.core.jobs.spec import RULE_KEYS, Rules
from periodic_tools.core.store import store_url
from periodic_tools.core.store.part_names import ROOT_LOCKFILE
from periodic_tools.core.values import whole_number, yes_or_no
from periodic_tools.periodic.folders import Folder, base_folder
from periodic_tools.periodic.locations import absolute, default_folders, users_state
lazy from periodic_tools.core.cli import Arguments
lazy from periodic_tools.periodic.bridge import Config

# How far a failure reaches.
STOPS_RUN = "run"
STOPS_FOLDER = "folder"
STOPS_NOTHING = "nothing"

# Each sets one of the Rules: for all parts if it is plain, and by part if it is associative.
_RULE_VARIABLES = {f"PERIODIC_{rule.upper()}": rule for rule in RULE_KEYS} | {"PERIODIC_TIMEOUTS": "timeout"}
_HOOK_VARIABLES = ("PERIODIC_ON_START", "PERIODIC_ON_SUCCESS", "PERIODIC_ON_FAILURE")
_PLAIN = "0"  # bash gives a plain variable's value this key


class PeriodicSettings:
    def __init__(self, config: Config, operands: list[str], options: Arguments) -> None:
        self.config = config
        self.from_operands = bool(operands)
        self._asked = {"PERIODIC_DAY"}
        try:
            self._read_places(operands)
            self._read_running()
            self._read_rules()
            self._read_alerts()
        except Failure as failure:
            raise Failure(f"{config.path}: {failure}" if config.path else str(failure)) from None
        self._read_options(options)
        self._warn_of_typos(bool(options.get("--dry-run")))

    def rules_for(self, *keys: str) -> Rules:
        """`keys` are a part's name and path. What is set for a later one wins."""
        rules = self._rules
        for key in keys:
            for variable, text in self.by_part.get(key, {}).items():
                rules = rules.but()
                rules.set(_RULE_VARIABLES[variable], text, f"{variable}[{key}]")
        return rules

    def _read_places(self, operands: list[str]) -> None:
        listed = list(self._array("PERIODIC_DIRS").values())
        entries = operands or listed
        if not any(entries):
            raise Failure('PERIODIC_DIRS is not set; list the folders, as in PERIODIC_DIRS=("/srv/daily.d:day")')
        base = base_folder(self.config.path, entries)
        folders = [Folder(entry, base, self.from_operands) for entry in entries]
        self.folders = list({(folder.path, folder.frequency_name): folder for folder in folders}.values())
        defaults = default_folders()
        defaults["PERIODIC_LOCKFILE"] = ROOT_LOCKFILE if os.geteuid() == 0 else f"{users_state()}/periodic.lock"
        paths = {name: absolute(self._text(name) or default, base) for name, default in defaults.items()}
        self.logdir = paths["PERIODIC_LOGDIR"]
        self.timedir = paths["PERIODIC_TIMEDIR"]
        self.lockfile_is_default = not self._text("PERIODIC_LOCKFILE")
        locks_by_folder = self.from_operands and self.lockfile_is_default
        self.lockfile = None if locks_by_folder else paths["PERIODIC_LOCKFILE"]
        metrics_file = self._text("PERIODIC_METRICS_FILE")
        self.metrics_file = metrics_file and absolute(metrics_file, base)
        self.log_days = self._number("PERIODIC_LOG_DAYS", 0, least=0)
        self.name = self._text("PERIODIC_NAME")

    def _read_running(self) -> None:
        self.regex = self._text("PERIODIC_REGEX")
        self.nice = _nice_level(self._text("PERIODIC_NICE").strip() or "20")
        self.jobs = self._number("PERIODIC_JOBS", 1, least=1)
        self.trace = yes_or_no(self._text("PERIODIC_TRACE"), "PERIODIC_TRACE")
        self.not_before = _time_of_day(self._text("PERIODIC_NOT_BEFORE").strip() or "0:00")
        self.failure_stops = _reach_of_failure(self._text("PERIODIC_KEEP_GOING"))

    def _read_rules(self) -> None:
        self._rules = Rules()
        self.by_part: dict[str, dict[str, str]] = {}  # by name or path: the variables' texts
        for variable, rule in _RULE_VARIABLES.items():
            values = self._array(variable)
            if "1" in values or (variable == "PERIODIC_TIMEOUTS" and values.get(_PLAIN)):
                raise Failure(f"{variable} must be associative: declare -A {variable}=([10-db.sh]=VALUE)")
            for key, text in values.items():
                if text and key == _PLAIN:
                    self._rules.set(rule, text, variable)
                elif key != _PLAIN:
                    self.by_part.setdefault(key, {})[variable] = text
        for key in self.by_part:
            self.rules_for(key)  # a bad value must stop us before any part runs

    def _read_alerts(self) -> None:
        self.alerts = AlertSettings()
        for key in ALERT_KEYS:
            variable = f"PERIODIC_{key.upper()}"
            text = " ".join(self._array(variable).values())
            if text:
                self.alerts.set(key, text, variable)
        self.pings: dict[Folder, str] = {}
        for key, url in self._array("PERIODIC_PINGS").items():
            if key == _PLAIN:
                raise Failure("PERIODIC_PINGS must be associative: declare -A PERIODIC_PINGS=([daily.d]=URL)")
            check_ping_url(url, f"PERIODIC_PINGS[{key}]")
            folders = [folder for folder in self.folders if folder.is_called(key)]
            if not folders and not self.from_operands:
                raise Failure(f"PERIODIC_PINGS[{key}] names no folder of PERIODIC_DIRS")
            self.pings.update(dict.fromkeys(folders, url))
        self.hooks = [name for name in _HOOK_VARIABLES if self._text(name)]
        self.hook_timeout = parse_duration(self._text("PERIODIC_HOOK_TIMEOUT") or "30", "PERIODIC_HOOK_TIMEOUT")
        self.fail_tail = self._number("PERIODIC_FAIL_TAIL", 200, least=0)

    def _read_options(self, options: Arguments) -> None:
        configured_store = self._text("PERIODIC_STORE")
        self.store = store_url(configured_store if options.get("--store") is None else options["--store"])
        self.regex = options.get("--regex") or self.regex
        if options.get("--jobs") is not None:
            self.jobs = whole_number(options["--jobs"], "--jobs")
        if options.get("--exit-on-error"):
            self.failure_stops = STOPS_RUN
        elif options.get("--keep-going"):
            self.failure_stops = STOPS_NOTHING
        self.part_arguments: list[str] = options.get("--arg", [])
        self.reverse = bool(options.get("--reverse"))
        self.report = bool(options.get("--report"))
        self.verbose = bool(options.get("--verbose"))
        self.force: list[str] = options.get("--force", [])
        self.force_from: list[str] = options.get("--from", [])
        self.only: list[str] = options.get("--only", [])
        self.mark_done: list[str] = options.get("--mark-done", [])
        self.umask = None if options.get("--umask") is None else _umask(options["--umask"])

    def _warn_of_typos(self, is_asked_to_check: bool) -> None:
        """A config may have variables of its own, so in a plain call only a near miss is worth a word."""
        likeness = 0.66 if is_asked_to_check else 0.8
        for name in self.config.variables.keys() - self._asked:
            known = [each.removeprefix("PERIODIC_") for each in self._asked]
            for meant in get_close_matches(name.upper().removeprefix("PERIODIC_"), known, 1, likeness):
                warn(f"{name} is not a setting; did you mean PERIODIC_{meant}?")

    def _array(self, variable: str) -> dict[str, str]:
        self._asked.add(variable)
        return self.config.variables.get(variable, {})

    def _text(self, variable: str) -> str:
        return self._array(variable).get(_PLAIN, "")

    def _number(self, variable: str, default: int, least: int) -> int:
        return whole_number(self._text(variable) or str(default), variable, least)


def _nice_level(text: str) -> int:
    steps = whole_number(text.lstrip("+-"), "PERIODIC_NICE", 0, 40)
    return -steps if text.startswith("-") else steps


def _reach_of_failure(text: str) -> str:
    if text.strip().lower() == "folder":
        return STOPS_FOLDER
    try:
        return STOPS_NOTHING if yes_or_no(text, "") else STOPS_RUN
    except Failure:
        raise Failure(f"PERIODIC_KEEP_GOING must be yes, no or folder, not '{text}'") from None


def _time_of_day(text: str) -> tuple[int, int]:
    hour, _, minute = text.partition(":")
    try:
        return whole_number(hour, "", 0, 23), whole_number(minute, "", 0, 59)
    except Failure:
        raise Failure(f"PERIODIC_NOT_BEFORE must be a time of day such as 03:00, not '{text}'") from None


def _umask(text: str) -> int:
    if not text or text.strip("01234567") or int(text, 8) > 0o777:
        raise Failure(f"--umask must be an octal mask such as 022, not '{text}'")
    return int(text, 8)
