"""One call of pp_sched: set up, do what was asked, and leave nothing behind however it ends."""

import os

from periodic_tools.core.errors import Failure, attempt
from periodic_tools.core.files import make_folder, open_file
from periodic_tools.core.jobs.launcher import Launcher
from periodic_tools.core.jobs.result import UNDISPATCHED
from periodic_tools.core.system.signals import shell_status
from periodic_tools.sched.dispatch import Dispatcher
from periodic_tools.sched.endings import IDLE_TIMEOUT, JOB_FAILED, TOTAL_TIMEOUT
from periodic_tools.sched.feed import Feed
from periodic_tools.sched.inputs import open_input
from periodic_tools.sched.progress import ProgressBar
from periodic_tools.sched.records import NULS
from periodic_tools.sched.settings import BatchSettings, given, job_environment
from periodic_tools.sched.tally import BatchTally, IdLists
from periodic_tools.sched.turns import Turns
from periodic_tools.sched.workers import Workers, is_function, locate
from periodic_tools.sched.workshop import BatchWorkshop
lazy from periodic_tools.core.cli import Arguments
lazy from periodic_tools.core.jobs.console import Printer
lazy from periodic_tools.core.system.loop import Callback
lazy from periodic_tools.sched.control import Control
lazy from periodic_tools.sched.journals import OpenJournal
lazy from periodic_tools.sched.queries import answer
lazy from periodic_tools.sched.resume import JournalFeed

_OUR_STREAMS = {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}  # to open these again would truncate them


def run(options: Arguments) -> int:
    workshop = BatchWorkshop(job_environment(), options["--raw"])
    try:
        workshop.send_messages_to(given(options, "--on-error"))
        settings = BatchSettings(options)
        if settings.dry_run or settings.lists_done or settings.forgets:
            if settings.dry_run:
                _launcher(workshop, settings)  # a command that cannot run is refused all the same
            answer(workshop, settings)
        else:
            BatchSession(workshop, settings).run()
    except Failure as failure:
        workshop.halt(failure)
    except BaseException:
        workshop.supervisor.drain()
        raise
    workshop.close()
    return workshop.status


def _launcher(workshop: BatchWorkshop, settings: BatchSettings) -> tuple[Launcher, str | None]:
    """With the program's path, if all jobs run the same one."""
    if settings.code is not None:
        return Workers(workshop.supervisor, workshop.environment, settings.code), None
    name = os.fsdecode(settings.words[0])
    if is_function(name, workshop.environment):
        return Workers(workshop.supervisor, workshop.environment), None
    varies = not settings.template.fixed_program and " " not in name
    return Launcher(workshop.supervisor), None if varies else locate(name, workshop.environment)


