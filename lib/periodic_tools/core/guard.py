"""A process that keeps a database lock honest when its holder is killed or frozen.

It holds the connection's socket, so the session and its locks outlive the holder. If the
holder dies, or stops reporting answers from the server, the guard kills every job of the
holder, and only then lets go. Its stdin carries the monotonic time of each answer.
"""

import _signal
import os
import select
import sys
import time

from periodic_tools.core.killer import end_tree_now
from periodic_tools.core.process import caller_environment, spawn
from periodic_tools.core.tree import OWN_TAG, Tree

_SOCKET = 3


class Guard:
    def __init__(self, socket: int, patience: float) -> None:
        reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        argv = [sys.executable, "-P", "-m", __name__, OWN_TAG, str(Tree().since), str(patience)]
        with open(os.devnull, "wb") as null:
            descriptors = {0: reader, 1: null.fileno(), 2: null.fileno(), _SOCKET: socket}
            self._pidfd = os.pidfd_open(spawn(argv, caller_environment(), descriptors, session=True))
        os.close(reader)

    def beat(self, moment: float) -> None:
        try:
            os.write(self._writer, b"%f\n" % moment)
        except OSError:  # it has acted already, or was killed
            pass

    def dismiss(self) -> None:
        try:
            _signal.pidfd_send_signal(self._pidfd, _signal.SIGKILL)
            os.waitid(os.P_PIDFD, self._pidfd, os.WEXITED)
        except OSError:  # the loop has reaped it
            pass
        os.close(self._pidfd)
        os.close(self._writer)


def _stand_guard(tag: str, since: int, patience: float) -> None:
    for number in (_signal.SIGHUP, _signal.SIGINT, _signal.SIGTERM):  # the holder may need time to end its jobs
        _signal.signal(number, _signal.SIG_IGN)
    answered = time.monotonic()
    while select.select([0], [], [], max(0, answered + patience - time.monotonic()))[0] and (
        beats := os.read(0, 65536)
    ):
        answered = float(beats.split()[-1])
    jobs = Tree(tag)
    jobs.since = since
    end_tree_now(jobs, grace=0)


if __name__ == "__main__":
    _stand_guard(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
