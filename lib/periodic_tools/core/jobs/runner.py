"""The life of a job, for every command. A JobSpec goes in, and a Result comes out.

    state       event                            what happens
    ----------  -------------------------------  ---------------------------------------------------
    WAITING     a slot is free                   The first time, the owner takes its lock: CLAIMING
    CLAIMING    the owner has the lock           Start the process: RUNNING
    CLAIMING    the owner says not to run        DONE, with the owner's result
    (starting)  processes or descriptors short   WAITING, first in line. Nothing starts for a moment
    RUNNING     its process exits                COLLECTING
    RUNNING     timeout, abort, stop, lost store End its tree. Whatever it then exits with, it is not
                                                 a success. COLLECTING when nothing of it is left
    COLLECTING  we have the rest of its output   The slot is free. DELAYED if it failed and has
                                                 retries left, and otherwise CONCLUDING
    DELAYED     the delay is over                WAITING, before any new job. It has kept its lock
    WAITING,    abort, stop or close             CONCLUDING, as its last attempt ended, or as
    DELAYED                                      undispatched if it had none
    CONCLUDING                                   In this order: output is written, the result is
                                                 recorded, the lock is released, the result is shown

Every job that is submitted is shown once. A failure to write its output or its record spoils
its success. All of this runs on the loop's thread. An owner or a destination may answer at
once, or later on the loop. wrapper.py obeys the same table for a command in the foreground.
"""

import os
import time
lazy from collections.abc import Callable, Sequence

from periodic_tools.core import errors
from periodic_tools.core.errors import Failure
from periodic_tools.core.jobs.capture import Capture, Destination
from periodic_tools.core.jobs.countdown import Countdown
from periodic_tools.core.jobs.launcher import Launcher
from periodic_tools.core.jobs.result import (
    ABORTED,
    EXPIRED,
    FAILED,
    UNDISPATCHED,
    UNFINISHED,
    Result,
    expiry,
    judge_exit,
)
from periodic_tools.core.shortcuts import deque, heappop, heappush
from periodic_tools.core.system.loop import Timer, ignore
from periodic_tools.core.system.start_failures import Shortage, start_failure
from periodic_tools.core.system.timekeeper import LAST_CHANCE
lazy from periodic_tools.core.jobs.outlet import OnWritten
lazy from periodic_tools.core.jobs.pipes import Pipes
lazy from periodic_tools.core.jobs.spec import JobSpec
lazy from periodic_tools.core.system.supervisor import Child, Supervisor

WAITING = "waiting"
CLAIMING = "claiming"
RUNNING = "running"
COLLECTING = "collecting"
DELAYED = "delayed"
CONCLUDING = "concluding"
DONE = "done"

UNLIMITED = 1 << 30
_STARTS_PER_TURN = 8  # between two looks at signals and deadlines
_SHORTAGE_PAUSE = 0.1
SHORTAGE_PATIENCE = 30


class Owner:
    """The command's side of one job. The runner calls these in this order; each has a default."""

    def claim(self, then: Callable[[Result | None], object]) -> None:
        """Take the job's lock. Answer None to run it, or with its result if it is not to run."""
        then(None)

    def destinations(self) -> Sequence[Destination]:
        """Asked once, before the first attempt. With none, the job shares our stdout and stderr."""
        return ()

    def before_start(self, run: Run) -> Sequence[int]:
        """Before each try at a start. Returns descriptors to inherit. It may add to the spec's variables, or raise."""
        return ()

    def not_started(self) -> None:
        """That try met a shortage. The job gives up its slot, and waits for another try."""

    def started(self, run: Run) -> None:
        """An attempt has started, or has just failed to."""

    def retrying(self, result: Result, delay: float) -> None:
        pass

    def ended(self, result: Result) -> None:
        """There will be no other attempt. Nothing has started in its slot yet."""

    def record(self, result: Result, then: OnWritten) -> None:
        """Whatever the outcome, even if it never ran."""
        then(None)

    def release(self) -> None:
        """Even if `claim` took nothing, or was never called."""

    def show(self, result: Result) -> None:
        pass


