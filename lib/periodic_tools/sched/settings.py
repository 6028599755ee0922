"""pp_sched's settings, from its options and the environment."""

import os
import time

from periodic_tools.core.calendar.duration import parse_duration
from periodic_tools.core.errors import Failure
from periodic_tools.core.jobs.spec import RULE_KEYS, Rules
from periodic_tools.core.system.limits import usable_cpus
from periodic_tools.core.system.spawn import Environment, caller_environment, without_store
from periodic_tools.core.usage import check_combinations
from periodic_tools.core.values import whole_number
from periodic_tools.sched.columns import Columns, Combined, Csv, Separated
from periodic_tools.sched.records import LINES, NULS, WORDS, parse_separator
from periodic_tools.sched.template import Syntax, Template, columns_read_by
lazy from periodic_tools.core.calendar.period import parse_frequency
lazy from periodic_tools.core.cli import Arguments

type Origin = str | list[bytes]  # of a source: a file's name, or the words after :::


_VARIABLES = {
    "COMMAND": "DO_JOB_CB",
    "--jobs": "SCHED_MAX_JOBS",
    "--job-timeout": "SCHED_JOB_TIMEOUT_S",
    "--idle-timeout": "SCHED_IDLE_TIMEOUT_S",
    "--timeout": "SCHED_TIMEOUT_S",
    "--fifo": "SCHED_FIFO",
    "--on-done": "JOB_DONE_CB",
    "--on-finish": "SCHED_FINALIZE_CB",
    "--on-error": "SCHED_FAIL_MSG_CB",
}
_RULES = {f"--{rule.replace('_', '-')}": rule for rule in (*RULE_KEYS, "grace") if rule != "timeout"}
_RULES["--job-timeout"] = "timeout"  # --timeout is the whole batch's
_EXCLUDES = {
    "--null": "--words --delimiter",
    "--words": "--delimiter --params --csv",
    "--csv": "--null --delimiter",
    "--params": "--colsep --csv --header --batch",
    "--eval": "--code --batch --colsep --csv --header -I",
    "--batch": "--tag --results",
    "--raw": "--tag --group --keep-order --results",
    "--halt": "--halt-after",
    "--dry-run": "--done --forget",
    "--done": "--forget",
}
_NEEDS = {"--every": "--resume", "--done": "--resume", "--forget": "--resume"}
_AS_MANY_AS_POSSIBLE = 1 << 16
_EVALUATE = 'eval "set --; $1"'


def job_environment() -> Environment:
    """Without our own settings, so that a job's own pp_sched starts clean."""
    ours = {name.encode() for name in _VARIABLES.values()}
    return {name: value for name, value in without_store(caller_environment()).items() if name not in ours}


def given(options: Arguments, option: str) -> str | None:
    """The option's value, or else its variable's."""
    value: str | None = options[option]
    if value is None and option in _VARIABLES:
        return os.environ.get(_VARIABLES[option]) or None
    return value


def _called(options: Arguments, option: str) -> str:
    return _VARIABLES[option] if options[option] is None else option


class BatchSettings:
    def __init__(self, options: Arguments) -> None:
        _check_options(options)
        self.lists_done: bool = options["--done"]
        self.forgets: bool = options["--forget"]
        self.dry_run: bool = options["--dry-run"]

        operands = [] if options["COMMAND"] is None else [options["COMMAND"], *options["ARG"]]
        words, origins = split_operands(operands)
        self.origins: list[Origin] = [*options["--arg-file"], *origins] or ["-"]
        self.separator = _separator(options)
        self.params: bool = options["--params"]
        self.header: bool = options["--header"]
        self.columns = _columns(options, self.origins)

        self.evaluates: bool = options["--eval"]
        self.code: str | None = _EVALUATE if self.evaluates else options["--code"]
        self.words = [os.fsencode(word) for word in _command(options, words)]
        self._syntax = self._choose_syntax(options)
        if options["--code"]:
            self._syntax.check_code(os.fsencode(options["--code"]))
        self.template = self._make_template()
        self.column_keys = self._column_keys(options["--code"])
        self.batch: str | None = options["--batch"] and options["--batch"].strip().lower()
        self.batch_size = (
            1 if self.batch in (None, "auto") else whole_number(options["--batch"], "--batch, unless auto,")
        )
        if self.batch and not self.template.fixed_program:
            raise Failure("with --batch, the command's name cannot have a placeholder")

        jobs = given(options, "--jobs")
        self.jobs = usable_cpus() if jobs is None else parse_jobs(jobs, _called(options, "--jobs"), usable_cpus())
        self.rules = Rules()
        for option, rule in _RULES.items():
            text = given(options, option) if option in options else None
            if text is not None:
                self.rules.set(rule, text, _called(options, option))
        self.idle_timeout = _duration(options, "--idle-timeout")
        self.timeout = _duration(options, "--timeout")
        self.delay = _duration(options, "--delay")
        self._halt_count, self._halt_percent = _halting(options)
        self.fifo = given(options, "--fifo")
        self.on_done = given(options, "--on-done")
        self.on_finish = given(options, "--on-finish")

        self.journal: str | None = options["--resume"]
        self.store: str | None = options["--store"]
        self.period = "" if options["--every"] is None else _present_period(options["--every"])

        self.tag: bool = options["--tag"]
        self.raw: bool = options["--raw"]
        self.keep_order: bool = options["--keep-order"]
        splits_batches = bool(self.batch and self.rules.retries)  # the good IDs' output must not come twice
        self.group: bool = options["--group"] or self.keep_order or splits_batches
        self.verbose: bool = options["--verbose"]
        self.report: str | None = options["--report"]
        self.results: str | None = options["--results"]

    def most_failures(self, ids: int) -> float:
        """The number of failed IDs, out of this many, at which the batch halts."""
        return min(self._halt_count, self._halt_percent * ids / 100)

    def name_columns(self, names: list[bytes]) -> None:
        """The header says which braces are placeholders. A name that it lacks is refused here, before any job."""
        assert self.columns
        self.columns.names = [name.strip() for name in names]
        self.template = self._make_template()
        self.column_keys = self.template.column_keys
        for key in self.column_keys:
            self.columns.place(key)

    def _make_template(self) -> Template:
        return Template(self.words, self._syntax, self.columns, id_first=self.code is not None)

    def _choose_syntax(self, options: Arguments) -> Syntax:
        only = None if options["-I"] is None else os.fsencode(options["-I"])
        if isinstance(self.columns, Separated | Csv):
            return Syntax(only, float("inf"), self.header, self.columns)
        has_positions = self.columns is not None
        return Syntax(only, len(self.origins) if has_positions else 0, self.header, self.columns)

    def _column_keys(self, code: str | None) -> list[int | bytes]:
        """The columns that each row must have."""
        keys = self.template.column_keys
        if code and self.columns and not self.header:
            read = columns_read_by(os.fsencode(code)) - len(self.words)
            return [*keys, max(read, 1)]
        return keys


