"""The daemon's side of one run: its claim, where its output goes, and who hears of its result.

The end of a run, in order: its output's notes, its claim and its history are written; its lock
is released; its result is logged; its hook and alerts start. So a hook finds the run in
--history, and no other daemon sees a free lock beside an entry that still says "running".

A run may use two desks. Its job's desk has the claim and the lock, and the archive has the
history. They differ only under --store, for @reboot and every_host jobs. With one desk the
release can join the line at once, since a desk keeps the order, and a slow store then costs
no skipped run. With two, the lock is kept until the archive has answered.

We do not wait for a store that is away or silent (see Desk.write). The log then says that the
result is not stored, and the rest goes ahead; a database gets the record when it is back. This
never spoils a success. The work is done, and the claim was written before the start, so the
run cannot be repeated. To call it failed would only run on_failure after a good backup.

Every host submits a run for each scheduled time, and one wins the claim. For the others, and
for a run beyond the job's `repeat`, `_is_news` is False: it leaves no history, log line or alert.

The count for `repeat` is the store's number of earlier runs, or our own `begun` if that is
higher, since the store may leave out runs in flight. A run counts from its claim. It is taken
off again if it never started, said "later" or was cut short.
"""

import time
lazy from collections.abc import Callable, Sequence

from periodic_tools.core.calendar.duration import format_duration
from periodic_tools.core.errors import BUSY, Failure
from periodic_tools.core.history.entries import RUNNING, Entry
from periodic_tools.core.jobs.capture import STDERR, Destination
from periodic_tools.core.jobs.result import LATER, MISSED, OK, SKIPPED, UNDISPATCHED, UNFINISHED, Result
from periodic_tools.core.jobs.runner import Owner, Run
from periodic_tools.core.jobs.tail import Tail, cut_middle, last_lines
from periodic_tools.core.names import new_run_id
from periodic_tools.core.store.progress import CUT_SHORT, PASSED, RAN
from periodic_tools.core.system.signals import GRACE_AFTER_LOSS
from periodic_tools.cron import catalog
from periodic_tools.cron.desk import Request
from periodic_tools.cron.followers import Followers
from periodic_tools.cron.output import KEPT_OUTPUT, ToLog, ToLogFile
from periodic_tools.cron.planner import Occasion, Planner, await_moment
from periodic_tools.cron.specs import account_of
lazy from periodic_tools.core.jobs.outlet import OnWritten
lazy from periodic_tools.cron.job import Job
lazy from periodic_tools.cron.site import Site
lazy from periodic_tools.cron.spool import ToSpool

_MAILED_HALF = 256 << 10
_TAIL_LINES = 20


