"""A process that keeps a database lock honest when its holder is killed or frozen.

It holds the connection's socket, so the session and its locks outlive the holder. If the
holder dies, or stops reporting answers from the server, the guard kills every job of the
holder, and only then lets go. Its stdin carries lines of two kinds: the monotonic time of an
answer; and a job's pid with the two ticks between which it started.
"""

import os
import select
import sys
import time

from periodic_tools.core.shortcuts import signal, thread
from periodic_tools.core.system import procfs, tree
from periodic_tools.core.system.signals import FATAL_SIGNALS
from periodic_tools.core.system.spawn import caller_environment, spawn
from periodic_tools.core.system.tree import OWN_TAG, Tree

_GATHERING = 0.02  # so that a stream of short jobs wakes the guard seldom


class Guard:
    def __init__(self, socket: int, patience: float) -> None:
        reader, self._writer = os.pipe()
        self._writing = thread.allocate_lock()
        os.set_blocking(self._writer, False)
        argv = [sys.executable, "-P", "-m", __name__, OWN_TAG, str(Tree().since), str(patience)]
        try:
            with open(os.devnull, "wb") as null:
                fds = {0: reader, 1: null.fileno(), 2: null.fileno(), socket: socket}
                self._pid = spawn(argv, caller_environment(), fds, session=True)
        finally:
            os.close(reader)
        tree.witnesses.append(self._note_job)

    def beat(self, moment: float) -> None:
        self._tell(b"%f\n" % moment)

    def dismiss(self) -> None:
        tree.witnesses.remove(self._note_job)
        if self._tell(b"\n"):  # it still reads, so the pid is still its own
            try:
                os.kill(self._pid, signal.SIGKILL)
                os.waitpid(self._pid, 0)
            except OSError:  # the loop has reaped it
                pass
        with self._writing:
            os.close(self._writer)
            self._writer = -1

    def _note_job(self, job: Tree) -> None:
        """A job may clear its environment, and its tag with it."""
        self._tell(b"%d %d %d\n" % (job.pid, job.since, job.until))

    def _tell(self, line: bytes) -> bool:
        """Returns whether the guard is still there."""
        with self._writing:
            try:
                os.write(self._writer, line)
            except OSError as error:
                return isinstance(error, BlockingIOError)
        return True


def _stand_guard(tag: str, since: int, patience: float) -> None:
    from periodic_tools.core.system.killer import end_trees_now  # now, since there is no time to lose later

    for number in FATAL_SIGNALS:  # the holder may need time to end its jobs
        signal.signal(number, signal.SIG_IGN)
    everything = Tree(tag)
    everything.since = since
    jobs: dict[int, Tree] = {}
    answered = time.monotonic()
    rest = b""
    while news := _read_within(answered + patience - time.monotonic()):
        *lines, rest = (rest + news).split(b"\n")
        for words in map(bytes.split, lines):
            if len(words) == 1:
                answered = float(words[0])
                jobs = {pid: job for pid, job in jobs.items() if procfs.process(pid)}
            elif words:
                job = Tree()
                job.pid, job.since, job.until = map(int, words)
                jobs[job.pid] = job
        if not select.select([0], [], [], 0)[0]:
            select.select([], [], [], _GATHERING)
    end_trees_now([everything, *jobs.values()], grace=0)


def _read_within(seconds: float) -> bytes:
    return os.read(0, 1 << 16) if select.select([0], [], [], max(0, seconds))[0] else b""


if __name__ == "__main__":
    _stand_guard(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
