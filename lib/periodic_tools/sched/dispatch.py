"""Driving a batch: give the runner a job for each free slot, and account for each result.

The runner does all that lies between. This module adds only what belongs to a batch:

- A job is one command with one ID or, under --batch, several. With --retries, a command that
  fails with several IDs is split into smaller jobs. Only a job with one ID is retried as it is.
- No new job starts while output is piling up, or after too many failures.
- A job's slot stays empty until --on-done has returned, since that may stop the batch.
- It also stays empty until the job is in a journal's file, so a crash repeats one job a slot at most.
  Neither holds for a job that waits for its turn under --keep-order.

All of it runs on the loop's thread.
"""

import os
import time
lazy from collections.abc import Callable, Sequence

from periodic_tools.core.calendar.duration import format_duration, parse_duration
from periodic_tools.core.jobs.relay import Relay
from periodic_tools.core.jobs.result import EXPIRED, FAILED, OK, UNDISPATCHED, Result
from periodic_tools.core.jobs.runner import CONCLUDING, Owner, Run, Runner
from periodic_tools.core.jobs.spec import JobSpec
from periodic_tools.core.system.limits import affordable_slots
from periodic_tools.core.system.loop import NEVER
from periodic_tools.sched.clock import BatchClock
from periodic_tools.sched.commands import Command, CommandMaker
from periodic_tools.sched.endings import IDLE_TIMEOUT
from periodic_tools.sched.workers import SLOT
lazy from periodic_tools.core.jobs.capture import Destination
lazy from periodic_tools.core.jobs.launcher import Launcher
lazy from periodic_tools.core.jobs.outlet import OnWritten
lazy from periodic_tools.sched.callbacks import UserCallback
lazy from periodic_tools.sched.feed import Feed
lazy from periodic_tools.sched.result_files import ResultFiles
lazy from periodic_tools.sched.settings import BatchSettings
lazy from periodic_tools.sched.tally import BatchTally
lazy from periodic_tools.sched.turns import Ticket, Turns
lazy from periodic_tools.sched.workshop import BatchWorkshop

_MOST_UNWRITTEN_JOBS = 10_000  # that have ended, and whose output waits for its turn or its reader
_MOST_UNWRITTEN_IDS = 200_000
_MOST_RESIZED_SLOTS = 4096
_DESCRIPTORS_PER_PROGRAM = 4
_DESCRIPTORS_PER_WORKER = 10  # we also keep the worker's channels, its job's tag file, and the pipes' other ends
_DESCRIPTORS_FOR_RESULTS = 4
_FILLING = 0.05  # how long a batch waits for the rest of its IDs: the gap between two writes of a quick producer
_PARTS = 4  # into which a failed batch is split
_FAILURES = (FAILED, EXPIRED)


