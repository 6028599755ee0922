"""The engine behind pp_sched.sh. The shell forks and calls back; this decides.

The IDs come on descriptor 3. We answer `hello:FD-FOLDER TAGS`, or `hello:` and an error.
After that the shell gets orders, and says `ready` when it has carried out each:

    start ID MARK NUMBER    fork the job          it reports: started PID [TIMEOUT]
    reap ID PID             collect its status    it reports: exited STATUS
    expired ID PID, aborted ID PID, error - TEXT, stop STATUS

At any time the shell may also send:

    plain                   there is no done or tick callback, so orders may be sent ahead
    abort ID                from jobs_abort
    killing                 JOB_TERM_CB is one of ours, so we need not wait to be asked
    term VAR PID..., sweep  end those jobs, or all that any job left       answer killed:PIDS
    gone PID...             JOB_TERM_CB vouches that these have ended
    wake                    a signal came; any answer ends its `read`
    finish                  start no more                   answers unreaped:PIDS, running:PIDS
    reaped PID STATUS       for each of the unreaped
    bye [lists]             we exit                                        seven answers list:WORDS

A job holds neither FIFO. We learn of its end from a pidfd, and of its status from the shell.
"""

from __future__ import annotations

import _signal
import os
import time
from _collections import deque

from periodic_tools.core import procfs
from periodic_tools.core.batch import (
    FAILED,
    IDLE_TIMEOUT,
    OK,
    OUTCOMES,
    STOPPED_BY_SIGNAL,
    STOPPED_BY_USR1,
    TOTAL_TIMEOUT,
    UNDISPATCHED,
    UNFINISHED,
    Batch,
    Job,
)
from periodic_tools.core.cli import whole_number
from periodic_tools.core.errors import Failure, printable, write_all
from periodic_tools.core.loop import Loop, ignore
from periodic_tools.sched.shell.forks import Forks

_FROM_SHELL, _IDS, _TO_SHELL = 4, 3, 1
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


