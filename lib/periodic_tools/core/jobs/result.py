"""What became of a job. All its attempts make one Result."""

from periodic_tools.core.errors import TIMED_OUT
from periodic_tools.core.system.signals import describe_exit, shell_status
lazy from periodic_tools.core.calendar.duration import format_duration
lazy from periodic_tools.core.jobs.spec import Rules

OK = "ok"
FAILED = "failed"
EXPIRED = "expired"  # its timeout ended it
LATER = "later"  # it said "not now": neither done nor an alarm
ABORTED = "aborted"  # someone withdrew this one job
UNFINISHED = "unfinished"  # it was running when the command stopped, or lost its store
UNDISPATCHED = "undispatched"  # it never started
SKIPPED = "skipped"  # it was not to start: it is done, paused, or still running
MISSED = "missed"  # it should have started, and did not

ALARMING = (FAILED, EXPIRED, ABORTED, UNFINISHED, MISSED)


class Judged:
    """What a Result and an entry in the history have in common."""

    __slots__ = ("outcome", "status")
    outcome: str
    status: int | None  # as a shell has it. An OK job may have one of its `ok_status`

    @property
    def alarming(self) -> bool:
        return self.outcome in ALARMING

    @property
    def alarm_status(self) -> int:
        """For a monitor or a caller that knows only 0 and not 0."""
        return (self.status or 1) if self.alarming else 0


class Result(Judged):
    __slots__ = ("attempts", "duration", "first_start", "is_own_exit", "pid", "reason", "start")

    def __init__(self, outcome: str, status: int | None = None, reason: str = "") -> None:
        self.outcome = outcome
        self.status = status
        self.reason = reason  # for people; empty after exit status 0
        self.is_own_exit = False  # the job's process chose this status, so the job has had its say
        self.attempts = 0
        self.first_start = 0.0  # in seconds since the epoch
        self.start = 0.0  # these three are the last attempt's
        self.duration = 0.0
        self.pid = 0

    def spoil(self, reason: object) -> None:
        """Its output or its record could not be written, so it is no success."""
        if not self.alarming:
            self.outcome = FAILED
            self.status = 1
            self.is_own_exit = False
            self.reason = str(reason)


def judge_exit(code: int, rules: Rules) -> Result:
    """For a process that ended by itself."""
    status = shell_status(code)
    outcome = OK if code == 0 or status in rules.ok_status else LATER if status in rules.later_status else FAILED
    result = Result(outcome, status, describe_exit(code) if code else "")
    result.is_own_exit = code >= 0
    return result


def expiry(timeout: float) -> Result:
    return Result(EXPIRED, TIMED_OUT, f"timed out after {format_duration(timeout)}")
