"""Run one command in the foreground, as if we were not there: pp_lock and `pp_every run`.

It obeys runner.py's table, for one attempt. It is apart from the runner for two reasons. These
commands must start fast. And the command shares our terminal and process group, so only
siginfo tells a Ctrl-C, which has reached it already, from a kill(1) that we must pass on.

    event                   what happens
    ----------------------  ----------------------------------------------------------------
    a stop request          Its whole tree gets the signal. The command itself may take as
                            long as it needs, and is not a success. Then the rest is ended
    any other fatal signal  Only the command knows what USR1 and its like mean, so it gets them
    timeout, lost store     Its tree is ended
    it dies of a signal     Its tree is ended

So when this returns, nothing is left of the work but a daemon that was started on purpose.
"""

import os
import time
lazy from collections.abc import Sequence

from periodic_tools.core.errors import Failure
from periodic_tools.core.shortcuts import signal
from periodic_tools.core.system.signals import FATAL_SIGNALS, GRACE_AFTER_LOSS, STOP_REQUESTS, shell_status
from periodic_tools.core.system.spawn import spawn
from periodic_tools.core.system.tree import TAGS, Tree, open_tag_file
lazy from periodic_tools.core.calendar.duration import format_duration
lazy from periodic_tools.core.jobs.result import EXPIRED, OK, UNFINISHED, Result
lazy from periodic_tools.core.jobs.spec import JobSpec
lazy from periodic_tools.core.store.base import Store
lazy from periodic_tools.core.system.killer import end_trees_now
lazy from periodic_tools.core.system.members import find_members, signal_members
lazy from periodic_tools.core.system.timekeeper import KILL, TIMEOUT, Timekeeper

_SENT_BY_KERNEL = 0x80
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


class Wrapper:
    def __init__(self, spec: JobSpec, store: Store, lock_fds: Sequence[int]) -> None:
        self._spec = spec
        self._store = store
        self._lock_fds = lock_fds
        self._tree = Tree()
        self._awaited = [signal.SIGCHLD, *(n for n in FATAL_SIGNALS if signal.getsignal(n) != signal.SIG_IGN)]
        self._stopped_by = 0
        self._code = 0
        self._timekeeper: Timekeeper | None = None

    def start(self) -> None:
        """Signals are blocked from now on, so that the caller can also record the result."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, the kernel drops the status
        signal.pthread_sigmask(signal.SIG_BLOCK, [*self._awaited, signal.SIGALRM])
        self._store.on_loss(lambda: os.kill(os.getpid(), signal.SIGCHLD))
        self._spawn()

    def wait(self) -> Result:
        rules = self._spec.rules
        deadline = time.monotonic() + rules.timeout
        if rules.timeout:
            # Not sigtimedwait, which returns garbage if we are stopped past its time.
            signal.setitimer(signal.ITIMER_REAL, max(rules.timeout, 0.001))
            self._note_deadline(TIMEOUT, rules.timeout, rules.grace)
        result = self._wait_until(deadline)
        if self._timekeeper:
            self._timekeeper.close()
        return result

    def _wait_until(self, deadline: float) -> Result:
        from periodic_tools.core.jobs.result import expiry, judge_exit  # while the command starts

        rules = self._spec.rules
        while not self._next_event():
            if self._store.lost:
                return self._cut_short(Result(UNFINISHED, 1, self._store.lost))
            if rules.timeout and time.monotonic() >= deadline:
                return self._cut_short(expiry(rules.timeout))
        if self._stopped_by or self._code < 0:
            self._end_tree()
        if self._stopped_by:
            return Result(UNFINISHED, shell_status(self._code or -self._stopped_by))
        return judge_exit(self._code, rules)

    def exit_status(self, result: Result) -> int:
        """For cli.run. If we ended the command for a reason of our own, that is a Failure."""
        if result.outcome == EXPIRED:
            limit = format_duration(self._spec.rules.timeout)
            raise Failure(f"ended {self._spec.name}: still running after {limit}", result.alarm_status)
        if result.outcome == UNFINISHED and result.reason:
            raise Failure(f"ended {self._spec.name}: {result.reason}")
        if self._stopped_by and (self._code == 0 or self._code == -self._stopped_by == -signal.SIGINT):
            return -self._stopped_by  # a calling shell stops its loop only if we die of the INT too
        return 0 if result.outcome == OK else result.alarm_status

    def _spawn(self) -> None:
        spec = self._spec
        environment = spec.environment | spec.variables
        tags = self._tree.tags(environment)
        # A plain pp_lock leaves the environment as it is. Its tag is in the descriptor alone.
        if spec.variables or spec.rules.timeout or not self._lock_fds:
            environment[TAGS] = tags
        tag_fd = open_tag_file(tags)
        fds = {fd: fd for fd in (*self._lock_fds, tag_fd)}
        self._tree.rooted_at(spawn(spec.argv, environment, fds, program=spec.program, placement=spec.placement))
        os.close(tag_fd)

    def _next_event(self) -> bool:
        """Wait for a signal. Returns whether the command has exited: we reap before we look at any deadline."""
        info = signal.sigwaitinfo([*self._awaited, signal.SIGALRM])
        number = info.si_signo
        from_kernel = info.si_code == _SENT_BY_KERNEL
        is_our_timer = number == signal.SIGALRM and from_kernel and self._spec.rules.timeout
        if number in self._awaited and number != signal.SIGCHLD and not is_our_timer:
            self._pass_on(number, from_kernel)
        exited, wait_status = os.waitpid(self._tree.pid, os.WNOHANG)
        if not exited:
            return False
        self._code = os.waitstatus_to_exitcode(wait_status)
        # A signal to our whole process group may have ended the command before we came to it.
        pending = signal.sigpending().intersection(STOP_REQUESTS, self._awaited)
        if self._spec.rules.timeout:
            pending.discard(signal.SIGALRM)
        self._stopped_by = self._stopped_by or min(pending, default=0)
        return True

    def _pass_on(self, number: int, from_kernel: bool) -> None:
        if number not in STOP_REQUESTS:
            self._signal_command(number)
            return
        self._stopped_by = self._stopped_by or number
        if not (from_kernel and number in _FROM_KEYBOARD):
            self._signal_tree(number)

    def _signal_command(self, number: int) -> None:
        try:
            os.kill(self._tree.pid, number)
        except PermissionError:  # it changed its user; the lock must still wait for it
            pass

    def _signal_tree(self, number: int) -> None:
        find_members([self._tree])
        signal_members(self._tree, [number, signal.SIGCONT])
        self._tree.terminated |= number == signal.SIGTERM

    def _cut_short(self, result: Result) -> Result:
        self._end_tree()
        # If we may not signal the command, the lock must still wait for it.
        os.waitpid(self._tree.pid, os.WNOHANG if self._store.lost else 0)
        return result

    def _end_tree(self) -> None:
        grace = GRACE_AFTER_LOSS if self._store.lost else self._spec.rules.grace
        self._note_deadline(KILL, grace)
        end_trees_now([self._tree], grace)

    def _note_deadline(self, kind: str, left: float, grace: float = 0) -> None:
        self._timekeeper = self._timekeeper or Timekeeper()
        self._timekeeper.note(self._tree, kind, left, grace)