class Dispatcher:
    def __init__(
        self,
        workshop: BatchWorkshop,
        settings: BatchSettings,
        feed: Feed,
        tally: BatchTally,
        turns: Turns | None,
        launcher: Launcher,
        program: str | None,
        on_done: UserCallback | None,
    ) -> None:
        self.workshop = workshop
        self.settings = settings
        self.feed = feed
        self.turns = turns
        self.maker = CommandMaker(settings, feed, workshop.environment)
        self.clock = BatchClock(workshop.supervisor, settings.idle_timeout, settings.timeout, self._timed_out)
        self._tally = tally
        self._program = program
        self._on_done = on_done
        descriptors = _DESCRIPTORS_PER_WORKER if launcher.opens_pipes_late else _DESCRIPTORS_PER_PROGRAM
        if settings.results:
            descriptors += _DESCRIPTORS_FOR_RESULTS
        wanted_slots = max(settings.jobs, _MOST_RESIZED_SLOTS) if settings.fifo else settings.jobs
        self._most_slots = affordable_slots(wanted_slots, descriptors)
        self.runner = Runner(
            workshop.supervisor,
            workshop.pipes,
            min(settings.jobs, self._most_slots),
            launcher=launcher,
            on_hold=self.clock.hold,
            gap=settings.delay,
        )
        self._batch_rules = settings.rules.but(retries=0)
        self._unwritten_jobs = 0
        self._unwritten_ids = 0
        self._failed_ids = 0
        self._filling_until = NEVER
        self._held_back = False
        self._awaits_printer = False
        workshop.on_halt(self.runner.close)
        workshop.on_stop(self._stop)

    def run(self) -> None:
        runner = self.runner
        while True:
            crowded = self._is_crowded()
            deadline = NEVER if crowded else self._work()
            if not runner.runs and self.feed.exhausted and not (self._on_done and self._on_done.runner.runs):
                self.clock.cancel()
                return
            held_back = not runner.taken and bool(crowded or self._unwritten_jobs)
            if held_back != self._held_back:
                self._held_back = held_back
                self.clock.hold(held_back)
            runner.loop.wait(deadline)

    def obey(self, verb: str, operands: list[bytes]) -> None:
        """A command from the FIFO."""
        runner = self.runner
        if verb == "abort":
            for id in operands:
                self._abort(id)
        elif verb == "jobs":
            runner.slots = min(int(operands[0]), self._most_slots)
        elif runner.paused != (verb == "pause"):
            runner.paused = not runner.paused
            self.clock.hold(runner.paused)
            self.clock.touch()
        runner.wake()

    # Starting

    def _work(self) -> float:
        """Returns when to be called again, if no event comes first."""
        feed = self.feed
        runner = self.runner
        if runner.closed:
            feed.abandon()
            return 0 if feed.input.waiting else NEVER
        while True:
            room = runner.room
            size = min(self.maker.sizer.size(feed.waiting, runner.slots), feed.largest_command(runner.slots))
            has_worked = feed.prepare(size * room)
            if not room or not feed.ready.count:
                return 0 if has_worked else NEVER
            if feed.ready.count < size and feed.expects_more and not feed.ready.has_fault:
                return 0 if has_worked else NEVER
            if feed.ready.count < min(size, self.maker.sizer.wanted) and not feed.input.ended:
                self._filling_until = min(self._filling_until, time.monotonic() + _FILLING)
                if time.monotonic() < self._filling_until:
                    return self._filling_until
            self._filling_until = NEVER
            command = self.maker.next(size)
            if command:
                self._submit(command)

    def _is_crowded(self) -> bool:
        for printer in self.workshop.console.printers:
            if printer.crowded:
                if not self._awaits_printer:
                    self._awaits_printer = True
                    printer.when_written(self._printer_caught_up)
                return self._awaits_printer
        return self._unwritten_jobs >= _MOST_UNWRITTEN_JOBS or self._unwritten_ids >= _MOST_UNWRITTEN_IDS

    def _printer_caught_up(self, failure: object) -> None:
        self._awaits_printer = False

    def _submit(self, command: Command, earlier_failure: Result | None = None) -> None:
        group = command.group
        rules = self.settings.rules if len(group.ids) == 1 else self._batch_rules
        variables = {} if self.settings.batch else {b"PP_JOB_ID": group.ids[0]}
        if group.params:
            params = group.params[0]
            variables = params | variables
            if b"timeout" in params:
                rules = rules.but(timeout=parse_duration(os.fsdecode(params[b"timeout"]), "timeout"))
        spec = JobSpec("", command.argv, self.workshop.environment, rules, variables=variables, program=self._program)
        self.runner.submit(spec, BatchJob(self, command, earlier_failure), first=earlier_failure is not None)

    # Ending

    def job_ended(self, job: BatchJob, result: Result) -> None:
        ids = job.command.group.ids
        self._unwritten_jobs += 1
        self._unwritten_ids += len(ids)
        has_failed = result.outcome in _FAILURES
        if has_failed and len(ids) > 1 and self.settings.rules.retries and not self.runner.closed:
            job.was_split = True
            parts = [self.maker.for_group(part) for part in job.command.group.split(_PARTS)]
            for part in reversed(parts):
                self._submit(part, result)
        elif has_failed:
            self._count_failures(len(ids))
        if result.pid and not job.earlier_failure and not (job.was_split and result.outcome == FAILED):
            self.maker.sizer.learn(len(ids), result.duration)
            self.feed.learn(len(ids) * self.runner.slots / max(result.duration, 1e-4))
        has_more_to_do = self._on_done or self.feed.records_at_once
        if has_more_to_do and job.has_turn:  # the slots of jobs that wait for their turn are needed by those before
            job.withholds_slot = True
            self.runner.withheld += 1

    def job_shown(self, job: BatchJob, result: Result) -> None:
        group = job.command.group
        self._unwritten_jobs -= 1
        self._unwritten_ids -= len(group.ids)
        if not job.was_split:
            self._tally.add(group.ids, result)
        if job.withholds_slot:
            self.runner.withheld -= 1
            self.runner.wake()
        if self._on_done and result.attempts and result.outcome in (OK, *_FAILURES) and not job.was_split:
            self.runner.withheld += len(group.ids)
            details = [b"%d" % (result.status or 0)]
            if result.outcome == EXPIRED:
                details.append(b"%d" % result.pid)
            variables = group.params[0] if group.params else {}
            for id in group.ids:
                self._on_done.call([id, *details], variables, self._called_back, self.clock)

    def _called_back(self, status: int) -> None:
        self.runner.withheld -= 1
        self.runner.wake()
        if status and self._on_done and not self.workshop.stopped:
            self._on_done.runner.close()
            self.workshop.stop(status)

    def _count_failures(self, count: int) -> None:
        self._failed_ids += count
        input = self.feed.input
        known = input.taken + input.waiting
        if self._failed_ids >= self.settings.most_failures(known if input.ended else max(known, 100)):
            self.runner.close()

    def _abort(self, id: bytes) -> None:
        runs = [
            run for run in self.runner.runs if isinstance(run.owner, BatchJob) and id in run.owner.command.group.ids
        ]
        runs = [run for run in runs if run.state != CONCLUDING]
        for run in runs:
            run.abort()
        if not runs and not self.feed.withdraw(id):
            self.workshop.warn(f"cannot abort {os.fsdecode(id)}: no such job is running or waiting")

    def _timed_out(self, status: int) -> None:
        only_output_is_left = self.feed.exhausted and len(self.runner.runs) == self._unwritten_jobs
        if only_output_is_left and not self._on_done:
            return
        if status == IDLE_TIMEOUT:
            self.workshop.warn(f"stopped: no job started or finished for {format_duration(self.settings.idle_timeout)}")
        else:
            self.workshop.warn(f"stopped: the batch timed out after {format_duration(self.settings.timeout)}")
        self.workshop.stop(status)

    def _stop(self, grace: float) -> None:
        self.clock.cancel()
        self.runner.stop("the batch stopped", grace=grace)
        if self._on_done:  # jobs that did finish get a little time for their callbacks
            callbacks = self._on_done.runner
            self.runner.loop.after(min(grace, 1), lambda: callbacks.stop("the batch stopped", grace=grace))


