"""pp_sched's settings, from its options and the environment."""

from __future__ import annotations

import os

from periodic_tools.core.calendar.duration import parse_duration
from periodic_tools.core.calendar.period import parse_frequency
from periodic_tools.core.cli import whole_number
from periodic_tools.core.errors import Failure
from periodic_tools.core.process import caller_environment
from periodic_tools.sched.limits import usable_cpus

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.cli import Arguments
    from periodic_tools.core.process import Environment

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
_EXCLUSIVE = [
    ("--null", "--words"),
    ("--params", "--words"),
    *(("--raw", n) for n in ("--tag", "--group", "--keep-order")),
]


def job_environment() -> Environment:
    """Without our own settings, so that a job's own pp_sched starts clean."""
    ours = {name.encode() for name in _VARIABLES.values()}
    return {name: value for name, value in caller_environment().items() if name not in ours}


def setting(options: Arguments, option: str) -> tuple[str | None, str]:
    """The value, and the name to blame for it."""
    if options[option] is None and (value := os.environ.get(_VARIABLES.get(option, ""))):
        return value, _VARIABLES[option]
    return options[option], option


class Settings:
    def __init__(self, options: Arguments) -> None:
        for one, other in _EXCLUSIVE:
            if options[one] and options[other]:
                raise Failure(f"{one} and {other} exclude each other")
        for option in ("--every", "--store"):
            if options[option] is not None and not options["--resume"]:
                raise Failure(f"{option} needs --resume")
        self.code: str | None = options["--code"]
        command = setting(options, "COMMAND")[0] if self.code is None else options["COMMAND"]
        if command is None and self.code is None:
            raise Failure("no command; give one, or -c CODE, or set DO_JOB_CB")
        self.words = [os.fsencode(word) for word in ([] if command is None else [command, *options["ARG"]])]
        if b":::" in self.words:
            raise Failure("::: is not supported; pipe the IDs in, as in: printf '%s\\n' a b | pp_sched COMMAND")
        if self.code and "{}" in self.code and "$" not in self.code:
            raise Failure('{} is not replaced in -c code; write "$1"')
        jobs, name = setting(options, "--jobs")
        self.jobs = usable_cpus() if jobs is None else whole_number(jobs, name)
        self.job_timeout, self.idle_timeout, self.timeout, self.grace, self.retry_delay = (
            0.0 if text is None else parse_duration(text, name)
            for option in ("--job-timeout", "--idle-timeout", "--timeout", "--grace", "--retry-delay")
            for text, name in [setting(options, option)]
        )
        self.retries = whole_number(options["--retries"], "--retries", 0)
        self.every = None if options["--every"] is None else parse_frequency(options["--every"]).name
        self.separator = b"\0" if options["--null"] else b" " if options["--words"] else b"\n"
        self.fifo, self.on_done, self.on_finish = (
            setting(options, n)[0] for n in ("--fifo", "--on-done", "--on-finish")
        )
        self.source: str | None = options["--arg-file"]
        self.journal: str | None = options["--resume"]
        self.store: str | None = options["--store"]
        self.report: str | None = options["--report"]
        self.params, self.halt, self.dry_run = options["--params"], options["--halt"], options["--dry-run"]
        self.tag, self.raw, self.keep_order = options["--tag"], options["--raw"], options["--keep-order"]
        self.group = options["--group"] or self.keep_order
        self._templated = any(b"{}" in word for word in self.words)

    def arguments_for(self, id: bytes) -> list[bytes]:
        if self.code is not None:
            return [id, *self.words]
        return [word.replace(b"{}", id) for word in self.words] if self._templated else [*self.words, id]
