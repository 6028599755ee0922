"""How an attempt's process comes to be. This one starts a program; pp_sched has two that fork a shell."""

import os

from periodic_tools.core.errors import write_all
from periodic_tools.core.system.builds import memory_file
lazy from periodic_tools.core.jobs.spec import JobSpec
lazy from periodic_tools.core.system.spawn import Environment
lazy from periodic_tools.core.system.supervisor import Child, OnExit, Supervisor


class Launcher:
    opens_pipes_late = False  # the job opens its output after `start` has returned, through /proc

    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor = supervisor

    def start(self, spec: JobSpec, variables: Environment, fds: dict[int, int], on_exit: OnExit) -> Child:
        """`fds` has the job's stdout and stderr, unless it shares ours, and its locks. It may raise OSError too."""
        if spec.stdin is not None:
            fds[0] = memory_file("stdin")
        try:
            if spec.stdin is not None:
                write_all(fds[0], spec.stdin)
                os.lseek(fds[0], 0, os.SEEK_SET)
            return self.supervisor.start(
                spec.argv,
                spec.environment | variables,
                fds,
                on_exit,
                program=spec.program,
                placement=spec.placement,
                grace=spec.rules.grace,
            )
        finally:
            if spec.stdin is not None:
                os.close(fds[0])

    def end(self, child: Child, grace: float) -> None:
        """Its on_exit must follow. A second call may shorten the grace."""
        self.supervisor.end(child, grace)
