"""Starting a job or a callback: a program, or shell code in a bash that is already running."""

from __future__ import annotations

import os

from periodic_tools.core import procfs
from periodic_tools.core.errors import Failure
from periodic_tools.core.lock import move_up
from periodic_tools.core.process import find_bash, find_program, spawn, start_failure
from periodic_tools.core.tree import Tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.batch import Job
    from periodic_tools.core.process import Environment
    from periodic_tools.core.supervisor import Child, OnExit, Supervisor
    from periodic_tools.sched.journal import Claims
    from periodic_tools.sched.output import Output, Stream


class Launcher:
    """Runs programs."""

    descriptors_per_job = 3

    def __init__(self, supervisor: Supervisor, environment: Environment, program: str | None = None) -> None:
        self.supervisor, self.environment, self._program = supervisor, environment, program
        self.claims: Claims | None = None
        self.marked = False

    def start(
        self, argv: list[bytes], variables: Environment, output: Output, on_exit: OnExit, job: Job | None = None
    ) -> Child:
        """All of its output has been passed on by the time of on_exit."""

        def exited(code: int) -> None:
            output.close(streams)
            on_exit(code)

        streams: list[Stream] = []
        try:
            streams = output.open(job)
            return self._start(argv, variables, streams, exited)
        except (Failure, OSError) as error:
            output.close(streams)
            raise (start_failure(os.fsdecode(argv[0]), error) if isinstance(error, OSError) else error) from None

    def _start(self, argv: list[bytes], variables: Environment, streams: list[Stream], on_exit: OnExit) -> Child:
        """Without streams, the job gets our own stdout and stderr."""
        descriptors = {1: streams[0].pipe.writer, 2: streams[1].pipe.writer} if streams else {}
        claims, claim = self.claims, self.claims.open() if self.claims else -1

        def exited(code: int) -> None:
            if claims:
                claims.drop(claim)
                os.close(claim)
            on_exit(code)

        try:
            if claims:
                claims.hold(claim, variables[b"PP_JOB_ID"])
                descriptors[claim] = claim
            environment = self.environment | variables
            child = self.supervisor.start(argv, environment, descriptors, exited, self._program, marked=self.marked)
        except BaseException:
            if claims:
                os.close(claim)
            raise
        for stream in streams:
            stream.pipe.close_writer()
        return child

    def close(self) -> None:
        pass


class ShellLauncher(Launcher):
    """Runs an exported function or a piece of code. Each job is a fork of an idle worker."""

    descriptors_per_job = 9

    def __init__(self, supervisor: Supervisor, environment: Environment, code: str | None = None) -> None:
        super().__init__(supervisor, environment)
        self.code = code
        self.idle: list[_Worker] = []
        self.alive = 0
        with open(os.path.join(os.path.dirname(__file__), "worker.bash"), "rb") as file:
            self.script = file.read()
        if code is not None:
            self._check_syntax(code)

    def _start(self, argv: list[bytes], variables: Environment, streams: list[Stream], on_exit: OnExit) -> Child:
        if not self.idle:
            self.idle.append(_Worker(self, raw=not streams))
        child = self.idle[-1].run(argv if self.code is None else [b"pp_sched_code", *argv], variables, streams, on_exit)
        self.idle.pop()
        return child

    def close(self) -> None:
        for worker in self.idle:
            worker.dismiss()
        while self.alive:
            self.supervisor.loop.wait()

    def _check_syntax(self, code: str) -> None:
        complaints = os.memfd_create("syntax")
        pid = spawn(["bash", "-n", "-c", code], self.environment, {2: complaints}, program=find_bash(self.environment))
        failed, said = os.waitpid(pid, 0)[1], os.fsdecode(os.pread(complaints, 500, 0))
        os.close(complaints)
        if failed:
            raise Failure(said.partition("\n")[0].removeprefix("bash: "))


