"""A callback: a command or exported function, called one at a time and in order."""

from __future__ import annotations

import os
from _collections import deque

from periodic_tools.core.errors import Failure
from periodic_tools.core.process import Shortage, shell_status
from periodic_tools.sched.launch import launcher_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.process import Environment
    from periodic_tools.core.supervisor import Child, OnExit, Supervisor
    from periodic_tools.sched.output import Output


class Callback:
    def __init__(self, name: str, supervisor: Supervisor, environment: Environment, output: Output) -> None:
        self.name, self._output = name, output
        self.launcher = launcher_for(os.fsencode(name), supervisor, environment)
        self._calls: deque[tuple[list[bytes], Environment, OnExit]] = deque()
        self._child: Child | None = None
        self._cancelled = False

    @property
    def busy(self) -> bool:
        return bool(self._calls)

    def call(self, arguments: list[bytes], variables: Environment, then: OnExit) -> None:
        """`then` gets the callback's status; 0 if it was cancelled before it began."""
        self._calls.append((arguments, variables, then))
        if len(self._calls) == 1:
            self._start()

    def cancel(self, grace: float) -> None:
        self._cancelled = True
        if self._child:
            self.launcher.supervisor.end(self._child, grace)

    def _start(self, tries_left: int = Shortage.TRIES) -> None:
        loop = self.launcher.supervisor.loop
        if self._cancelled:
            loop.post(lambda: self._next(0))
            return
        arguments, variables, _ = self._calls[0]
        try:
            argv = [os.fsencode(self.name), *arguments]
            self._child = self.launcher.start(argv, variables, self._output, self._next)
        except Failure as failure:
            if isinstance(failure, Shortage) and tries_left:
                loop.after(Shortage.PAUSE, lambda: self._start(tries_left - 1))
            else:
                self._output.warn(failure)
                status = failure.status
                loop.post(lambda: self._next(status))

    def _next(self, code: int) -> None:
        self._child = None
        self._calls[0][2](shell_status(code))
        self._calls.popleft()
        if self._calls:
            self._start()