class BatchJob(Owner):
    def __init__(self, dispatcher: Dispatcher, command: Command, earlier_failure: Result | None) -> None:
        self.command = command
        self.earlier_failure = earlier_failure  # that of the larger command from which this one was split
        self.was_split = False
        self.withholds_slot = False
        self._dispatcher = dispatcher
        self._carrier_slot = 0
        self._outcome = UNDISPATCHED  # before any trouble with its output
        settings = dispatcher.settings
        tag = command.group.ids[0] + b"\t" if settings.tag else b""
        self._relay = None if settings.raw else Relay(dispatcher.workshop.console, tag=tag, held=settings.group)
        self._ticket: Ticket | None = None
        if dispatcher.turns:
            self._ticket = dispatcher.turns.enter(command.group.numbers[0], self._relay)

    @property
    def has_turn(self) -> bool:
        return self._relay is None or self._relay.has_turn

    def claim(self, then: Callable[[Result | None], object]) -> None:
        """The feed has taken the IDs already. A bad line fails here, in its turn."""
        fault = self.command.group.fault
        if fault:
            self._dispatcher.workshop.warn(fault)
        then(Result(FAILED, 1, fault) if fault else None)

    def destinations(self) -> Sequence[Destination]:
        if self._relay is None:
            return ()
        folder = self._dispatcher.settings.results
        if folder is None:
            return [self._relay]
        return [self._relay, ResultFiles(folder, self.command.group.ids[0], self._dispatcher.workshop.fail)]

    def before_start(self, run: Run) -> Sequence[int]:
        command = self.command
        template = self._dispatcher.settings.template
        run.spec.variables[SLOT] = b"%d" % run.slot
        if template.uses_slot:
            command.argv = template.arguments(command.group.ids, command.number, run.slot)
            run.spec.argv = command.argv
        self._carrier_slot = run.slot
        return self._dispatcher.feed.carry(command.group.ids, run.slot)

    def not_started(self) -> None:
        self._put_down()

    def started(self, run: Run) -> None:
        dispatcher = self._dispatcher
        dispatcher.clock.touch()
        dispatcher.clock.cover(run.child)
        if dispatcher.settings.verbose:
            dispatcher.workshop.console.stderr.say(dispatcher.maker.quoted(self.command))

    def retrying(self, result: Result, delay: float) -> None:
        self._attempt_ended(result)

    def ended(self, result: Result) -> None:
        self._attempt_ended(result)
        self._outcome = result.outcome
        self._dispatcher.job_ended(self, result)
        if self.was_split and self._relay:
            self._relay.discard_stdout()
        if self._ticket and self._dispatcher.turns:
            self._dispatcher.turns.leave(self._ticket)

    def record(self, result: Result, then: OnWritten) -> None:
        group = self.command.group
        if self.was_split or group.fault:
            then(None)
            return
        status = None
        if result.outcome == self._outcome and result.outcome in (OK, *_FAILURES):
            status = result.alarm_status
        self._dispatcher.feed.settle(group.ids, status, then)

    def show(self, result: Result) -> None:
        never_started = result.outcome == UNDISPATCHED
        self._dispatcher.job_shown(self, self.earlier_failure if never_started and self.earlier_failure else result)

    def _attempt_ended(self, result: Result) -> None:
        self._dispatcher.clock.touch()
        if self._carrier_slot and not result.pid and result.attempts:
            self._dispatcher.workshop.warn(result.reason)
        self._put_down()

    def _put_down(self) -> None:
        if self._carrier_slot:
            self._dispatcher.feed.put_down(self._carrier_slot)
            self._carrier_slot = 0
