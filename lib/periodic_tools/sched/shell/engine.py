"""The engine behind pp_sched.sh. The shell forks and calls back; this decides.

The IDs come on descriptor 3. We answer `hello:FD-FOLDER TAGS`, or `hello:` and an error.
After that the shell gets orders, and says `ready` when it has carried out each:

    start ID TAG-FILE NUMBER    fork the job          it reports: started PID [TIMEOUT]
    reap ID PID                 collect its status    it reports: exited STATUS
    expired ID PID, aborted ID PID, error - TEXT, stop STATUS

At any time the shell may also send:

    plain                   there is no done or tick callback, so orders may be sent ahead
    abort ID                from jobs_abort
    killing                 JOB_TERM_CB is one of ours, so we need not wait to be asked
    sparing                 JOB_TERM_CB is the user's, so we kill nothing unless asked
    term VAR PID..., sweep  end those jobs, or all that any job left       answer killed:PIDS
    gone PID...             JOB_TERM_CB vouches that these have ended
    wake                    a signal came; any answer ends its `read`
    finish                  start no more                   answers unreaped:PIDS, running:PIDS
    reaped PID STATUS       for each of the unreaped
    lists                   for the finalize callback                      seven answers list:WORDS
    summary                 where there is no callback        answer summary:TEXT, empty if none failed
    bye                     we end the jobs that we gave up on, and exit

A job holds neither FIFO. We watch for the end of its process, and learn its status from the shell.
The runner keeps the slots and each job's timeout, as it does for pp_sched.
"""

import os
lazy from collections.abc import Callable

from periodic_tools.core.errors import TIMED_OUT, Failure, printable, write_all
from periodic_tools.core.jobs.result import ABORTED, EXPIRED, FAILED, OK, UNDISPATCHED, UNFINISHED, Result
from periodic_tools.core.jobs.runner import Owner, Run, Runner
from periodic_tools.core.jobs.spec import JobSpec, Rules
from periodic_tools.core.shortcuts import deque, signal
from periodic_tools.core.system import procfs
from periodic_tools.core.system.killer import ExitWatch
from periodic_tools.core.system.limits import affordable_slots, raise_descriptor_limit
from periodic_tools.core.system.loop import Loop, ignore
from periodic_tools.core.system.signals import FATAL_SIGNALS
from periodic_tools.core.system.supervisor import Supervisor
from periodic_tools.core.values import whole_number
from periodic_tools.sched.clock import BatchClock
from periodic_tools.sched.endings import IDLE_TIMEOUT, OUTCOMES, STOPPED_BY_SIGNAL, STOPPED_BY_USR1
from periodic_tools.sched.shell.forks import Forks
lazy from periodic_tools.sched.control import Control
lazy from periodic_tools.sched.tally import BatchTally

_TO_SHELL = 1
_IDS = 3
_FROM_SHELL = 4
_ID_LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
_LONGEST_ID = 2020
_MOST_UNANSWERED = 16
_LARGEST = 10**18


def serve(argv: list[str]) -> int:
    if len(argv) != 7:
        raise Failure("--serve-shell is for pp_sched.sh alone")
    folder, shell_pid, *settings = argv
    for name in ("up", "down"):  # both are open, so from here on even kill -9 leaves nothing
        os.unlink(f"{folder}/{name}")
    os.rmdir(folder)
    try:
        with open(_IDS, "rb") as file:
            engine = Engine(parse_ids(file.read()), int(shell_pid), *settings)
    except Failure as failure:
        write_all(_TO_SHELL, os.fsencode(f"hello:{printable(str(failure))}\n"))
        return 1
    return engine.run()


def parse_ids(text: bytes) -> dict[bytes, str]:
    """Each ID with its outcome so far."""
    outcomes: dict[bytes, str] = {}
    for id in filter(None, text.replace(b"\t", b" ").replace(b"\n", b" ").split(b" ")):
        if id.strip(_ID_LETTERS) or len(id) > _LONGEST_ID:
            raise Failure(f"invalid job ID '{os.fsdecode(id[:80])}': use 1 to 2020 letters, digits or underscores")
        if id in outcomes:
            raise Failure(f"the job ID '{id.decode()}' is given twice")
        outcomes[id] = UNDISPATCHED
    return outcomes


def _number(text: str, name: str) -> int:
    return whole_number(text if text == text.strip() else repr(text), name, most=_LARGEST)


class Order:
    __slots__ = ("id", "line", "pid", "verb")

    def __init__(self, verb: bytes, words: bytes, id: bytes = b"", pid: int = 0) -> None:
        self.verb = verb
        self.line = b"%s %s\n" % (verb, words)
        self.id = id
        self.pid = pid


class ShellJob(Owner):
    def __init__(self, id: bytes, on_end: Callable[[bytes, Result], object]) -> None:
        self._id = id
        self._on_end = on_end

    def ended(self, result: Result) -> None:
        self._on_end(self._id, result)