def split_operands(operands: list[str]) -> tuple[list[str], list[Origin]]:
    """The command's words, and the sources after ::: and ::::."""
    words: list[str] = []
    origins: list[Origin] = []
    sign = None
    values: list[bytes] = []
    for operand in operands:
        if operand in (":::+", "::::+"):
            raise Failure(f"{operand} is not supported; pair the lists with paste(1), and write --colsep '\\t'")
        if operand in (":::", "::::"):
            sign = operand
            values = []
            if sign == ":::":
                origins.append(values)
        elif sign == ":::":
            values.append(os.fsencode(operand))
        elif sign == "::::":
            origins.append(operand)
        else:
            words.append(operand)
    if operands[-1:] == ["::::"]:
        raise Failure(":::: needs the name of a file")
    return words, origins


def parse_jobs(text: str, called: str, cpus: int) -> int:
    """N, 0 for as many as possible, or in terms of the CPUs: N%, +N or -N."""
    word = text.strip()
    digits = word
    if word.endswith("%"):
        digits = word[:-1]
    elif word.startswith(("+", "-")):
        digits = word[1:]
    if not (digits.isascii() and digits.isdigit() and len(digits) < 10):
        raise Failure(f"{called} must be a whole number, a share of the CPUs such as 50%, or +N or -N; not '{text}'")
    if word.endswith("%"):
        return max(1, -(-cpus * int(digits) // 100))
    if word != digits:
        return max(1, cpus + int(word))
    return int(digits) or _AS_MANY_AS_POSSIBLE


def _check_options(options: Arguments) -> None:
    check_combinations(options, _EXCLUDES, _NEEDS)
    for option in ("--resume", "--report", "--results", "--batch", "-I"):
        if options[option] == "":
            raise Failure(f"the value of {option} is empty")
    if options["--store"] and not options["--resume"]:  # an empty one means files
        raise Failure("--store needs --resume")


def _command(options: Arguments, words: list[str]) -> list[str]:
    for option in ("--eval", "--done", "--forget"):
        if options[option]:
            if words:
                raise Failure(f"{option} takes no command, but got '{words[0]}'")
            return []
    if words or options["--code"] is not None:
        return words
    if os.environ.get("DO_JOB_CB"):
        return [os.environ["DO_JOB_CB"]]
    raise Failure("no command; give one, or -c CODE, or --eval to run each line as shell code")


def _separator(options: Arguments) -> bytes:
    if options["--delimiter"] is not None:
        return parse_separator(options["--delimiter"])
    return NULS if options["--null"] else WORDS if options["--words"] else LINES


def _columns(options: Arguments, origins: list[Origin]) -> Columns | None:
    pattern = options["--colsep"]
    if len(origins) > 1:
        for option in ("--colsep", "--csv", "--params", "--eval"):
            if options[option] not in (None, False):
                raise Failure(f"{option} takes one source of IDs, and several would be combined; join them with cat(1)")
        if origins.count("-") > 1:
            raise Failure("standard input can be only one of the sources")
        return Combined()
    if options["--csv"]:
        return Csv(None if pattern is None else _csv_delimiter(pattern))
    if pattern is not None or options["--header"]:
        return Separated("\t" if pattern is None else pattern)
    files = options["--arg-file"] or ["-"]
    if origins == files:
        return None
    return Columns()  # after :::, {1} is the whole ID


def _csv_delimiter(pattern: str) -> str:
    """--colsep is otherwise a regular expression, so its character may come with a backslash."""
    delimiter = pattern
    if pattern == "\\t":
        delimiter = "\t"
    elif pattern != "\\":
        delimiter = pattern.removeprefix("\\")
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise Failure(f"with --csv, --colsep must be one character, not '{pattern}'")
    return delimiter


def _present_period(text: str) -> str:
    """As a journal is told it."""
    frequency = parse_frequency(text)
    return f"{frequency.name} {frequency.key(time.time())}"


def _duration(options: Arguments, option: str) -> float:
    text = given(options, option)
    return 0.0 if text is None else parse_duration(text, _called(options, option))


def _halting(options: Arguments) -> tuple[float, float]:
    """A count and a percentage, of which at least one is infinite."""
    never = float("inf")
    text = options["--halt-after"]
    if text is None:
        return 1 if options["--halt"] else never, never
    if text.strip().endswith("%"):
        return never, whole_number(text.strip()[:-1], "the percentage of --halt-after", most=100)
    return whole_number(text, "--halt-after"), never
