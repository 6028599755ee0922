"""A process that does something if we are killed, and nothing otherwise.

Jobs run on after a kill -9 of their supervisor, and an heir takes over a duty towards them.
Until then it is only a shell that reads a pipe, the lifeline, whose other end we alone hold.
So it costs little memory, and our death wakes it however that comes.
"""

import os
import select
import sys
lazy from collections.abc import Sequence

from periodic_tools.core.shortcuts import signal
from periodic_tools.core.system.spawn import caller_environment, spawn

_AWAIT_DEATH = 'TMOUT= command read -r line || "$@"'  # sh may be bash, which takes TMOUT and functions from our caller


def run_module(name: str) -> list[str]:
    """The start of a duty that is one of our modules."""
    return ["exec", sys.executable, "-P", "-m", name]


class Heir:
    def __init__(self, duty: Sequence[str], fds: Sequence[int] = (), output: int | None = None) -> None:
        """`duty` is the words of a shell command. It gets `fds` under their numbers, and `output` as its stdout."""
        self.fds = fds
        with open(os.devnull, "wb") as null:
            listener, self._lifeline = os.pipe()
            streams = {0: listener, 1: null.fileno() if output is None else output, 2: null.fileno()}
            try:
                self._pid = spawn(
                    ["sh", "-c", _AWAIT_DEATH, "pp-heir", *duty],
                    caller_environment(),
                    streams | {fd: fd for fd in fds},
                    session=True,
                    program="/bin/sh",
                )
            except BaseException:
                os.close(self._lifeline)
                raise
            finally:
                os.close(listener)

    def has_died(self) -> bool:
        """Someone has killed it. A pipe's writer then polls as an error."""
        lifeline = select.poll()
        lifeline.register(self._lifeline, 0)
        return bool(lifeline.poll(0))

    def dismiss(self) -> None:
        try:
            os.write(self._lifeline, b"\n")
            os.kill(self._pid, signal.SIGKILL)  # it was still there to be written to, so the pid is its own
            os.waitpid(self._pid, 0)
        except OSError:  # someone has ended it, which matters only if we are killed too
            pass
        os.close(self._lifeline)
