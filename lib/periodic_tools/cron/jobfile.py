"""What one file says, and what is wrong with it. The readers of each format fill this in."""

import re
from collections import Counter

from periodic_tools.core.calendar.schedule import schedule_surprises
from periodic_tools.core.errors import Failure
from periodic_tools.cron.job import Job

MOST_JOBS = 50_000
_MOST_ERRORS = 10_000
_MOST_ALIKE = 10
_QUOTED_URL = re.compile(r"'.*://.*'", re.DOTALL)


class Reading:
    """What the command line says about how all files are read."""

    def __init__(
        self,
        *,
        system: bool = False,
        has_state: bool = False,
        shared: bool = False,
        checking: bool = False,
        defaults: dict[str, str] | None = None,
    ) -> None:
        self.system = system  # crontabs have a user column, and must belong to root
        self.has_state = has_state  # --state or --store
        self.shared = shared  # --store
        self.checking = checking  # nothing will run, and the files may be meant for another machine
        self.defaults = defaults or {}  # job keys, as text, for every job that does not set them


class JobFile:
    """A file with any error is not used. One with warnings is."""

    # Settings of the daemon, from .rr.yaml
    is_roadrunner = False
    grace_period: float | None = None
    address = ""
    level = ""

    def __init__(self, path: str, reading: Reading, now: float) -> None:
        self.path = path
        self.reading = reading
        self._now = now
        self.jobs: list[Job] = []
        self.errors: list[str] = []
        self.warnings: list[str] = []
        self._warned: Counter[str] = Counter()  # by cause

    def new_job(self, line: int) -> Job:
        job = Job(self.path, line)
        for key, text in self.reading.defaults.items():
            job.set(key, text)
        return job

    def add(self, job: Job, line: int, crontab: bool = False) -> None:
        """`line` is that of its schedule."""
        if len(self.jobs) >= MOST_JOBS:
            raise TooMuch(f"{self.path}: line {line}: there may be {MOST_JOBS} jobs at most")
        job.complete(self._now, crontab, self.reading.shared)
        self.jobs.append(job)
        for surprise in schedule_surprises(job.schedule, crontab):
            self.warn(line, surprise)

    def refuse(self, line: int, cause: object) -> None:
        """Note an error, so that the reader can go on to the next."""
        if isinstance(cause, TooMuch):
            raise cause
        if len(self.errors) >= _MOST_ERRORS:
            raise TooMuch(f"{self.path}: over {_MOST_ERRORS} lines are bad, so it is no list of jobs")
        self.errors.append(self._message(line, cause))

    def warn(self, line: int, cause: object) -> None:
        """A generated file may earn the same warning on each of thousands of lines."""
        text = str(cause)
        self._warned[text] += 1
        if self._warned[text] < _MOST_ALIKE:
            self.warnings.append(self._message(line, text))
        elif self._warned[text] == _MOST_ALIKE:
            self.warnings.append(self._message(line, f"{text} (later lines like this are not named)"))

    def _message(self, line: int, cause: object) -> str:
        # A URL for ping or notify is a secret, also where a slip has made it part of another value.
        return f"{self.path}: line {line}: " + _QUOTED_URL.sub("a text that holds a URL", str(cause))


class TooMuch(Failure):
    """A limit is passed, and the rest of the file is not read."""
