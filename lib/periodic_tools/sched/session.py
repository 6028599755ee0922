"""One call of pp_sched: set up, dispatch, and leave nothing behind however it ends."""

from __future__ import annotations

import _signal
import os
import time

from periodic_tools.core.batch import IDLE_TIMEOUT, STOPPED_BY_SIGNAL, STOPPED_BY_USR1, TOTAL_TIMEOUT
from periodic_tools.core.calendar.duration import format_duration
from periodic_tools.core.calendar.period import period_key
from periodic_tools.core.errors import Failure, cannot
from periodic_tools.core.killer import GRACE
from periodic_tools.core.loop import NEVER, Loop, ignore
from periodic_tools.core.process import shell_status
from periodic_tools.core.supervisor import Supervisor
from periodic_tools.sched.callbacks import Callback
from periodic_tools.sched.dispatch import Dispatcher
from periodic_tools.sched.feed import Feed
from periodic_tools.sched.journal import FileJournal, Journal, JournalCopy
from periodic_tools.sched.launch import ShellLauncher, launcher_for
from periodic_tools.sched.output import Output
from periodic_tools.sched.progress import Progress
from periodic_tools.sched.reader import Reader
from periodic_tools.sched.results import Results
from periodic_tools.sched.settings import Settings, job_environment, setting

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.cli import Arguments

JOB_FAILED = 123
_STOP_SIGNALS = (_signal.SIGHUP, _signal.SIGINT, _signal.SIGQUIT, _signal.SIGTERM)


