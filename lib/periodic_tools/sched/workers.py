"""Shell code and exported functions as jobs: each is a fork of a bash that is already running.

Each slot has one such worker, and worker.bash is its side. We write a request to a file in
memory, wake the worker with a byte, and read the job's status as its answer. The job opens
its output and its tag file through our /proc folder, since they are younger than the worker.

Any other descriptor that a slot's first job is to inherit goes to the worker instead. The
worker outlives each job, and no daemon that a job leaves behind gets the descriptor.
"""

import errno
import os
import sys

from periodic_tools.core.errors import Failure
from periodic_tools.core.jobs.launcher import Launcher
from periodic_tools.core.system import procfs
from periodic_tools.core.system.builds import memory_file
from periodic_tools.core.system.spawn import Environment, find_bash, find_program, move_up, spawn
from periodic_tools.core.system.tree import TAGS, Tree, open_tag_file
from periodic_tools.sched.habits import check_program
lazy from periodic_tools.core.jobs.spec import JobSpec
lazy from periodic_tools.core.system.supervisor import Child, OnExit, Supervisor

SLOT = b"PP_JOB_SLOT"
_KILLED = range(129, 193)  # a shell's statuses for death by a signal


def is_function(name: str, environment: Environment) -> bool:
    return os.fsencode(f"BASH_FUNC_{name}%%") in environment


def locate(name: str, environment: Environment) -> str:
    """A command that does not exist is refused here, once."""
    try:
        return find_program(name, environment)
    except Failure as failure:
        if failure.status == 127:
            check_program(name)
        raise


class Workers(Launcher):
    opens_pipes_late = True

    def __init__(self, supervisor: Supervisor, environment: Environment, code: str | None = None) -> None:
        """Without `code`, a job's first argument names its function."""
        super().__init__(supervisor)
        self.environment = environment
        self.code = code
        with open(os.path.join(os.path.dirname(__file__), "worker.bash"), "rb") as file:
            self.script = file.read()
        self._by_slot: dict[bytes | None, _Worker] = {}
        if code is not None:
            self._check_syntax(code)

    def start(self, spec: JobSpec, variables: Environment, fds: dict[int, int], on_exit: OnExit) -> Child:
        assert spec.placement is None and spec.stdin is None, "a fork has its worker's user, folder, limits and stdin"
        slot = variables.get(SLOT)
        worker = self._by_slot.get(slot)
        if worker is None or not worker.alive:
            worker = _Worker(self, raw=1 not in fds, kept=[fd for fd in fds if fd > 2])
            self._by_slot[slot] = worker
        argv: list[bytes] = spec.argv  # type: ignore[assignment]  # pp_sched's arguments are all bytes
        if self.code is not None:
            argv = [b"pp_sched_code", *argv]
        return worker.run(argv, variables, fds, on_exit, spec.rules.grace)

    def close(self) -> None:
        for worker in self._by_slot.values():
            worker.dismiss()
        while any(worker.alive for worker in self._by_slot.values()):
            self.supervisor.loop.wait()

    def _check_syntax(self, code: str) -> None:
        complaints = memory_file("syntax")
        pid = spawn(["bash", "-n", "-c", code], self.environment, {2: complaints}, program=find_bash(self.environment))
        _, wait_status = os.waitpid(pid, 0)
        said = os.fsdecode(os.pread(complaints, 500, 0))
        os.close(complaints)
        if wait_status:
            raise Failure(said.partition("\n")[0].removeprefix("bash: "))


class _Worker:
    def __init__(self, workers: Workers, raw: bool, kept: list[int]) -> None:
        self._supervisor = workers.supervisor
        self._environment = workers.environment
        self._child: Child | None = None
        self._tag_file = -1
        self._request_size = 0
        null = self._supervisor.null
        made: list[int] = []
        try:
            made += os.pipe()
            made += os.pipe()
            made.append(memory_file("request"))
            made.append(os.dup(null))  # keeps a number free in bash, for each job's tag file
            for _ in range(len(made)):
                made.append(move_up(made.pop(0)))
            woken, self._wake, self._answers, answer, self._request, tag_number = made
            passed = [woken, self._request, answer, tag_number]
            closings = " ".join(f"{fd}>&-" for fd in kept)
            words = [procfs.own_folder(), *map(str, passed), closings, "raw" if raw else "piped", workers.code or ""]
            fds = {0: null} | {fd: fd for fd in passed + kept} | ({} if raw else {1: null})
            argv: list[str | bytes] = ["bash", "-c", workers.script, "pp_sched", *words]
            tree = Tree()
            self._pid = spawn(argv, self._environment, fds, session=True, program=find_bash(self._environment))
        except BaseException:
            for fd in made:
                os.close(fd)
            raise
        for fd in (woken, answer, tag_number):
            os.close(fd)
        self.alive = True
        tree.rooted_at(self._pid)  # so that a database lock's guard hears of it
        self._supervisor.loop.on_exit(self._pid, self._died)
        self._supervisor.loop.watch(self._answers, self._answered)

    def run(
        self, argv: list[bytes], variables: Environment, fds: dict[int, int], on_exit: OnExit, grace: float
    ) -> Child:
        tree = Tree()
        tree.parent = self._pid
        variables[TAGS] = tree.tags(self._environment)
        self._tag_file = open_tag_file(variables[TAGS])
        numbers = b"%d %d %d %d" % (self._tag_file, fds.get(1, 1), fds.get(2, 2), len(variables))
        fields = [*numbers.split(), *map(b"=".join, variables.items()), *argv, b""]
        # bash reads lines a block at a time, but anything else a byte at a time.
        request = b"\n".join(fields)
        in_lines = request.count(b"\n") < len(fields)
        try:
            size = os.pwrite(self._request, request if in_lines else b"\0".join(fields), 0)
            if size < len(request):  # half a request would be another command
                raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
            if size < self._request_size:
                os.ftruncate(self._request, size)
            self._request_size = size
            os.lseek(self._request, 0, os.SEEK_SET)
            os.write(self._wake, b"L" if in_lines else b"0")
        except BrokenPipeError:  # it has just died, and _died will conclude this job
            pass
        except OSError:
            self._request_size = sys.maxsize
            os.close(self._tag_file)
            raise
        self._child = self._supervisor.adopt(tree, self._pid, on_exit, grace)
        return self._child

    def dismiss(self) -> None:
        if self._wake >= 0:
            os.close(self._wake)
            self._wake = -1

    def _answered(self) -> None:
        answer = os.read(self._answers, 16)
        if answer:
            self._conclude(int(answer))
        else:
            self._supervisor.loop.unwatch(self._answers)

    def _died(self, code: int) -> None:
        """Dismissed, or a job ran `kill $$`. That job must not outlive its slot."""
        self.alive = False
        if self._child:
            self._supervisor.end(self._child)
            self._conclude(code or 1)
        self._supervisor.loop.unwatch(self._answers)
        self.dismiss()
        os.close(self._answers)
        os.close(self._request)

    def _conclude(self, code: int) -> None:
        child = self._child
        self._child = None
        if child:
            child.tree.parent = 0  # the worker's next child is another job
            os.close(self._tag_file)
            if code in _KILLED and not child.tree.terminated:  # it did not choose what it left behind
                self._supervisor.end(child)
            self._supervisor.exited(child, code)
