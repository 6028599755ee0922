"""What a command says about a job: what to start, and the rules that it runs under."""

lazy from collections.abc import Callable

from periodic_tools.core.errors import Failure
from periodic_tools.core.system.signals import GRACE
lazy from periodic_tools.core.calendar.duration import parse_duration
lazy from periodic_tools.core.system.placement import Placement
lazy from periodic_tools.core.system.spawn import Argv, Environment
lazy from periodic_tools.core.values import one_of, whole_number

_LONGEST_BACKOFF = 3600
ON_STOP_CHOICES = ("signal", "finish")

# Each is a job key of pp_cron and a PERIODIC_ variable, and an option of pp_sched if its usage has one.
RULE_KEYS = ("timeout", "retries", "retry_delay", "ok_status", "later_status")


class Rules:
    """Each is a setting that users may give. Defaults are class attributes; `set` reads a user's text."""

    timeout = 0.0  # for each attempt; 0 means none
    grace = GRACE
    retries = 0
    retry_delay = 10.0
    ok_status: frozenset[int] = frozenset()  # besides 0
    later_status: frozenset[int] = frozenset()
    on_stop = "signal"  # or "finish": at a shutdown, it may run on for the grace time first

    def set(self, rule: str, text: str, called: str) -> None:
        """`called` is the option, key or variable that the text came from."""
        readers: dict[str, Callable[[str, str], object]] = {
            "timeout": parse_duration,
            "grace": parse_duration,
            "retries": lambda text, called: whole_number(text, called, least=0),
            "retry_delay": parse_duration,
            "ok_status": _statuses,
            "later_status": _statuses,
            "on_stop": lambda text, called: one_of(text, called, ON_STOP_CHOICES),
        }
        setattr(self, rule, readers[rule](text, called))
        if both := self.later_status & {0, *self.ok_status}:
            raise Failure(f"{called}: the status {min(both)} cannot mean both success and later")

    def but(self, **changes: object) -> Rules:
        """A copy with some rules changed."""
        changed = Rules()
        vars(changed).update(vars(self), **changes)
        return changed

    def backoff(self, failures: int) -> float:
        """The wait before the next attempt: it doubles each time, up to an hour."""
        doubled = self.retry_delay * 2.0 ** min(failures - 1, 40)
        return max(self.retry_delay, min(doubled, _LONGEST_BACKOFF))


class JobSpec:
    __slots__ = ("argv", "environment", "name", "placement", "program", "rules", "stdin", "variables")

    def __init__(
        self,
        name: str,
        argv: Argv,
        environment: Environment,
        rules: Rules,
        *,
        variables: Environment | None = None,
        program: str | None = None,
        placement: Placement | None = None,
        stdin: bytes | None = None,
    ) -> None:
        self.name = name
        self.argv = argv
        self.environment = environment  # jobs may share it: it is never changed
        self.rules = rules
        self.variables = variables or {}  # this job's own, on top of the environment
        self.program = program  # None: seek argv[0] on the job's PATH
        self.placement = placement
        self.stdin = stdin  # None: /dev/null


def _statuses(text: str, called: str) -> frozenset[int]:
    words = text.replace(",", " ").split()
    if not all(word.isascii() and word.isdigit() and len(word) < 4 and int(word) < 256 for word in words):
        raise Failure(f"{called} must list exit statuses up to 255, such as 1,24; not '{text}'")
    return frozenset(map(int, words))
