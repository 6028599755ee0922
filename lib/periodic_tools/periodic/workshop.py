"""periodic's workshop: what the parts and the alerts of one run share, and why the run was stopped."""

import os
lazy from collections.abc import Callable

from periodic_tools.core.errors import Failure
from periodic_tools.core.jobs.console import BROKEN_PIPE
from periodic_tools.core.jobs.workshop import Workshop
from periodic_tools.core.system.signals import GRACE, signal_name
from periodic_tools.core.system.spawn import Environment, without_store
from periodic_tools.periodic.screen import Screen
lazy from periodic_tools.core.store.base import Store
lazy from periodic_tools.core.system.loop import Loop
lazy from periodic_tools.periodic.log import TickLog
lazy from periodic_tools.periodic.settings import PeriodicSettings


class PeriodicWorkshop(Workshop):
    def __init__(self, settings: PeriodicSettings, store: Store | None, log: TickLog, loop: Loop) -> None:
        """There is no store if it could not be opened."""
        super().__init__(loop)
        self.settings = settings
        self.log = log
        self.screen = Screen(log, self.console.stderr.say)
        self.environment = _environment(settings)
        self.stop: Failure | None = None  # why the run was stopped, with our exit status
        self.on_stop: list[Callable[[Failure, float], object]] = []  # each also gets the grace for what it ends
        self.catch_signals(GRACE)
        if store:
            self.use_store(store)

    def ask[Answer](self, task: Callable[[], Answer]) -> Answer:
        """Have the clerk call the store, and run the loop until it answers. Not for use inside a loop's callback.

        A signal ends the wait by closing the store. The Failure is then the stop, which is its cause.
        """
        answers: list[Answer] = []
        failures: list[Failure] = []
        self.clerk.ask(task, answers.append, failures.append)
        while not (answers or failures):
            self.loop.wait()
        if failures:
            raise self.stop or failures[0]
        return answers[0]

    def _signalled(self, number: int, grace: float) -> None:
        self._stop(Failure(f"stopped by {signal_name(number)}", -number), grace)

    def _store_lost(self, failure: Failure, grace: float) -> None:
        self._stop(failure, grace)

    def _cannot_print(self, failure: Failure) -> None:
        if failure.status != BROKEN_PIPE:
            self.screen.warn(str(failure))

    def _stop(self, why: Failure, grace: float) -> None:
        self.stop = self.stop or why
        for listener in self.on_stop:
            listener(why, grace)


def _environment(settings: PeriodicSettings) -> Environment:
    environment = without_store(settings.config.environment)
    environment[b"PERIODIC_LOGDIR"] = os.fsencode(settings.logdir)
    environment[b"PERIODIC_TIMEDIR"] = os.fsencode(settings.timedir)
    tracer = os.fsencode(os.path.join(os.path.dirname(__file__), "trace.bash"))
    if settings.trace and environment.get(b"BASH_ENV") != tracer:
        environment[b"PP_BASH_ENV"] = environment.get(b"BASH_ENV", b"")
        environment[b"BASH_ENV"] = tracer
    return environment
