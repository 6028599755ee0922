"""A process that keeps a database lock honest when its holder is killed or frozen.

It holds the connection's socket, so the session and its locks outlive the holder. If the
holder dies, or stops reporting answers from the server, the guard kills every job of the
holder, and only then lets go. Its stdin carries the monotonic time of each answer, and
the pid and start of each job.
"""

import _signal
import os
import select
import sys
import threading
import time

from periodic_tools.core import procfs, tree
from periodic_tools.core.killer import end_trees_now
from periodic_tools.core.process import caller_environment, spawn
from periodic_tools.core.tree import OWN_TAG, Tree

_SOCKET = 3
_GATHERING = 0.02  # so that a stream of short jobs wakes us seldom


class Guard:
    def __init__(self, socket: int, patience: float) -> None:
        reader, self._writer = os.pipe()
        self._writing = threading.Lock()
        os.set_blocking(self._writer, False)
        argv = [sys.executable, "-P", "-m", __name__, OWN_TAG, str(Tree().since), str(patience)]
        with open(os.devnull, "wb") as null:
            descriptors = {0: reader, 1: null.fileno(), 2: null.fileno(), _SOCKET: socket}
            self._pidfd = os.pidfd_open(spawn(argv, caller_environment(), descriptors, session=True))
        os.close(reader)
        tree.witnesses.append(self._note_job)

    def beat(self, moment: float) -> None:
        self._tell(b"%f\n" % moment)

    def _note_job(self, job: Tree) -> None:
        """A job may clear its environment, and its tag with it."""
        self._tell(b"%d %d %d\n" % (job.pid, job.since, job.until))

    def _tell(self, line: bytes) -> None:
        with self._writing:
            try:
                os.write(self._writer, line)
            except OSError:  # it has acted already, or is gone
                pass

    def dismiss(self) -> None:
        tree.witnesses.remove(self._note_job)
        try:
            _signal.pidfd_send_signal(self._pidfd, _signal.SIGKILL)
            os.waitid(os.P_PIDFD, self._pidfd, os.WEXITED)
        except OSError:  # the loop has reaped it
            pass
        os.close(self._pidfd)
        with self._writing:
            os.close(self._writer)
            self._writer = -1


def _stand_guard(tag: str, since: int, patience: float) -> None:
    for number in (_signal.SIGHUP, _signal.SIGINT, _signal.SIGTERM):  # the holder may need time to end its jobs
        _signal.signal(number, _signal.SIG_IGN)
    answered, rest = time.monotonic(), b""
    jobs: dict[int, Tree] = {}
    everything = Tree(tag)
    everything.since = since
    while select.select([0], [], [], max(0, answered + patience - time.monotonic()))[0] and (news := os.read(0, 65536)):
        *lines, rest = (rest + news).split(b"\n")
        for words in map(bytes.split, lines):
            if len(words) == 1:
                answered = float(words[0])
                jobs = {pid: job for pid, job in jobs.items() if procfs.process(pid)}
            else:
                job = jobs[int(words[0])] = Tree()
                job.pid, job.since, job.until = map(int, words)
        if not select.select([0], [], [], 0)[0]:
            select.select([], [], [], _GATHERING)
    end_trees_now([everything, *jobs.values()], grace=0)


if __name__ == "__main__":
    _stand_guard(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