class BatchSession:
    """A call that runs jobs."""

    def __init__(self, workshop: BatchWorkshop, settings: BatchSettings) -> None:
        self._workshop = workshop
        self._settings = settings
        self._launcher, self._program = _launcher(workshop, settings)
        self._on_done = workshop.callback(settings.on_done)
        self._on_finish = workshop.callback(settings.on_finish)
        self._input = open_input(settings, workshop.loop, workshop.console.warn)
        self._cleanups: list[Callback] = []

    def run(self) -> None:
        workshop = self._workshop
        settings = self._settings
        try:
            journal = self._open_journal()
            lists = IdLists(NULS if settings.separator == NULS else b"\n") if self._on_finish else None
            tally = BatchTally(self._open_report(), lists)
            self._dispatch(journal, tally)
        finally:
            self._clean_up()
        for failure in (self._input.failure, lists.failure if lists else None):
            if failure:
                workshop.halt(failure)
        self._explain_end(tally)
        workshop.settle()
        workshop.status = workshop.status or (JOB_FAILED if tally.failed else 0)
        if self._on_finish and lists:
            status = b"%d" % shell_status(workshop.status)
            self._on_finish.call([status, b"", *lists.arguments()], {}, self._finished)
            workshop.settle()  # the lists' files must stay open until it has ended

    def _open_journal(self) -> OpenJournal | None:
        if self._settings.journal is None:
            return None
        journal = OpenJournal(self._settings.journal, self._settings)
        self._cleanups.append(journal.close)
        self._workshop.use_store(journal.store)
        return journal

    def _open_report(self) -> Printer | None:
        path = self._settings.report
        if path is None:
            return None
        if path in _OUR_STREAMS:
            return self._workshop.console.printer(_OUR_STREAMS[path], path)
        kept = [f"/proc/self/fd/{source.fd}" for source in self._input.sources] + [self._settings.journal or "/"]
        if os.path.isfile(path) and os.path.realpath(path) in map(os.path.realpath, kept):
            raise Failure(f"--report would overwrite {path}")
        with attempt("open", path):
            fd = open_file(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        return self._workshop.console.printer(fd, path)

    def _dispatch(self, journal: OpenJournal | None, tally: BatchTally) -> None:
        workshop = self._workshop
        settings = self._settings
        if settings.results:
            make_folder(settings.results)
        workshop.catch_signals(settings.rules.grace)
        turns = Turns(workshop.loop, live=not settings.rules.retries) if settings.keep_order else None
        feed = self._feed(journal, tally, turns)
        self._cleanups.append(feed.close)
        if isinstance(self._launcher, Workers):
            self._cleanups.append(self._launcher.close)
        dispatcher = Dispatcher(workshop, settings, feed, tally, turns, self._launcher, self._program, self._on_done)
        if settings.fifo:
            control = Control(settings.fifo, workshop.loop, dispatcher.obey, workshop.warn)
            self._cleanups.append(control.remove if control.created else control.close)
        if not settings.raw:
            self._cleanups.append(ProgressBar(workshop.console, dispatcher.runner, self._input, tally).close)
        self._cleanups.append(dispatcher.runner.end_leftovers)
        dispatcher.run()
        if not dispatcher.runner.closed:
            for id in feed.withdrawn:
                workshop.warn(f"cannot abort {os.fsdecode(id)}: no such job was running or came later")

    def _feed(self, journal: OpenJournal | None, tally: BatchTally, turns: Turns | None) -> Feed:
        if journal is None:
            return Feed(self._input, tally)
        return JournalFeed(
            self._input,
            tally,
            journal,
            self._workshop.loop,
            self._workshop.clerk,
            turns,
            records_may_wait=not self._on_done,
            slots_keep_carriers=isinstance(self._launcher, Workers),
            warn=self._workshop.warn,
            on_failure=self._workshop.halt,
        )

    def _clean_up(self) -> None:
        for cleanup in reversed(self._cleanups):
            try:
                cleanup()
            except Failure as failure:
                self._workshop.halt(failure)

    def _explain_end(self, tally: BatchTally) -> None:
        workshop = self._workshop
        settings = self._settings
        if workshop.signals:
            counts = ", ".join(f"{count} {outcome}" for outcome, count in tally.counts.items() if count)
            workshop.warn(f"stopped by a signal, with {counts or 'no job'}")
        elif tally.skipped and os.isatty(2):
            workshop.console.warn(f"skipped {tally.skipped} that {settings.journal} has as done")
        if tally.failed and not workshop.console.stdout.failure:  # that has failed them all, and has been told
            blames_good_ids = tally.failed_together and not settings.rules.retries
            hint = "; with --retries 1, only the bad IDs of a command fail" if blames_good_ids else ""
            workshop.warn(tally.summary(self._input.cut_short) + hint)
        elif tally.counts[UNDISPATCHED] and workshop.status in (IDLE_TIMEOUT, TOTAL_TIMEOUT):
            workshop.warn(f"{tally.counts[UNDISPATCHED]} never started")

    def _finished(self, status: int) -> None:
        """A callback never turns a failure into a success, and after Ctrl-C we still die of it."""
        if status and self._workshop.status >= 0:
            self._workshop.status = status
