"""Other users: who they are, and doing something with their rights."""

import os
import pwd
lazy from collections.abc import Callable

from periodic_tools.core.errors import Failure, attempt, write_all


class Account:
    def __init__(self, user: str) -> None:
        try:
            entry = pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
        except KeyError, ValueError, OverflowError:
            raise Failure(f"there is no user '{user}'") from None
        if os.geteuid() not in (0, entry.pw_uid):
            raise Failure(f"only root can run a job as '{user}'")
        self.name = entry.pw_name
        self.uid = entry.pw_uid
        self.gid = entry.pw_gid
        self.home = entry.pw_dir
        self.is_ours = entry.pw_uid == os.geteuid()

    def groups(self) -> list[int]:
        return os.getgrouplist(self.name, self.gid)

    def do(self, work: Callable[[], object]) -> None:
        """Do the work in a fork that has this user's rights, since a thread cannot have its own."""
        if self.is_ours:
            work()
            return
        groups = self.groups()
        with attempt("act as", self.name):
            reader, writer = os.pipe()
            with open(reader, "rb") as answer:
                try:
                    if os.fork() == 0:
                        self._do_in_fork(work, groups, writer)
                finally:
                    os.close(writer)
                said = answer.read()
        if said != b"\n":
            raise Failure(os.fsdecode(said) or f"cannot act as {self.name}: the process was killed")

    def _do_in_fork(self, work: Callable[[], object], groups: list[int], answer: int) -> None:
        try:
            # The user may stop this process. It must not then hold our jobs' pipes and locks.
            os.closerange(3, answer)
            os.closerange(answer + 1, os.sysconf("SC_OPEN_MAX"))
            os.setgroups(groups)
            os.setgid(self.gid)
            os.setuid(self.uid)
            work()
            write_all(answer, b"\n")
        except (Failure, OSError) as error:
            write_all(answer, os.fsencode(str(error)))
        finally:
            os._exit(0)
