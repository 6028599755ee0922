"""What all the daemon's runs share, and how a result is told."""

from collections import defaultdict

from periodic_tools.core.errors import Failure
from periodic_tools.core.history.entries import Entry, Totals
from periodic_tools.core.jobs.outlet import Outlet
from periodic_tools.core.jobs.pipes import Pipes
from periodic_tools.core.jobs.result import OK
from periodic_tools.core.jobs.runner import Runner
from periodic_tools.core.system.supervisor import Supervisor
from periodic_tools.cron import catalog
from periodic_tools.cron.output import KEPT_OUTPUT, LOG_FILE_PATIENCE, ToLog
lazy from periodic_tools.core.alerts.channels import PING_BODY, News, subject_line
lazy from periodic_tools.core.alerts.courier import AlarmNote, Courier
lazy from periodic_tools.core.jobs.tail import Tail
lazy from periodic_tools.core.system.loop import Loop
lazy from periodic_tools.cron.books import Books
lazy from periodic_tools.cron.job import Job
lazy from periodic_tools.cron.log import DaemonLog
lazy from periodic_tools.cron.specs import Specs


class JobCounts(Totals):
    """What this daemon knows of a job. It is kept by name, so it outlasts a reload."""

    __slots__ = ("active", "begun", "has_output", "last_success", "running")

    def __init__(self) -> None:
        super().__init__()
        self.begun = 0  # runs that count for `repeat`
        self.active = 0  # runs that hold the job, those that await a retry too
        self.running = 0  # attempts
        self.last_success: float | None = None
        self.has_output = True  # its output note may hold something


class Site:
    def __init__(self, loop: Loop, log: DaemonLog, books: Books, specs: Specs, spool: str | None) -> None:
        self.loop = loop
        self.log = log
        self.books = books
        self.specs = specs
        self.spool = spool
        self.supervisor = Supervisor(loop)
        self.pipes = Pipes(self.supervisor)
        self.runner = Runner(self.supervisor, self.pipes)
        self.spool_outlet = Outlet(loop)
        self.log_files: defaultdict[str, Outlet] = defaultdict(lambda: Outlet(loop, LOG_FILE_PATIENCE))
        self.tallies: defaultdict[str, JobCounts] = defaultdict(JobCounts)
        self.any_failed = False
        self._courier: Courier | None = None

    @property
    def courier(self) -> Courier:
        """It is made when a job first needs it, since its modules cost memory."""
        if self._courier is None:
            self._courier = Courier(self.supervisor, self.pipes, self.specs.environment, self._complain)
        return self._courier

    @property
    def is_alerting(self) -> bool:
        return bool(self._courier and self._courier.busy)

    def stop_alerts(self, grace: float) -> None:
        if self._courier:
            self._courier.stop("stopped with the daemon", grace=grace)

    def count(self, job: Job, entry: Entry) -> None:
        """Count a run that has ended, or was skipped or missed."""
        tally = self.tallies[job.name]
        tally.add(entry)
        if entry.has_run and entry.outcome == OK:
            tally.last_success = entry.start + entry.duration
        self.any_failed |= entry.alarming

    def tell(self, job: Job, entry: Entry, run_id: str, output: Tail, scheduled: float) -> None:
        """Start the hook and the alerts. It is for a success or a failure, and not for a skip or a "later"."""
        key = "on_failure" if entry.alarming else "on_success"
        if getattr(job, key):
            try:
                spec = self.specs.hook(job, key, scheduled, entry.alarm_status)
            except Failure as failure:
                self._complain(job.name, f"{key} failed: {failure}")
            else:
                destination = ToLog(self.loop, self.log, job.name, run_id)
                self.courier.hook(job.name, spec, output.end(KEPT_OUTPUT), [destination])
        self._alert(job, entry, run_id, output)

    def _alert(self, job: Job, entry: Entry, run_id: str, output: Tail) -> None:
        settings = job.alerts
        if not (settings.ping or settings.channels):
            return
        tail = output.end(PING_BODY) if entry.has_run else entry.reason.encode(errors="replace")
        if settings.ping:
            self.courier.ping(job.name, settings.ping, entry.alarm_status, run_id, tail)
        detail = f"{job.name} ({entry.reason})" if entry.alarming else job.name
        news = News(
            subject_line("pp_cron", entry.alarming, detail),
            alarming=entry.alarming,
            body=output.text() or b"(no output)",
            tail=tail,
            routine=not output.size,
        )
        archive = self.books.archive
        note = AlarmNote(archive.clerk, archive.store, f"{catalog.ALERTED}/{job.name}")
        self.courier.announce(job.name, settings, news, note)

    def _complain(self, job: str, message: str) -> None:
        self.log.say("error", "alert_failed", message, job)
