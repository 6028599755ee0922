"""Hooks and mail. Their failures are reported, and change neither a marker nor the exit status."""

from __future__ import annotations

import os

from periodic_tools.core.calendar.duration import format_duration
from periodic_tools.core.errors import Failure, write_all
from periodic_tools.core.lock import move_up
from periodic_tools.core.process import describe_exit, find_bash
from periodic_tools.periodic.history import HOST

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.process import Environment
    from periodic_tools.core.supervisor import Supervisor
    from periodic_tools.periodic.attempt import Attempt
    from periodic_tools.periodic.log import Log
    from periodic_tools.periodic.parts import Part
    from periodic_tools.periodic.screen import Screen
    from periodic_tools.periodic.settings import Settings

# Bash refuses to restore its read-only variables, which does no harm.
_HOOK = 'source "/proc/self/fd/$1" 2>/dev/null; export PP_PART=$3 PP_STATUS=$4 PP_LOG=$5; eval "set --; $2"'


class Alerts:
    def __init__(self, settings: Settings, environment: Environment, supervisor: Supervisor, log: Log, screen: Screen):
        self._settings, self._environment, self._supervisor = settings, environment, supervisor
        self._log, self._screen = log, screen

    def start(self, part: Part) -> None:
        self._hook("START", part, 0)

    def success(self, last: Attempt) -> None:
        self._hook("SUCCESS", last.part, 0)
        self._mail(f"ok periodic {HOST}", b"")

    def failure(self, first: Attempt) -> None:
        self._hook("FAILURE", first.part, first.status)
        top = first.tail + os.fsencode(f"\nThe log, {self._log.path}:\n\n")
        self._mail(f"FAIL {HOST} periodic: {first.part.path} ({first.reason})", top)

    def _flush_log(self) -> None:
        try:
            self._log.flush()
        except Failure:  # a full disk is when an alert matters most
            return

    def _hook(self, event: str, part: Part, status: int) -> None:
        if event not in self._settings.hooks:
            return
        self._flush_log()
        supervisor, timeout = self._supervisor, self._settings.hook_timeout
        state = move_up(os.memfd_create("config"))
        write_all(state, self._settings.config.shell_state)
        words = [str(state), self._settings.hooks[event], part.path, str(status), self._log.path]
        descriptors = {1: self._log.fd, 2: self._log.fd, state: state}
        codes: list[int] = []
        try:
            argv = [find_bash(self._environment), "-c", _HOOK, f"PERIODIC_ON_{event}", *words]
            child = supervisor.start(argv, self._environment, descriptors, codes.append, timeout=timeout)
        except Failure as failure:
            self._screen.warn(f"PERIODIC_ON_{event} failed: {failure}")
            return
        finally:
            os.close(state)
        while not codes:
            supervisor.loop.wait()
        if child.timed_out:
            self._screen.warn(f"PERIODIC_ON_{event} was cut off; its limit is {format_duration(timeout)}")
        elif codes[0]:
            self._screen.warn(f"PERIODIC_ON_{event} failed: {describe_exit(codes[0])}; see {self._log.path}")

    def _mail(self, subject: str, top: bytes) -> None:
        if not self._settings.mailto:
            return
        from periodic_tools.core.mail import excerpt, send_mail

        self._flush_log()
        body = top + excerpt(self._log.fd, self._log.start)
        problems: list[str | None] = []
        send_mail(self._supervisor, self._environment, self._settings.mailto, subject, body, problems.append)
        while not problems:
            self._supervisor.loop.wait()
        if problems[0]:
            self._screen.warn(problems[0])
