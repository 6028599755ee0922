"""Queue, slots, deadlines and outcomes of a batch. Pure: `now` is always an argument.

    add        take       started       finish, expire, abort        release
    ---> queued ---> held -------> running ---------------------> held ------> settled
           ^          | put_back                                          |
           +----------+------------------- a retry, after its delay ------+

A job keeps its slot until `release`, so a retry never runs beside the remains of the last
attempt. Every job that is added reaches `settled` once, with one outcome.
"""

from __future__ import annotations

from _collections import deque
from _heapq import heapify, heappop, heappush

from periodic_tools.core.errors import TIMED_OUT

OUTCOMES = OK, FAILED, UNFINISHED, UNDISPATCHED, EXPIRED, ABORTED = (
    "ok", "failed", "unfinished", "undispatched", "expired", "aborted",
)  # fmt: skip
IDLE_TIMEOUT, TOTAL_TIMEOUT, STOPPED_BY_USR1, STOPPED_BY_SIGNAL = 81, 82, 83, 84
_NEVER = float("inf")
_LONGEST_BACKOFF = 3600


def backoff(first_delay: float, failures: int) -> float:
    """The wait before the next attempt: it doubles each time, up to an hour."""
    return max(first_delay, min(first_delay * 2.0 ** min(failures - 1, 40), _LONGEST_BACKOFF))


class Job:
    __slots__ = ("attempts", "end", "id", "order", "outcome", "params", "slot", "start", "status", "timeout")

    def __init__(self, id: bytes, timeout: float | None = None, params: dict[bytes, bytes] | None = None) -> None:
        self.id, self.params = id, params
        self.timeout = timeout  # None: the batch's; 0: no limit
        self.order = self.slot = self.attempts = 0
        self.outcome = UNDISPATCHED
        self.status: int | None = None
        self.start = self.end = 0.0  # of the last attempt