class Engine:
    def __init__(
        self, outcomes: dict[bytes, str], shell: int, slots: str, timeout: str, idle: str, per_job: str, fifo: str
    ) -> None:
        self._outcomes = outcomes
        self._upcoming = deque(outcomes)
        self._withdrawn: set[bytes] = set()
        self._loop = Loop()
        self._forks = Forks(self._loop, self._exited)
        self._batch = Batch(
            min(_number(slots, "SCHED_MAX_JOBS"), self._forks.capacity),
            time.monotonic(),
            timeout=_number(timeout, "SCHED_TIMEOUT_S"),
            idle_timeout=_number(idle, "SCHED_IDLE_TIMEOUT_S"),
            job_timeout=_number(per_job, "SCHED_JOB_TIMEOUT_S") if per_job else 0,
        )
        self._orders: deque[tuple[bytes, Job | None]] = deque()
        self._unanswered: deque[tuple[bytes, Job | None]] = deque([(b"hello", None)])
        self._no_callbacks = self._killing = self._finishing = self._shell_gone = False
        self._wants_lists: bool | None = None
        self._rest = b""
        self._unheard: dict[bytes, bytes] = {}
        self._control = None
        if fifo:
            from periodic_tools.sched.control import Control

            if not os.path.exists(fifo):
                raise Failure(f"SCHED_FIFO {fifo} does not exist; create it with mkfifo")
            self._control = Control(fifo, self._loop, self._obey, self._complain)
        self._loop.watch(_FROM_SHELL, self._read)
        self._forks.watch_shell(shell, self._lose_shell)
        for number in (_signal.SIGHUP, _signal.SIGINT, _signal.SIGTERM):
            self._loop.on_signal(number, lambda: self._batch.stop(STOPPED_BY_SIGNAL, time.monotonic()))
        self._loop.on_signal(_signal.SIGUSR1, lambda: self._batch.stop(STOPPED_BY_USR1, time.monotonic()))

    def run(self) -> int:
        batch = self._batch
        self._send(os.fsencode(f"hello:{procfs.own_folder()}/fd {self._forks.tags}"))
        while self._wants_lists is None and not self._shell_gone:
            self._loop.wait(batch.next_deadline())
            was_stopped = batch.stop_status is not None
            for job in batch.expire(time.monotonic()):
                if job.outcome != UNFINISHED:
                    self._give_up(b"expired", job)
            if not was_stopped and batch.stop_status in (IDLE_TIMEOUT, TOTAL_TIMEOUT):
                idle = batch.stop_status == IDLE_TIMEOUT
                self._complain(
                    "stopped: no job started or finished in time" if idle else "stopped: the batch timed out"
                )
            self._give_orders()
        if self._shell_gone and self._killing:
            self._forks.end(self._forks.running_pids(), ignore)
        self._forks.await_endings()
        if self._control:
            self._control.remove()
        if self._wants_lists:
            self._send_lists()
        return 0

    def _give_orders(self) -> None:
        lines = []
        while self._may_order() and (order := self._next_order()):
            self._unanswered.append(order)
            lines.append(order[0])
        if lines:
            self._send(b"\n".join(lines))

    def _may_order(self) -> bool:
        """An order that runs a callback must be answered first, since the callback may change what comes next."""
        if not self._unanswered:
            return not self._finishing
        plain = self._no_callbacks and self._unanswered[-1][0].startswith((b"start", b"reap"))
        return plain and len(self._unanswered) < _MOST_UNANSWERED and not self._finishing

    def _next_order(self) -> tuple[bytes, Job | None] | None:
        batch = self._batch
        if self._orders:
            return self._orders.popleft()
        if batch.stop_status is not None or (batch.empty and not self._has_upcoming()):
            return b"stop %d" % (batch.stop_status or 0), None
        if not (batch.has_room and self._has_upcoming()):
            return None
        batch.add(Job(self._upcoming.popleft()))
        job = batch.take(time.monotonic())
        return (b"start %s %d %s" % (job.id, *self._forks.prepare(job)), job) if job else None

    def _has_upcoming(self) -> bool:
        while self._upcoming and self._upcoming[0] in self._withdrawn:
            self._upcoming.popleft()
        return bool(self._upcoming)

    def _read(self) -> None:
        data = os.read(_FROM_SHELL, 1 << 16)
        if not data:
            self._loop.unwatch(_FROM_SHELL)
            self._lose_shell()
        *lines, self._rest = (self._rest + data).split(b"\n")
        for words in filter(None, map(bytes.split, lines)):
            self._hear(words[0], words[1:])

    def _hear(self, verb: bytes, words: list[bytes]) -> None:
        batch, job = self._batch, self._unanswered[0][1] if self._unanswered else None
        if verb == b"ready":
            self._unanswered.popleft()
        elif verb == b"plain":
            self._no_callbacks = True
        elif verb == b"started" and job:
            self._started(job, int(words[0]), min(int(words[1][:4000]), _LARGEST) if words[1:] else None)
        elif verb == b"exited" and job:
            self._outcomes[job.id] = OK if words[0] == b"0" else FAILED
        elif verb == b"reaped":
            self._outcomes[self._unheard[words[0]]] = OK if words[1] == b"0" else FAILED
        elif verb == b"abort":
            self._obey("abort", words)
        elif verb == b"killing":
            self._killing = True
        elif verb in (b"term", b"sweep"):
            pids = [int(word) for word in words if word.isdigit()] if verb == b"term" else None
            self._forks.end(pids, lambda gone: self._send(b"killed:" + _joined(gone)))
        elif verb == b"gone":
            self._forks.forget([int(word) for word in words if word.isdigit()])
        elif verb == b"wake":
            self._send(b"awake")
        elif verb == b"finish":
            self._finishing = True
            batch.stop(0, time.monotonic())
            reaps = [line.split() for line, _ in (*self._unanswered, *self._orders) if line.startswith(b"reap")]
            self._unheard = {pid: id for _, id, pid in reaps if self._outcomes[id] == UNFINISHED}
            self._send(b"unreaped:" + b" ".join(self._unheard))
            self._send(b"running:" + _joined(self._forks.running_pids()))
        elif verb == b"bye":
            self._wants_lists = bool(words)

    def _started(self, job: Job, pid: int, timeout: int | None) -> None:
        job.timeout = timeout
        self._outcomes[job.id] = UNFINISHED
        self._batch.started(job, time.monotonic())
        self._forks.started(job, pid)
        if job.id in self._withdrawn:  # while the shell forked it
            self._obey("abort", [job.id])

    def _exited(self, job: Job, pid: int) -> None:
        if job in self._batch.running:
            self._batch.finish(job, 0, time.monotonic())  # this stops its clock; the status is yet to come
            self._conclude(b"reap", job, pid)

    def _conclude(self, verb: bytes, job: Job, pid: int) -> None:
        """The slot is free at once, since this order goes out before any start."""
        self._orders.append((b"%s %s %d" % (verb, job.id, pid), job))
        self._batch.release(job, time.monotonic())
        self._batch.settled.clear()

    def _give_up(self, verb: bytes, job: Job) -> None:
        self._outcomes[job.id] = job.outcome
        pid = self._forks.pid_of(job)
        self._conclude(verb, job, pid)
        if self._killing:
            self._forks.end([pid], ignore)

    def _obey(self, verb: str, ids: list[bytes]) -> None:
        if verb != "abort":
            raise Failure(f"cannot obey '{verb}'; the shell library takes only abort")
        for id in (word for words in ids for word in words.split()):
            if id not in self._outcomes:
                self._complain(f"cannot abort {os.fsdecode(id[:80])}: no such job")
            elif self._outcomes[id] == UNDISPATCHED:
                self._withdrawn.add(id)
            else:
                for job in self._batch.abort(id, time.monotonic()):
                    self._give_up(b"aborted", job)

    def _complain(self, message: str) -> None:
        self._orders.append((os.fsencode(f"error - {printable(message)}"), None))

    def _lose_shell(self) -> None:
        self._shell_gone = True

    def _send(self, line: bytes) -> None:
        try:
            write_all(_TO_SHELL, line + b"\n")
        except BrokenPipeError:
            self._lose_shell()

    def _send_lists(self) -> None:
        self._send(b"list:" + _joined(self._forks.running_pids()))
        for wanted in OUTCOMES:
            self._send(b"list:" + b" ".join(id for id, outcome in self._outcomes.items() if outcome == wanted))


def _joined(pids: list[int]) -> bytes:
    return " ".join(map(str, pids)).encode()