class CronRun(Owner):
    def __init__(self, site: Site, planner: Planner, job: Job, occasion: Occasion, active: set[CronRun]) -> None:
        """`active` has the runs that hold their jobs, and it joins them while it does."""
        self.job = job
        self.scheduled = occasion.scheduled
        self.tail = Tail(_MAILED_HALF, _MAILED_HALF) if job.alerts.wants_body else Tail(KEPT_OUTPUT)
        self.followers = Followers()
        self._site = site
        self._planner = planner
        self._occasion = occasion
        self._active = active
        self._id = occasion.claim.run_id if occasion.claim else new_run_id()
        self._desk = site.books.desk_of(job)
        self._tally = site.tallies[job.name]
        self._request: Request | None = None
        self._entry: Entry | None = None  # once it has a result that belongs in the history
        self._is_news = True  # False if the run is another host's, or not wanted at all
        self._was_active = False
        self._in_attempt = False
        self._run: Run | None = None

    @property
    def has_process(self) -> bool:
        return bool(self._run and self._run.child)

    def submit(self) -> None:
        self._run = self._site.runner.submit(self._site.specs.command(self.job, self.scheduled), self)

    def abort(self, reason: str) -> None:
        assert self._run
        self._run.abort(reason)

    def _lock_lost(self, reason: str) -> None:
        assert self._run
        self._run.end(Result(UNFINISHED, 1, reason), GRACE_AFTER_LOSS)

    def claim(self, then: Callable[[Result | None], object]) -> None:
        def answered(failure: Failure | None) -> None:
            await_moment(occasion.scheduled + self.job.offset)
            then(self._judge(failure))

        occasion = self._occasion
        self._site.specs.make_room(self._site.runner.taken)
        self._was_active = bool(self._tally.active) and not self.job.allow_overlap
        self._request = Request(
            self.job.name,
            occasion.claim,
            [] if occasion.missed or self._was_active else self._site.books.lock_names(self.job),
            must_win=occasion.must_win,
            on_answer=answered,
            on_loss=self._lock_lost,
        )
        self._desk.request(self._request)

    def _judge(self, failure: Failure | None) -> Result | None:
        """The store has answered. None means that the job runs."""
        assert self._request
        job = self.job
        occasion = self._occasion
        if failure:
            reason = f"gave up on its run at {job.times.format(occasion.scheduled)}: {failure}"
            return Result(MISSED, None, str(failure) if occasion.by_hand else reason)
        counts = job.repeat and occasion.claim and not occasion.missed
        earlier_runs = max(self._tally.begun, occasion.claim.earlier_runs) if occasion.claim else 0
        if not self._request.won or (counts and earlier_runs >= job.repeat):
            self._is_news = False
            if counts:  # another host's run for this time is not among the earlier ones
                self._planner.note_runs(job, earlier_runs + 1 if self._desk.shared else earlier_runs)
            return Result(SKIPPED)
        if job.name in self._site.books.paused and not occasion.by_hand:
            return Result(SKIPPED, None, "skipped, since it is paused")
        if occasion.missed:
            return Result(MISSED, None, occasion.missed)
        if self._was_active or self._request.locked_out or (self._tally.active and not job.allow_overlap):
            holders = f": {self._request.holders}" if self._request.holders else ""
            return Result(SKIPPED, BUSY, f"skipped, since its previous run is still going{holders}")
        if counts:
            self._tally.begun = earlier_runs + 1
            self._planner.note_runs(job, earlier_runs + 1)
        self._active.add(self)
        self._tally.active += 1
        return None

    def destinations(self) -> Sequence[Destination]:
        site = self._site
        job = self.job
        destinations: list[Destination] = [self.tail, self.followers]
        if job.log_file:
            destinations.append(self._to_log_file())
        elif not job.discards_output:
            destinations.append(ToLog(site.loop, site.log, job.name, self._id, only_stderr=bool(site.spool)))
        if site.spool:
            destinations.append(ToSpool(site.spool, site.spool_outlet, job))
        return destinations

    def _to_log_file(self) -> Destination:
        site = self._site
        job = self.job
        try:
            account = account_of(job)
        except Failure:  # the run will fail, and say why
            return ToLog(site.loop, site.log, job.name, self._id)
        return ToLogFile(site.loop, site.log, job, self._id, site.log_files[job.log_file], account)

    def before_start(self, run: Run) -> Sequence[int]:
        assert self._request
        self._site.specs.prepare_attempt(run.spec, self.job)
        return [fd for lock in self._request.locks for fd in lock.fds]

    def started(self, run: Run) -> None:
        site = self._site
        job = self.job
        self._set_in_attempt(True)
        if site.log.shows("debug"):
            site.log.say("debug", "started", f"started: {job.command}", job.name, run_id=self._id, attempt=run.attempts)
        if run.attempts > 1:
            return
        site.books.add_history(job, self._new_entry())
        self.followers.started()
        if job.alerts.ping and not job.rules.later_status:  # a start with no end would be an alarm
            site.courier.ping(job.name, job.alerts.ping, None, self._id)

    def retrying(self, result: Result, delay: float) -> None:
        self._set_in_attempt(False)
        self._say("warn", "retrying", f"failed: {result.reason}; trying again in {format_duration(delay)}", result)

    def ended(self, result: Result) -> None:
        self._set_in_attempt(False)

    def record(self, result: Result, then: OnWritten) -> None:
        def written(failure: Failure | None) -> None:
            if failure and result.attempts:
                self._say("error", "not_stored", f"its result is not stored yet: {failure}", result)
            then(None)

        if result.outcome == UNDISPATCHED:
            result.outcome = MISSED
            result.reason = "the daemon stopped just as it was to start"
            self._is_news = self._request is not None
        settles = self._settle(result)
        if self._is_news and (result.attempts or not self._occasion.by_hand):
            self._entry = self._concluded_entry(result)
            self._site.count(self.job, self._entry)
            self._keep_output(result)
        elif not settles:
            then(None)
            return
        books = self._site.books
        books.add_result(self.job, self._entry, settles, written)
        if self._desk is books.archive:
            self.release()

    def _settle(self, result: Result) -> bool:
        """Returns whether the store must hear what became of the claim."""
        request = self._request
        claim = request.claim if request and request.won else None
        if not (claim and (claim.catch_up or claim.counted)):
            return False
        if result.outcome == UNFINISHED or (self in self._active and not result.attempts):
            ending = CUT_SHORT
        elif result.attempts and result.outcome != LATER:
            ending = RAN
        else:
            ending = PASSED
        self._desk.settle(claim, ending)
        if claim.counted and ending != RAN and self in self._active:
            self._tally.begun -= 1
            self._planner.note_runs(self.job, self._tally.begun)
        return True

    def _concluded_entry(self, result: Result) -> Entry:
        entry = self._new_entry()
        entry.conclude(result)
        if not result.attempts:
            entry.status = None
        return entry

    def _keep_output(self, result: Result) -> None:
        tail = self.tail.end(KEPT_OUTPUT)
        kinds = [catalog.OUTPUT] if tail or self._tally.has_output else []
        kinds += [catalog.FAILURE] if result.alarming else []
        if result.attempts and kinds:
            self._tally.has_output = bool(tail)
            self._site.books.keep_output(self.job, cut_middle(b"", self.tail.size - len(tail), tail), kinds)

    def release(self) -> None:
        """A second call does nothing."""
        if self._request:
            self._desk.release(self._request)
            self._request = None
        if self in self._active:
            self._active.remove(self)
            self._tally.active -= 1

    def show(self, result: Result) -> None:
        self.followers.conclude(self.job.name, result)
        if not self._entry:
            return
        log = self._site.log
        if result.outcome != OK or log.as_json or log.shows("debug"):  # a program that reads the log wants every result
            self._log_result(result)
        if result.outcome == OK or result.alarming:
            self._site.tell(self.job, self._entry, self._id, self.tail, self.scheduled)

    def _log_result(self, result: Result) -> None:
        log = self._site.log
        took = format_duration(result.duration)
        if not result.attempts:
            self._say(
                "error" if result.alarming and not self._occasion.missed else "warn",
                result.outcome,
                result.reason,
                result,
            )
        elif result.alarming:
            if self.job.discards_output and not self.job.log_file and self.tail.size:
                lines = last_lines(self.tail.end(4096), _TAIL_LINES)
                log.job_output(self.job.name, self._id, STDERR, b"\n".join(lines) + b"\n")
            self._say("error", "failed", f"failed after {took}: {result.reason}", result)
        elif result.outcome == LATER:
            self._say("info", "later", f"not now ({result.reason})", result)
        else:
            self._say("info" if log.as_json else "debug", "completed", f"completed in {took}", result)

    def _say(self, level: str, event: str, message: str, result: Result) -> None:
        self._site.log.say(
            level,
            event,
            message,
            self.job.name,
            run_id=self._id,
            outcome=result.outcome,
            status=result.status if result.attempts else None,
            duration=round(result.duration, 3) if result.attempts else None,
            attempts=result.attempts,
        )

    def _new_entry(self) -> Entry:
        entry = Entry(RUNNING, time.time(), None if self._occasion.by_hand else self.scheduled, self._id)
        entry.next = self._planner.next_time(self.job.name)
        return entry

    def _set_in_attempt(self, in_attempt: bool) -> None:
        self._tally.running += in_attempt - self._in_attempt
        self._in_attempt = in_attempt