class Runner:
    """The slots, and the line of jobs that wait for one."""

    def __init__(
        self,
        supervisor: Supervisor,
        pipes: Pipes | None,
        slots: int = UNLIMITED,
        *,
        launcher: Launcher | None = None,
        on_hold: Callable[[bool], object] = ignore,
        gap: float = 0,
    ) -> None:
        """No output is read without `pipes`. `on_hold` is as in Capture. `gap` is the least time between starts."""
        self.supervisor = supervisor
        self.loop = supervisor.loop
        self.pipes = pipes
        self.launcher = launcher or Launcher(supervisor)
        self.on_hold = on_hold
        self.slots = slots  # after a change to this or the next two, call `wake`
        self.withheld = 0  # slots that the command keeps empty
        self.paused = False
        self.closed = False
        self.runs: dict[Run, None] = {}  # all that are not DONE, in the order of their submission
        self.line: deque[Run] = deque()
        self.taken = 0
        self._gap = gap
        self._free_numbers: list[int] = []
        self._is_woken = False
        self._short_since: float | None = None
        self._resting = False

    @property
    def room(self) -> int:
        """How many more jobs could start now, beyond those in line."""
        if self.paused or self.closed or self._resting:
            return 0
        return max(0, self.slots - self.withheld - self.taken - len(self.line))

    def submit(self, spec: JobSpec, owner: Owner, first: bool = False) -> Run:
        run = self.enter(spec, owner, first)
        self.wake()
        return run

    def enter(self, spec: JobSpec, owner: Owner, first: bool = False) -> Run:
        """`submit`, for a caller that goes on to `dispatch`, which saves a turn of the loop."""
        run = Run(self, spec, owner)
        self.runs[run] = None
        if self.closed:
            self.loop.soon(run.start_no_more)
        elif first:
            self.line.appendleft(run)
        else:
            self.line.append(run)
        return run

    def close(self) -> None:
        """Start nothing more, not even a retry. Running jobs go on."""
        if not self.closed:
            self.closed = True
            self.line.clear()
            for run in list(self.runs):
                run.start_no_more()

    def stop(self, reason: str, status: int | None = None, grace: float | None = None, at_once: bool = False) -> None:
        """Close, and end the running jobs. Unless `at_once`, one with on_stop=finish first gets its grace to finish."""
        self.close()
        for run in list(self.runs):
            if run.spec.rules.on_stop == "finish" and not at_once:
                run.let_finish(Result(UNFINISHED, status, reason), grace)
            else:
                run.end(Result(UNFINISHED, status, reason), grace)

    def end_leftovers(self) -> None:
        """For a `finally`. Only an error leaves a job running there, and it must be gone before the command's locks."""
        if self.runs:
            self.stop(f"{errors.program} met an error", 1, at_once=True)
            while any(run.child for run in self.runs):
                self.loop.wait()

    def wake(self) -> None:
        """Start what can be started, before the loop next waits."""
        if not self._is_woken:
            self._is_woken = True
            self.loop.soon(self.dispatch)

    # The rest is for Run.

    def free_slot(self, number: int) -> None:
        self.taken -= 1
        heappush(self._free_numbers, number)
        if self.line:
            self.wake()

    def outwait(self, short: bool) -> bool:
        """Note how a start went. After a shortage, returns whether there is still hope."""
        if not short:
            self._short_since = None
            if self._gap:
                self._rest(self._gap)
            return True
        now = time.monotonic()
        if self._short_since is None or self.taken > 1:  # a job of ours will free something when it ends
            self._short_since = now
        if now - self._short_since > SHORTAGE_PATIENCE:
            return False
        if self.pipes:
            self.pipes.relieve_shortage()
        self._rest(_SHORTAGE_PAUSE)
        return True

    def _rest(self, seconds: float) -> None:
        self._resting = True
        self.loop.after(seconds, self._end_rest)

    def _end_rest(self) -> None:
        self._resting = False
        self.wake()

    def dispatch(self) -> None:
        """`wake`, but at once. We count as woken meanwhile, so its next round sees the slots that it frees."""
        self._is_woken = True
        for _ in range(_STARTS_PER_TURN):
            if not self.line or self.paused or self._resting or self.taken + self.withheld >= self.slots:
                self._is_woken = False
                return
            self.taken += 1
            self.line.popleft().take_slot(heappop(self._free_numbers) if self._free_numbers else self.taken)
        self.loop.soon(self.dispatch)


