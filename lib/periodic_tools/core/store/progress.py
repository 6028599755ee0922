"""How far a cron job has come, and one host's right to one of its scheduled times.

A daemon claims each scheduled time before it runs the job, or reports the time as missed.
A time is won at most once, across restarts and hosts, and progress never moves back. There
are two exceptions. A catch_up run that was cut short may be won again. Progress that lies
over three hours in the future was written by a wrong clock, and is void.
"""

from periodic_tools.core.names import new_run_id

RAN = "ran"  # to its end, well or badly. It counts for `repeat`
PASSED = "passed"  # skipped, missed or paused. The time is served, and no run counts
CUT_SHORT = "cut short"  # we stopped it. No run counts
LARGEST_LEAD = 3 * 3600  # of progress over our clock


class Progress:
    __slots__ = ("runs", "served")

    def __init__(self, served: int, runs: int) -> None:
        self.served = served  # no scheduled time up to this one is owed
        self.runs = runs  # kept only for a job with `repeat`


def believable(progress: Progress | None, now: float) -> Progress | None:
    """What is left of it once a wrong clock's time is voided."""
    if progress is None or progress.served <= now + LARGEST_LEAD:
        return progress
    return Progress(int(now), progress.runs) if progress.runs else None


class Claim:
    def __init__(
        self, job: str, time: int, through: int, *, catch_up: bool, counted: bool, late: bool, run_id: str = ""
    ) -> None:
        """To settle a dead daemon's claim, give as much of its `run_id` as the history has."""
        self.run_id = run_id or new_run_id()
        self.job = job
        self.time = time
        self.through = through  # a late run also stands for the scheduled times up to here
        self.catch_up = catch_up
        self.counted = counted  # the job has `repeat`
        self.late = late  # it is void if a later time has been claimed meanwhile
        self.won = False
        self.earlier_runs = 0  # if counted: on any host, for other scheduled times. Runs in flight may be left out

    @property
    def token(self) -> bytes:
        """If the answer is lost, the next try knows the claim for its own."""
        return bytes.fromhex(self.run_id.replace("-", ""))[:8]