class Engine:
    def __init__(
        self, outcomes: dict[bytes, str], shell: int, slots: str, timeout: str, idle: str, per_job: str, fifo: str
    ) -> None:
        self._outcomes = outcomes
        self._statuses: dict[bytes, int] = {}  # of the jobs that failed
        self._upcoming = deque(outcomes)
        self._withdrawn: set[bytes] = set()
        self._runs: dict[bytes, Run] = {}
        self._loop = Loop()
        supervisor = Supervisor(self._loop)
        self._forks = Forks(supervisor, self._order_start)
        raise_descriptor_limit()
        most_slots = affordable_slots(_number(slots, "SCHED_MAX_JOBS"), 4)
        self._runner = Runner(supervisor, None, most_slots, launcher=self._forks)
        total_seconds = _number(timeout, "SCHED_TIMEOUT_S")
        self._clock = BatchClock(supervisor, _number(idle, "SCHED_IDLE_TIMEOUT_S"), total_seconds, self._timed_out)
        self._job_timeout = _number(per_job, "SCHED_JOB_TIMEOUT_S") if per_job else 0
        self._rules = Rules()  # no timeout: that starts when the shell has forked the job
        self._stop_status: int | None = None
        self._orders: deque[Order] = deque()  # not yet sent
        self._unanswered = deque([Order(b"hello", b"")])
        self._outgoing: list[bytes] = []
        self._unreaped: dict[bytes, bytes] = {}  # IDs by pid, at the finish
        self._rest = b""
        self._is_plain = False  # these three are facts that the shell states, as the table above has them
        self._is_killing = False
        self._is_sparing = False
        self._is_finishing = False
        self._shell_is_gone = False
        self._control = None
        if fifo:
            if not os.path.exists(fifo):
                raise Failure(f"SCHED_FIFO {fifo} does not exist; create it with mkfifo")
            self._control = Control(fifo, self._loop, self._obey, self._complain)
        self._loop.watch(_FROM_SHELL, self._read)
        ExitWatch(self._loop, shell, self._lose_shell)  # a callback's daemon may hold the FIFO open after it
        self._loop.on_signals(FATAL_SIGNALS, self._signalled)

    def run(self) -> int:
        self._send(os.fsencode(f"hello:{procfs.own_folder()}/fd ") + self._forks.tags)
        while not self._shell_is_gone:
            self._loop.wait()
            self._give_orders()
        self._stop(0)
        if not self._is_sparing or self._is_killing:
            self._forks.kill(list(self._forks.given_up), ignore)
        while self._forks.supervisor.killer.busy:
            self._loop.wait()
        self._remove_fifo()
        return 0

    # Orders

    def _give_orders(self) -> None:
        """A start is ordered only when no other order waits, so the shell hears of a job's end before its successor."""
        runner = self._runner
        while self._may_order():
            if self._orders:
                self._order(self._orders.popleft())
            elif self._stop_status is not None or not (self._runs or self._has_upcoming()):
                self._order(Order(b"stop", b"%d" % (self._stop_status or 0)))
            elif runner.room and self._has_upcoming():
                id = self._upcoming.popleft()
                self._runs[id] = runner.enter(JobSpec(id.decode(), [id], {}, self._rules), ShellJob(id, self._ended))
                runner.dispatch()
            else:
                break
        self._flush()

    def _may_order(self) -> bool:
        """An order that runs a callback must be answered first, since the callback may change what comes next."""
        if self._is_finishing or self._shell_is_gone:
            return False
        if not self._unanswered:
            return True
        is_plain = self._is_plain and self._unanswered[-1].verb in (b"start", b"reap")
        return is_plain and len(self._unanswered) < _MOST_UNANSWERED

    def _has_upcoming(self) -> bool:
        while self._upcoming and self._upcoming[0] in self._withdrawn:
            self._upcoming.popleft()
        return bool(self._upcoming)

    def _order_start(self, words: bytes) -> None:
        self._order(Order(b"start", words, words.partition(b" ")[0]))

    def _order(self, order: Order) -> None:
        self._unanswered.append(order)
        self._outgoing.append(order.line)

    def _complain(self, message: str) -> None:
        self._orders.append(Order(b"error", os.fsencode(f"- {printable(message)}")))

    # What the shell says

    def _read(self) -> None:
        data = os.read(_FROM_SHELL, 1 << 16)
        if not data:
            self._loop.unwatch(_FROM_SHELL)
            self._lose_shell()
        *lines, self._rest = (self._rest + data).split(b"\n")
        for words in filter(None, map(bytes.split, lines)):
            self._hear(words[0], words[1:])

    def _hear(self, verb: bytes, words: list[bytes]) -> None:
        if verb == b"ready":
            self._unanswered.popleft()
        elif verb == b"started":
            self._started(self._unanswered[0].id, int(words[0]), int(words[1]) if words[1:] else self._job_timeout)
        elif verb == b"exited":
            self._exited(self._unanswered[0].id, int(words[0]))
        elif verb == b"reaped":
            self._exited(self._unreaped[words[0]], int(words[1]))
        elif verb == b"abort":
            self._obey("abort", words)
        elif verb == b"term":
            self._forks.kill(_pids(words), self._answer_killed)
        elif verb == b"sweep":
            self._forks.kill(list(self._forks.running), self._answer_killed, sweep=True)
        elif verb == b"gone":
            self._forks.forget(_pids(words))
        elif verb == b"wake":
            self._send(b"awake")
        elif verb == b"finish":
            self._finish()
        elif verb == b"lists":
            self._send_lists()
        elif verb == b"summary":
            self._send_summary()
        elif verb == b"plain":
            self._is_plain = True
        elif verb == b"killing":
            self._is_killing = True
        elif verb == b"sparing":
            self._is_sparing = True
        elif verb == b"bye":
            self._lose_shell()

    def _started(self, id: bytes, pid: int, timeout: int) -> None:
        self._outcomes[id] = UNFINISHED
        self._clock.touch()
        self._forks.forked(id, pid)
        if id in self._runs:
            self._runs[id].set_timeout(timeout)
        if id in self._withdrawn:  # while the shell forked it
            self._obey("abort", [id])

    def _exited(self, id: bytes, status: int) -> None:
        self._outcomes[id] = FAILED if status else OK
        if status:
            self._statuses[id] = status

    def _finish(self) -> None:
        self._is_finishing = True
        self._stop(0)
        self._remove_fifo()
        for order in (*self._unanswered, *self._orders):
            if order.verb == b"reap" and self._outcomes[order.id] == UNFINISHED:
                self._unreaped[b"%d" % order.pid] = order.id
        self._send(b"unreaped:" + b" ".join(self._unreaped))
        self._send(b"running:" + _joined(list(self._forks.running)))

    # Other events

    def _ended(self, id: bytes, result: Result) -> None:
        del self._runs[id]
        if result.outcome == OK:  # only its process has ended; the status is yet to come
            self._clock.touch()
            verb = b"reap"
        elif result.outcome in (EXPIRED, ABORTED):
            self._outcomes[id] = result.outcome
            verb = result.outcome.encode()
            if self._is_killing:
                self._forks.kill([result.pid], ignore)
        else:
            if result.outcome == FAILED:  # we ran out of descriptors for good
                self._exited(id, result.alarm_status)
                self._complain(result.reason)
            return
        self._orders.append(Order(verb, b"%s %d" % (id, result.pid), id, result.pid))

    def _obey(self, verb: str, operands: list[bytes]) -> None:
        if verb != "abort":
            raise Failure(f"cannot obey '{verb}'; the shell library takes only abort")
        for id in b" ".join(operands).split():
            if id not in self._outcomes:
                self._complain(f"cannot abort {os.fsdecode(id[:80])}: no such job")
            elif self._outcomes[id] == UNDISPATCHED:
                self._withdrawn.add(id)
            elif id in self._runs:
                self._runs[id].abort()

    def _timed_out(self, status: int) -> None:
        is_idle = status == IDLE_TIMEOUT
        self._complain("stopped: no job started or finished in time" if is_idle else "stopped: the batch timed out")
        self._stop(status)

    def _signalled(self, number: int) -> None:
        self._stop(STOPPED_BY_USR1 if number == signal.SIGUSR1 else STOPPED_BY_SIGNAL)

    def _stop(self, status: int) -> None:
        if self._stop_status is None:
            self._stop_status = status
            self._clock.cancel()
            self._runner.stop("the batch stopped")

    def _lose_shell(self) -> None:
        self._shell_is_gone = True

    def _remove_fifo(self) -> None:
        if self._control:
            self._control.remove()
            self._control = None

    # Answers

    def _answer_killed(self, pids: list[int]) -> None:
        self._send(b"killed:" + _joined(pids))

    def _send_lists(self) -> None:
        self._send(b"list:" + _joined(list(self._forks.running)))
        for wanted in OUTCOMES:
            self._send(b"list:" + b" ".join(id for id, outcome in self._outcomes.items() if outcome == wanted))

    def _send_summary(self) -> None:
        if not self._statuses and EXPIRED not in self._outcomes.values():
            self._send(b"summary:")
            return
        tally = BatchTally()
        for id, outcome in self._outcomes.items():
            tally.add([id], Result(outcome, self._statuses.get(id, TIMED_OUT)))
        self._send(b"summary:" + tally.summary().encode())

    def _send(self, line: bytes) -> None:
        self._outgoing.append(line + b"\n")
        self._flush()

    def _flush(self) -> None:
        text = b"".join(self._outgoing)
        self._outgoing.clear()
        try:
            write_all(_TO_SHELL, text)
        except BrokenPipeError:
            self._lose_shell()


def _pids(words: list[bytes]) -> list[int]:
    return [int(word) for word in words if word.isdigit()]


def _joined(pids: list[int]) -> bytes:
    return " ".join(map(str, pids)).encode()
