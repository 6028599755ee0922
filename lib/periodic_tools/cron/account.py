"""Starting a job as another user, or in another folder, which posix_spawn cannot do."""

from __future__ import annotations

import os
import pwd

from periodic_tools.core.errors import Failure, cannot
from periodic_tools.core.process import start_failure
from periodic_tools.core.tree import TAGS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.process import Argv, Environment


def find_account(user: str) -> pwd.struct_passwd:
    try:
        account = pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except (KeyError, ValueError):
        raise Failure(f"there is no user '{user}'") from None
    if os.geteuid() not in (0, account.pw_uid):
        raise Failure(f"only root can run a job as '{user}'")
    return account


class Placement:
    def __init__(self, user: str, workdir: str) -> None:
        self._account = find_account(user) if user else None
        home = self._account.pw_dir if self._account else ""
        self._workdir = workdir or (home if os.path.isdir(home) else "/")

    def environment(self, ours: Environment) -> Environment:
        """Another user gets what cron gives, and none of the daemon's secrets."""
        if not (account := self._account):
            return ours
        name, home = os.fsencode(account.pw_name), os.fsencode(account.pw_dir)
        minimal = {b"HOME": home, b"LOGNAME": name, b"USER": name, b"SHELL": b"/bin/sh", b"PATH": b"/usr/bin:/bin"}
        return minimal | ({TAGS: ours[TAGS]} if TAGS in ours else {})

    def spawn(
        self, argv: Argv, environment: Environment, fds: dict[int, int], session: bool, program: str | None
    ) -> int:
        import subprocess

        account = self._account if self._account and self._account.pw_uid != os.geteuid() else None
        try:
            process = subprocess.Popen(
                argv,
                executable=program,
                env=environment,
                stdin=fds[0],
                stdout=fds[1],
                stderr=fds[2],
                pass_fds=[fd for fd in fds if fd > 2],
                cwd=self._workdir,
                start_new_session=session,
                user=account.pw_uid if account else None,
                group=account.pw_gid if account else None,
                extra_groups=os.getgrouplist(account.pw_name, account.pw_gid) if account else None,
            )
        except OSError as error:
            if error.filename == self._workdir:
                raise cannot("enter", self._workdir, error) from error
            raise start_failure(os.fsdecode(argv[0]), error) from error
        process.returncode = 0  # the loop reaps it; Popen must not try
        return process.pid
