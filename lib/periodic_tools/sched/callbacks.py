"""A callback: a command or exported function, whose calls are the jobs of a runner with one slot."""

import os
lazy from collections.abc import Callable, Sequence

from periodic_tools.core.jobs.relay import Relay
from periodic_tools.core.jobs.runner import Owner, Run, Runner
from periodic_tools.core.jobs.spec import JobSpec, Rules
from periodic_tools.sched.workers import Workers, is_function, locate
lazy from periodic_tools.core.jobs.capture import Destination
lazy from periodic_tools.core.jobs.console import Console
lazy from periodic_tools.core.jobs.pipes import Pipes
lazy from periodic_tools.core.jobs.result import Result
lazy from periodic_tools.core.system.spawn import Environment
lazy from periodic_tools.core.system.supervisor import Supervisor
lazy from periodic_tools.sched.clock import BatchClock


class UserCallback:
    def __init__(
        self, name: str, supervisor: Supervisor, pipes: Pipes, console: Console, environment: Environment, raw: bool
    ) -> None:
        self._name = name
        self._console = console
        self._environment = environment
        self._raw = raw
        self._workers = Workers(supervisor, environment) if is_function(name, environment) else None
        self._program = None if self._workers else locate(name, environment)
        self.runner = Runner(supervisor, pipes, 1, launcher=self._workers)

    def call(
        self,
        arguments: list[bytes],
        variables: Environment,
        then: Callable[[int], object],
        clock: BatchClock | None = None,
    ) -> None:
        """`then` gets the callback's status, or 0 if we stopped it. `clock` is that of a batch that it is part of."""
        argv = [os.fsencode(self._name), *arguments]
        spec = JobSpec(self._name, argv, self._environment, Rules(), variables=variables, program=self._program)
        self.runner.submit(spec, _Call(self._console, self._raw, then, clock))

    def close(self) -> None:
        if self._workers:
            self._workers.close()


class _Call(Owner):
    def __init__(self, console: Console, raw: bool, then: Callable[[int], object], clock: BatchClock | None) -> None:
        self._console = console
        self._raw = raw
        self._then = then
        self._clock = clock

    def destinations(self) -> Sequence[Destination]:
        return () if self._raw else [Relay(self._console)]

    def started(self, run: Run) -> None:
        if self._clock:
            self._clock.cover(run.child)

    def ended(self, result: Result) -> None:
        if result.attempts and not result.pid:
            self._console.warn(result.reason)
        self._then(result.status or 0)