class Batch:
    def __init__(
        self,
        slots: int,
        now: float,
        *,
        job_timeout: float = 0,
        idle_timeout: float = 0,
        timeout: float = 0,
        retries: int = 0,
        retry_delay: float = 0,
        halt: bool = False,
    ) -> None:
        self.slots, self.job_timeout, self.idle_timeout = slots, job_timeout, idle_timeout
        self.retries, self.retry_delay, self.halt = retries, retry_delay, halt
        self.queue: deque[Job] = deque()
        self.delayed: list[tuple[float, int, Job]] = []
        self.held: set[Job] = set()
        self.running: dict[Job, None] = {}  # in the order of their starts
        self.settled: deque[Job] = deque()  # for the caller to empty
        self.paused = False
        self.closed = False  # nothing more will start
        self.stop_status: int | None = None
        self._ends_at = now + timeout if timeout else _NEVER
        self._last_activity = now
        self._deadlines: list[tuple[float, int, int, Job]] = []
        self._free_slots: list[int] = []
        self._added = 0

    @property
    def empty(self) -> bool:
        return not (self.held or self.queue or self.delayed)

    @property
    def has_room(self) -> bool:
        return len(self.held) < self.slots and not self.paused

    def add(self, job: Job) -> None:
        self._added += 1
        job.order = self._added
        (self.settled if self.closed else self.queue).append(job)

    def take(self, now: float) -> Job | None:
        """The next job to start, with a slot, if there is room."""
        if not self.has_room:
            return None
        if self.delayed and self.delayed[0][0] <= now:
            job = heappop(self.delayed)[2]
        elif self.queue:
            job = self.queue.popleft()
        else:
            return None
        self.held.add(job)
        job.slot = heappop(self._free_slots) if self._free_slots else len(self.held)
        return job

    def put_back(self, job: Job, until: float | None = None) -> None:
        """The job did not start. It is first in line again, at once or from a later time."""
        self._free(job)
        if self.closed:
            self.settled.append(job)
        elif until is None:
            self.queue.appendleft(job)
        else:
            heappush(self.delayed, (until, job.order, job))

    def started(self, job: Job, now: float) -> None:
        job.attempts += 1
        job.outcome, job.status = UNFINISHED, None
        job.start = job.end = self._last_activity = now
        self.running[job] = None
        if timeout := self.job_timeout if job.timeout is None else job.timeout:
            if len(self._deadlines) > 2 * len(self.running) + 64:
                self._deadlines = [entry for entry in self._deadlines if self._is_live(entry)]
                heapify(self._deadlines)
            heappush(self._deadlines, (now + timeout, job.order, job.attempts, job))

    def finish(self, job: Job, status: int, now: float) -> None:
        """The job's process ended. A late finish, after an expiry, abort or stop, is ignored."""
        if job in self.running:
            self._last_activity = now
            self._conclude(job, FAILED if status else OK, status, now)

    def expire(self, now: float) -> list[Job]:
        """Apply every deadline that has passed. Returns the jobs that the caller must end."""
        ended = []
        batch_deadline, status = self._batch_deadline()
        while self._deadlines and self._deadlines[0][0] <= min(now, batch_deadline):
            if self._is_live(entry := heappop(self._deadlines)):
                self._conclude(entry[3], EXPIRED, TIMED_OUT, now)
                ended.append(entry[3])
        return ended + self.stop(status, now) if batch_deadline <= now else ended

    def abort(self, id: bytes, now: float) -> list[Job]:
        """Withdraw every waiting or running job with this ID. Returns them; the caller ends the running ones."""
        running = [job for job in self.running if job.id == id]
        for job in running:
            self._conclude(job, ABORTED, None, now)
        waiting = [job for job in self._waiting() if job.id == id]
        if waiting:
            self.queue = deque(job for job in self.queue if job.id != id)
            self.delayed = sorted(entry for entry in self.delayed if entry[2].id != id)
        for job in waiting:
            job.outcome, job.status = ABORTED if job.attempts else UNDISPATCHED, None
        self.settled.extend(waiting)
        return running + waiting

    def will_retry(self, job: Job) -> bool:
        return job.outcome in (FAILED, EXPIRED) and job.attempts <= self.retries and not self.closed

    def release(self, job: Job, now: float) -> None:
        if self.will_retry(job):
            self.put_back(job, now + backoff(self.retry_delay, job.attempts))
        else:
            self.settle(job)

    def settle(self, job: Job) -> None:
        self._free(job)
        self.settled.append(job)

    def pause(self, paused: bool, now: float) -> None:
        self.paused, self._last_activity = paused, now

    def postpone(self, seconds: float) -> None:
        """Time in which the jobs were stopped counts for no timeout."""
        self._deadlines = [(when + seconds, order, attempt, job) for when, order, attempt, job in self._deadlines]
        self._ends_at += seconds
        self._last_activity += seconds

    def close(self) -> None:
        """Start nothing more. Running jobs go on."""
        self.closed = True
        self.settled.extend(self._waiting())
        self.queue.clear()
        self.delayed.clear()

    def stop(self, status: int, now: float) -> list[Job]:
        """End the batch. Returns the unfinished jobs, which the caller ends and releases."""
        if self.stop_status is None:
            self.stop_status = status
        self.close()
        unfinished = list(self.running)
        for job in unfinished:
            self._conclude(job, UNFINISHED, None, now)
        return unfinished

    def next_deadline(self, can_start: bool = True) -> float:
        while self._deadlines and not self._is_live(self._deadlines[0]):
            heappop(self._deadlines)
        deadline = self._batch_deadline()[0]
        if self._deadlines:
            deadline = min(deadline, self._deadlines[0][0])
        if self.delayed and can_start and self.has_room:
            deadline = min(deadline, self.delayed[0][0])
        return deadline

    def _batch_deadline(self) -> tuple[float, int]:
        if self.stop_status is not None:
            return _NEVER, self.stop_status
        idle_at = self._last_activity + self.idle_timeout if self.idle_timeout and not self.paused else _NEVER
        return (self._ends_at, TOTAL_TIMEOUT) if self._ends_at <= idle_at else (idle_at, IDLE_TIMEOUT)

    def _waiting(self) -> list[Job]:
        return [*(entry[2] for entry in self.delayed), *self.queue]

    def _is_live(self, entry: tuple[float, int, int, Job]) -> bool:
        return entry[3] in self.running and entry[3].attempts == entry[2]

    def _conclude(self, job: Job, outcome: str, status: int | None, now: float) -> None:
        del self.running[job]
        job.outcome, job.status, job.end = outcome, status, now
        if self.halt and outcome in (FAILED, EXPIRED) and not self.will_retry(job):
            self.close()

    def _free(self, job: Job) -> None:
        self.held.remove(job)
        heappush(self._free_slots, job.slot)