class Session:
    def __init__(self, options: Arguments) -> None:
        self._options = options
        self.loop = Loop()
        self.output = Output(self.loop, self.fail)
        self.results = Results()
        self.journal = Journal()
        self._supervisor = Supervisor(self.loop)
        self._environment = job_environment()
        self._dispatcher: Dispatcher | None = None
        self._on_error: Callback | None = None
        self._callbacks: list[Callback] = []
        self._cleanups: list[Callable[[], object]] = []
        self._status = 0
        self._errors: set[str] = set()
        self._signals = 0
        self._grace = GRACE

    def run(self) -> int:
        on_finish = None
        try:
            self._on_error = self._callback(setting(self._options, "--on-error")[0])
            settings = Settings(self._options)
            feed = self._prepare(settings)
            if settings.dry_run:
                self._print_commands(settings, feed)
            else:
                on_finish = self._callback(settings.on_finish)
                self._dispatch(settings, feed)
            if feed.reader.failure:
                self.fail(feed.reader.failure)
        except Failure as failure:
            self.fail(failure)
        except BaseException:
            self._supervisor.drain(self._grace)
            raise
        self._wind_up(on_finish if self._dispatcher else None)
        return self._status

    def warn(self, message: str) -> None:
        if self._on_error:
            self._on_error.call([os.fsencode(message)], {}, ignore)
        else:
            self.output.warn(message)

    def fail(self, error: Exception) -> None:
        if isinstance(error, BrokenPipeError):
            self.stop(-_signal.SIGPIPE)
            return
        failure = cannot("write", "the output", error) if isinstance(error, OSError) else error
        if str(failure) not in self._errors:
            self._errors.add(str(failure))
            self.warn(str(failure))
        self.stop(failure.status if isinstance(failure, Failure) else 1)

    def stop(self, status: int) -> None:
        self._status = self._status or status
        if self._dispatcher:
            self._dispatcher.stop(status)

    def _callback(self, name: str | None) -> Callback | None:
        if not name:
            return None
        self._callbacks.append(Callback(name, self._supervisor, self._environment, self.output))
        return self._callbacks[-1]

    def _prepare(self, settings: Settings) -> Feed:
        output, self._grace = self.output, settings.grace
        output.raw, output.tagged = settings.raw, settings.tag
        output.grouped, output.ordered = settings.group, settings.keep_order
        if settings.code is None:
            self._launcher = launcher_for(settings.words[0], self._supervisor, self._environment)
        else:
            self._launcher = ShellLauncher(self._supervisor, self._environment, settings.code)
        self._cleanups.append(self._launcher.close)
        self._launcher.marked = bool(
            settings.job_timeout or settings.idle_timeout or settings.timeout or settings.params
        )
        reader = Reader(self.loop, settings.source, settings.separator)
        if settings.journal:
            self.journal = self._open_journal(settings.journal, settings)
            self._launcher.claims = self.journal.claims
            self._cleanups.append(self.journal.close)
        if os.isatty(reader.fd):
            output.warn("waiting for job IDs, one a line; end with Ctrl-D")
        return Feed(reader, self.journal, self.results, settings.params, self.warn)

    def _open_journal(self, name: str, settings: Settings) -> Journal:
        period = f"{settings.every} {period_key(settings.every, time.time())}" if settings.every else ""
        if settings.store is not None:
            from periodic_tools.sched.fleet import SharedJournal

            return SharedJournal(settings.store, name, period, self.loop, self.fail, settings.dry_run)
        return JournalCopy(name, period) if settings.dry_run else FileJournal(name, period, self.loop, self.fail)

    def _dispatch(self, settings: Settings, feed: Feed) -> None:
        for number in _STOP_SIGNALS:
            self.loop.on_signal(number, lambda: self._signalled(STOPPED_BY_SIGNAL))
        self.loop.on_signal(_signal.SIGUSR1, lambda: self._signalled(STOPPED_BY_USR1))
        on_done = self._callback(settings.on_done)
        if settings.report:
            kept = [f"/proc/self/fd/{feed.reader.fd}", *filter(None, [settings.journal])]
            if os.path.isfile(settings.report) and os.path.realpath(settings.report) in map(os.path.realpath, kept):
                raise Failure(f"--report would overwrite {settings.report}")
            self.results.report_to(settings.report, self.output.writer)
        if settings.on_finish:
            self.results.keep_lists(settings.separator)
        dispatcher = Dispatcher(self, settings, feed, self._launcher, on_done)
        if settings.fifo:
            from periodic_tools.sched.control import Control

            control = Control(settings.fifo, self.loop, dispatcher.obey, self.warn)
            self._cleanups += [control.remove] if control.created else []
        self._dispatcher = dispatcher
        progress = None if settings.raw else Progress(self.loop, self.output, lambda: self._counts(feed, dispatcher))
        dispatcher.run()
        for id in () if dispatcher.batch.closed else feed.withdrawn:
            self.warn(f"cannot abort {os.fsdecode(id)}: no such job was running or came later")
        if progress:
            progress.close()
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self.results.counts.items() if count)
        if self._signals:
            self.warn(f"stopped by a signal, with {counts or 'no job'}")
        elif self.results.skipped and os.isatty(2):
            self.output.warn(f"skipped {self.results.skipped} that {settings.journal} has as done")
        if self._status == IDLE_TIMEOUT and settings.idle_timeout:
            self.warn(f"stopped: no job started or finished for {format_duration(settings.idle_timeout)}")
        elif self._status == TOTAL_TIMEOUT and settings.timeout:
            self.warn(f"stopped: the batch timed out after {format_duration(settings.timeout)}")

    def _counts(self, feed: Feed, dispatcher: Dispatcher) -> tuple[int, int, int | None, str]:
        results, reader = self.results, feed.reader
        remark = f"{len(dispatcher.batch.running)} running" + f", {results.failed} failed" * bool(results.failed)
        return sum(results.counts.values()), results.skipped, reader.count if reader.ended else None, remark

    def _print_commands(self, settings: Settings, feed: Feed) -> None:
        import shlex

        prefix = [] if settings.code is None else ["bash", "-c", settings.code, "pp_sched"]
        while not (feed.exhausted or self._status):
            lines: list[str] = []
            while len(lines) < 1000 and (job := feed.next()):
                if job.status:
                    self.results.add(job)
                    continue
                pairs = [
                    f"{name.decode()}={shlex.quote(os.fsdecode(text))}" for name, text in (job.params or {}).items()
                ]
                words = [*prefix, *map(os.fsdecode, settings.arguments_for(job.id))]
                lines.append(" ".join([*pairs, shlex.join(words)]) + "\n")
            self.output.write(1, os.fsencode("".join(lines)))
            if not (lines or feed.exhausted):
                self.loop.wait()
            while self.output.writer.full:
                self.loop.wait()

    def _signalled(self, status: int) -> None:
        self._signals += 1
        self.stop(status)
        if self._signals > 1:
            self._supervisor.end_all(0)

    def _wind_up(self, on_finish: Callback | None) -> None:
        for cleanup in self._cleanups:
            try:
                cleanup()
            except Failure as failure:
                self.fail(failure)
        if self.results.failed and self._status >= 0:
            self.warn(self.results.summary())
        self._flush()
        self._status = self._status or (JOB_FAILED if self.results.failed else 0)
        if on_finish:
            status = b"%d" % shell_status(self._status)
            on_finish.call([status, b"", *self.results.list_arguments()], {}, self._finished)
            self._flush()
        for callback in self._callbacks:
            callback.launcher.close()
        self.output.pipes.abandon_strays()
        self._flush()

    def _finished(self, status: int) -> None:
        self._status = status or self._status  # a callback never turns a failure into a success

    def _flush(self) -> None:
        """Wait for callbacks, and for the reader of our output. Only a signal makes us give up on them."""
        signals, give_up = self._signals, time.monotonic() + self._grace if self._signals else NEVER
        writer = self.output.writer
        while any(each.busy for each in self._callbacks) or (not writer.idle and time.monotonic() < give_up):
            self.output.pipes.abandon_strays()  # a daemon that never stops talking must not keep us here
            self.output.pipes.resume_paused()
            self.loop.wait(give_up if time.monotonic() < give_up else NEVER)
            if self._signals > signals:
                give_up = 0
                for callback in self._callbacks:
                    callback.cancel(self._grace)