class Run:
    """One job, from its submission to its result."""

    def __init__(self, runner: Runner, spec: JobSpec, owner: Owner) -> None:
        self.spec = spec
        self.owner = owner
        self.state = WAITING
        self.slot = 0  # from 1, while it has one
        self.attempts = 0
        self.child: Child | None = None
        self._runner = runner
        self._destinations: Sequence[Destination] | None = None  # None until it is claimed
        self._capture: Capture | None = None
        self._timer: Countdown | Timer | None = None  # the timeout, or the delay before a retry
        self._told: Result | None = None  # why we are ending this attempt
        self._last: Result | None = None  # how the last attempt ended
        self._may_start = True
        self._first_start = 0.0
        self._start = 0.0
        self._began = 0.0  # the same moment, on the monotonic clock

    def abort(self, reason: str = "aborted", grace: float | None = None) -> None:
        if self.state in (WAITING, DELAYED) and self._last:
            self._last = self._stamp(Result(ABORTED, None, reason))
        self.end(Result(ABORTED, None, reason), grace)

    def end(self, result: Result, grace: float | None = None) -> None:
        """Start it no more, and if it runs, end it with this result. A second call may shorten the grace."""
        self.start_no_more()
        if self.state == COLLECTING and self._capture:
            self._runner.loop.after(self.spec.rules.grace if grace is None else grace, lambda: self._cut_off(result))
        else:
            self._end_attempt(result, grace)

    def let_finish(self, result: Result, grace: float | None) -> None:
        rules = self.spec.rules
        seconds = rules.grace if grace is None else grace
        self.start_no_more()
        self._runner.loop.after(seconds, lambda: self.end(result, min(seconds, rules.grace)))
        if self.child:
            self._runner.supervisor.timekeeper.note(self.child.tree, LAST_CHANCE, seconds, min(seconds, rules.grace))

    def start_no_more(self) -> None:
        self._may_start = False
        if self.state == WAITING and self in self._runner.line:
            self._runner.line.remove(self)
        if self.state in (WAITING, DELAYED):
            self._conclude(self._last or Result(UNDISPATCHED))

    def set_timeout(self, seconds: float) -> None:
        """For this attempt, from now."""

        def expire() -> None:
            self._end_attempt(expiry(seconds), None)

        self._cancel_timer()
        if seconds and self.state == RUNNING:
            self._timer = Countdown(self._runner.supervisor, seconds, expire)
            self._timer.cover(self.child)

    def take_slot(self, number: int) -> None:
        self.slot = number
        self.state = CLAIMING
        if self._destinations is None:
            self.owner.claim(self._claimed)
        else:
            self._try_to_start()

    def _claimed(self, refusal: Result | None) -> None:
        if refusal or not self._may_start:
            self._conclude(refusal or Result(UNDISPATCHED))
        else:
            self._destinations = self.owner.destinations()
            self._try_to_start()

    def _try_to_start(self) -> None:
        runner = self._runner
        failure = self._launch()
        if runner.outwait(isinstance(failure, Shortage)) and isinstance(failure, Shortage):
            self.owner.not_started()
            self._leave_slot()
            self._wait_again()
            return
        self.state = RUNNING
        self.attempts += 1
        self._told = None
        self._start = time.time()
        self._began = time.monotonic()
        self._first_start = self._first_start or self._start
        if self.spec.rules.timeout:
            self.set_timeout(self.spec.rules.timeout)
        for destination in self._destinations or ():
            destination.begin_attempt(self.attempts)
        self.owner.started(self)
        if failure:
            self._cancel_timer()
            self._attempt_ended(self._stamp(Result(FAILED, failure.status, str(failure))))

    def _launch(self) -> Failure | None:
        runner = self._runner
        spec = self.spec
        pipes = runner.pipes
        capture = Capture(pipes, self._destinations, self._hold_clock) if pipes and self._destinations else None
        try:
            inherited = self.owner.before_start(self)
            account = spec.placement.account if spec.placement else None
            fds = capture.open(account.uid if account else None) if capture else {}
            for fd in inherited:
                fds[fd] = fd
            variables = spec.variables | {b"PP_ATTEMPT": b"%d" % (self.attempts + 1)}
            self.child = runner.launcher.start(spec, variables, fds, self._exited)
        except (Failure, OSError) as error:
            if capture:
                capture.cancel()
            return start_failure(os.fsdecode(spec.argv[0]), error) if isinstance(error, OSError) else error
        self._capture = capture
        if capture and not runner.launcher.opens_pipes_late:
            capture.close_writers()
        return None

    def _hold_clock(self, held: bool) -> None:
        self._runner.on_hold(held)
        if isinstance(self._timer, Countdown):
            self._timer.hold(held)

    def _end_attempt(self, result: Result, grace: float | None) -> None:
        if self.state == RUNNING and self.child:
            if self.child.code is None:  # otherwise it has ended by itself, and only its remains are left
                self._told = self._told or result
            self._runner.launcher.end(self.child, self.spec.rules.grace if grace is None else grace)

    def _cut_off(self, result: Result) -> None:
        """A filter has had its grace, and still has some of the job's output."""
        if self.state == COLLECTING and self._capture and self._last:
            self._last.spoil(result.reason)
            self._capture.hurry()

    def _exited(self, code: int) -> None:
        assert self.child
        self.state = COLLECTING
        self._cancel_timer()
        result = self._stamp(self._told or judge_exit(code, self.spec.rules))
        result.pid = self.child.tree.pid or self.child.group
        tree = self.child.tree
        self.child = None
        self._last = result
        if self._capture:
            self._capture.collect(tree, lambda: self._attempt_ended(result))
        else:
            self._attempt_ended(result)

    def _attempt_ended(self, result: Result) -> None:
        self._capture = None
        self._last = result
        for destination in self._destinations or ():
            destination.end_attempt(result)
        rules = self.spec.rules
        if result.outcome in (FAILED, EXPIRED) and self.attempts <= rules.retries and self._may_start:
            delay = rules.backoff(self.attempts)
            self._leave_slot()
            self.state = DELAYED
            self._timer = self._runner.loop.after(delay, self._wait_again)
            self.owner.retrying(result, delay)
        else:
            self._conclude(result)

    def _wait_again(self) -> None:
        self.state = WAITING
        self._runner.line.appendleft(self)
        self._runner.wake()

    def _conclude(self, result: Result) -> None:
        self.state = CONCLUDING
        self._cancel_timer()
        self._leave_slot()
        self.owner.ended(result)
        self._flush(result, 0)

    def _flush(self, result: Result, position: int) -> None:
        def flushed(failure: Failure | None) -> None:
            if failure:
                result.spoil(failure)
            self._flush(result, position + 1)

        destinations = self._destinations or ()
        if position < len(destinations):
            destinations[position].flush(result, flushed)
        else:
            self.owner.record(result, lambda failure: self._recorded(result, failure))

    def _recorded(self, result: Result, failure: Failure | None) -> None:
        if failure:
            result.spoil(failure)
        self.owner.release()
        self.state = DONE
        del self._runner.runs[self]
        self.owner.show(result)

    def _stamp(self, result: Result) -> Result:
        result.attempts = self.attempts
        result.first_start = self._first_start
        result.start = self._start
        result.duration = time.monotonic() - self._began
        return result

    def _leave_slot(self) -> None:
        if self.slot:
            self._runner.free_slot(self.slot)
            self.slot = 0

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