class _Worker:
    """The other side is worker.bash. It outlives each job, so it holds the claim on the job's ID."""

    def __init__(self, owner: ShellLauncher, raw: bool) -> None:
        self._owner = owner
        self._child: Child | None = None
        supervisor = owner.supervisor
        fds: list[int] = []
        try:
            fds += os.pipe()
            fds += os.pipe()
            fds.append(os.memfd_create("request"))
            fds.append(owner.claims.open() if owner.claims else os.dup(supervisor.null))
            fds.append(os.dup(supervisor.null))  # keeps the mark's number taken in bash too
            for _ in range(len(fds)):
                fds.append(move_up(fds.pop(0)))
            woken, self._wake, self._answers, answer, self._request, self._claim, mark = fds
            passed = [woken, self._request, answer, self._claim, mark]
            words = [procfs.own_folder(), *map(str, passed), "raw" if raw else "piped", owner.code or ""]
            descriptors = {0: supervisor.null} | {fd: fd for fd in passed} | ({} if raw else {1: supervisor.null})
            argv: list[str | bytes] = ["bash", "-c", owner.script, "pp_sched", *words]
            self._pid = spawn(argv, owner.environment, descriptors, session=True, program=find_bash(owner.environment))
        except BaseException:
            for fd in fds:
                os.close(fd)
            raise
        for fd in (woken, answer, mark):
            os.close(fd)
        owner.alive += 1
        Tree().rooted_at(self._pid)  # so that a database lock's guard hears of it
        supervisor.loop.on_exit(self._pid, self._died)
        supervisor.loop.watch(self._answers, self._answered)

    def run(self, argv: list[bytes], variables: Environment, streams: list[Stream], on_exit: OnExit) -> Child:
        owner, tree = self._owner, Tree()
        variables = variables | tree.variables(owner.environment)
        self._mark = tree.open_mark(variables)
        if owner.claims:
            owner.claims.hold(self._claim, variables[b"PP_JOB_ID"])
        stdout, stderr = (streams[0].pipe.writer, streams[1].pipe.writer) if streams else (1, 2)
        fields = [b"%d\0%d\0%d\0%d" % (self._mark, stdout, stderr, len(variables))]
        fields += map(b"=".join, variables.items())
        os.ftruncate(self._request, os.pwrite(self._request, b"\0".join([*fields, *argv, b""]), 0))
        os.lseek(self._request, 0, os.SEEK_SET)
        os.write(self._wake, b"\n")
        tree.parent = self._pid
        self._child = owner.supervisor.adopt(tree, self._pid, on_exit)
        return self._child

    def dismiss(self) -> None:
        if self._wake >= 0:
            os.close(self._wake)
            self._wake = -1

    def _answered(self) -> None:
        if answer := os.read(self._answers, 16):
            self._owner.idle.append(self)
            self._conclude(int(answer))
        else:
            self._owner.supervisor.loop.unwatch(self._answers)

    def _died(self, code: int) -> None:
        """Dismissed, or a job ran `kill $$`. That job must not outlive its slot."""
        owner = self._owner
        owner.alive -= 1
        if self in owner.idle:
            owner.idle.remove(self)
        if self._child:
            owner.supervisor.end(self._child)
            self._conclude(code or 1)
        owner.supervisor.loop.unwatch(self._answers)
        self.dismiss()
        for fd in (self._answers, self._request, self._claim):
            os.close(fd)

    def _conclude(self, code: int) -> None:
        child, self._child = self._child, None
        if child:
            child.tree.parent = 0  # the worker's next child is another job
            os.close(self._mark)
            if self._owner.claims:
                self._owner.claims.drop(self._claim)
            self._owner.supervisor.exited(child, code)


def launcher_for(name: bytes, supervisor: Supervisor, environment: Environment) -> Launcher:
    """A command that does not exist is refused here, once."""
    if b"BASH_FUNC_%s%%%%" % name in environment:
        return ShellLauncher(supervisor, environment)
    return Launcher(
        supervisor,
        environment,
        None if b"{}" in name and b" " not in name else find_program(os.fsdecode(name), environment),
    )
