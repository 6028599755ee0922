"""One run of one job: its attempts, its timeout, and then its hook and mail."""

from __future__ import annotations

import os
import time

from periodic_tools.core.batch import backoff
from periodic_tools.core.calendar.duration import format_duration
from periodic_tools.core.errors import TIMED_OUT, Failure
from periodic_tools.core.mail import send_mail
from periodic_tools.core.pipes import Pipes
from periodic_tools.core.process import Shortage, caller_environment, describe_exit, shell_status, spawn, start_failure
from periodic_tools.core.supervisor import Supervisor
from periodic_tools.core.writer import Writer
from periodic_tools.cron.output import Output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.loop import Loop, Timer
    from periodic_tools.core.process import Environment
    from periodic_tools.core.supervisor import Child, OnExit
    from periodic_tools.cron.job import Job
    from periodic_tools.cron.log import Log
    from periodic_tools.cron.record import Record

_HOOK_TIMEOUT = 300


class Runner:
    """What all runs share."""

    def __init__(self, loop: Loop, log: Log, spool: str | None) -> None:
        self.loop, self.log, self.spool = loop, log, spool
        self.supervisor, self.pipes = Supervisor(loop), Pipes(loop)
        self.disk = Writer(loop, lambda error: log.say("error", error))
        self.environment = caller_environment()
        self.runs: set[Run] = set()


class Run:
    def __init__(self, runner: Runner, job: Job, record: Record, slot: float, on_end: Callable[[Run], object]) -> None:
        self._runner, self.job, self._record, self.slot, self._on_end = runner, job, record, slot, on_end
        self.failure = ""  # why the last attempt failed
        self.cut_short = ""  # why no further attempt may start
        self._attempts = 0
        self._child: Child | None = None
        self._timer: Timer | None = None
        runner.runs.add(self)
        record.active += 1

    def start(self, tries_left: int = Shortage.TRIES) -> None:
        job, runner = self.job, self._runner
        self._output, self._timer = Output(runner, job), None
        problem = None
        try:
            self._child = self._launch(job.command, {}, self._output, self._exited, job.timeout)
        except Failure as failure:
            if isinstance(failure, Shortage) and tries_left:
                if tries_left == Shortage.TRIES:
                    runner.log.say("warn", f"{failure}; trying again", job.name)
                runner.pipes.abandon_strays()
                self._timer = runner.loop.after(Shortage.PAUSE, lambda: self.start(tries_left - 1))
                return
            problem = failure
        self._attempts, self._began = self._attempts + 1, time.monotonic()
        self._record.running, self._record.last_start = self._record.running + 1, time.time()
        self._output.started()
        if runner.log.verbose:
            runner.log.say("debug", f"started: {job.command}", job.name)
        if problem:
            self._exited(problem.status, str(problem))

    def end(self, reason: str, grace: float) -> None:
        self.cut_short = self.cut_short or reason
        if self._timer:
            self._timer.cancel()
        if self._child:
            self._runner.supervisor.end(self._child, grace)
        else:  # between two attempts
            self._conclude()

    def _launch(self, command: str, extra: Environment, output: Output, on_exit: OnExit, timeout: float) -> Child:
        job, environment = self.job, self._runner.environment
        spawner: Callable[..., int] = spawn
        if job.user or job.workdir:
            from periodic_tools.cron.account import Placement

            placement = Placement(job.user, job.workdir)
            environment, spawner = placement.environment(environment), placement.spawn
        pairs = [*job.inherited[: job.inherited_count], *job.env]
        pairs += [("PP_JOB_NAME", job.name), ("PP_SCHEDULED_AT", job.times.format(self.slot))]
        environment = environment | {os.fsencode(name): os.fsencode(value) for name, value in pairs} | extra
        try:
            argv, program = [job.shell, "-c", command], job.shell if "/" in job.shell else None
            return self._runner.supervisor.start(argv, environment, output.open(), on_exit, program, spawner, timeout)
        except (Failure, OSError) as error:
            output.close_pipes()
            raise (start_failure(job.shell, error) if isinstance(error, OSError) else error) from None

    def _exited(self, code: int, reason: str = "") -> None:
        job, runner, duration = self.job, self._runner, time.monotonic() - self._began
        child, self._child = self._child, None
        if child and child.timed_out:
            self._record.timeouts += 1
            code, reason = TIMED_OUT, f"timed out after {format_duration(job.timeout)}"
        self.failure = self.cut_short or reason or (describe_exit(code) if code else "")
        self._record.running -= 1
        self._record.count(self.failure, duration, time.time())
        self._output.finished(self.failure)
        if self.failure and not self.cut_short and self._attempts <= job.retries:
            delay = backoff(job.retry_delay, self._attempts)
            runner.log.say("warn", f"failed: {self.failure}; trying again in {format_duration(delay)}", job.name)
            self._timer = runner.loop.after(delay, self.start)
            return
        if self.failure:
            runner.log.say("error", f"failed after {format_duration(duration)}: {self.failure}", job.name)
        elif runner.log.verbose:
            runner.log.say("debug", f"completed in {format_duration(duration)}", job.name)
        if not self.cut_short:
            self._run_hook("on_failure" if self.failure else "on_success", shell_status(code))
            self._mail()
        self._conclude()

    def _conclude(self) -> None:
        self._runner.runs.remove(self)
        self._record.active -= 1
        self._on_end(self)

    def _run_hook(self, key: str, status: int) -> None:
        job, runner = self.job, self._runner
        if not (command := getattr(job, key)):
            return

        def exited(code: int) -> None:
            output.finished("")
            if code:
                runner.log.say("error", f"{key} failed: {describe_exit(code)}", job.name)

        output = Output(runner, job, is_hook=True)
        try:
            self._launch(command, {b"PP_STATUS": b"%d" % status}, output, exited, _HOOK_TIMEOUT)
        except Failure as failure:
            runner.log.say("error", f"{key} failed: {failure}", job.name)
        else:
            output.started()

    def _mail(self) -> None:
        job, runner, body = self.job, self._runner, self._output.text()
        if job.mailto and (body or self.failure):
            host = os.uname().nodename
            subject = (
                f"FAIL {host} pp_cron: {job.name} ({self.failure})"
                if self.failure
                else f"ok pp_cron {host}: {job.name}"
            )

            def sent(problem: str | None) -> None:
                if problem:
                    runner.log.say("error", problem, job.name)

            send_mail(runner.supervisor, runner.environment, job.mailto, subject, body or b"(no output)", sent)
