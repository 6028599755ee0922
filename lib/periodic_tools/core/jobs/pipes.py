"""Where jobs' pipes come from, and who reads them when we no longer do.

A writer whose pipe has no reader dies of SIGPIPE. Two kinds of writer outlive us:

    a daemon that a job left   Its pipe is a stray. We hand that to a cat before we exit
    a job, if we are killed    An heir holds each pipe too, and then hands it to a cat

A pipe is used once, since a job may leave a process behind that has it open for reading. To
start an heir for each would cost as much as the job. So one heir holds a mailbox. We make a few
spare pipes at a time, and post them there together with those that are still open. If they are
too many for the mailbox, they get another heir, which inherits them. A second after any change
we tidy up, so an idle command and its heirs have few pipes but those of the running jobs.

The work matters more than this care. For a while after a shortage, new pipes have no heir.
"""

import os
import stat
import sys
import time
lazy from collections.abc import Collection

from periodic_tools.core.errors import Failure
from periodic_tools.core.system.heir import Heir, run_module
from periodic_tools.core.system.mailbox import MOST_POSTED, Mailbox, receive
from periodic_tools.core.system.spawn import spawn
lazy from periodic_tools.core.system.loop import Callback, Timer
lazy from periodic_tools.core.system.supervisor import Supervisor

_MOST_SPARE = 8
_DESCRIPTORS_PER_SPARE = 128  # of our limit, since jobs need them more
_TIDYING_DELAY = 1
_THRIFTY_TIME = 60
_COPY_OR_DROP = ["sh", "-c", "cat || exec cat >/dev/null"]  # a full disk or a lost reader must not kill the writer


class Pipes:
    """One serves all the runners of a command. A pipe is known by its reader."""

    def __init__(self, supervisor: Supervisor, stray_output: dict[int, int] | None = None) -> None:
        """`stray_output` says, by stream, where daemons write after we have gone; by default nowhere."""
        self.loop = supervisor.loop
        self.strays: set[int] = set()
        # Not stdout, which may be data. An heir cannot keep lines whole, nor jobs apart.
        self._heirs_output = 2
        self._heirs_duty = run_module(__name__)
        self._stray_output = stray_output or {}
        self._abandoners: dict[int, Callback] = {}  # of each pipe that is in use
        self._spare: list[tuple[int, int]] = []
        self._made_at_once = max(1, min(_MOST_SPARE, os.sysconf("SC_OPEN_MAX") // _DESCRIPTORS_PER_SPARE))
        self._mailbox: Mailbox | None = None
        self._mailbox_heir: Heir | None = None
        self._posted: set[int] = set()
        self._inherited: dict[Heir, set[int]] = {}
        self._next_tidying: Timer | None = None
        self._thrifty_until = 0.0
        supervisor.after_drain.append(self._close)

    def make(self, abandon: Callback) -> tuple[int, int]:
        """A reader and a writer. `abandon` must lead to `take_back` or `hand_over`."""
        if not self._spare and time.monotonic() >= self._thrifty_until:
            self._unless_short(self._make_spares)
        reader, writer = self._spare.pop() if self._spare else os.pipe()
        self._abandoners[reader] = abandon
        return reader, writer

    def take_back(self, reader: int) -> None:
        """No writer is left."""
        self._forget(reader)
        os.close(reader)

    def hand_over(self, reader: int, stream: int) -> None:
        self._forget(reader)
        _leave_to_cat(reader, self._stray_output.get(stream))

    def abandon_strays(self) -> None:
        self._abandon(self.strays)

    def relieve_shortage(self) -> None:
        """Let go of all that no running job needs."""
        self.abandon_strays()
        self._be_thrifty()

    def _close(self) -> None:
        """No job is left. After an error, not only strays are open."""
        self._abandon(self._abandoners)
        self._close_unused()

    def _abandon(self, readers: Collection[int]) -> None:
        for abandon in [self._abandoners[reader] for reader in readers]:
            abandon()

    def _make_spares(self) -> None:
        if self._mailbox_heir and self._mailbox_heir.has_died():
            self._mailbox_heir.dismiss()
            self._mailbox_heir = None
        self._mailbox = self._mailbox or Mailbox()
        self._mailbox_heir = self._mailbox_heir or self._appoint_heir([self._mailbox.receiver])
        for _ in range(self._made_at_once):
            reader, writer = os.pipe()
            self._spare.append((reader, writer))
            self._posted.add(reader)
        if len(self._posted) > MOST_POSTED:
            self._inherited[self._appoint_heir(list(self._posted))] = self._posted
            self._posted = set()
        self._post()
        self._tidy_soon()

    def _appoint_heir(self, fds: list[int]) -> Heir:
        return Heir([*self._heirs_duty, *map(str, fds)], fds, self._heirs_output)

    def _post(self) -> None:
        if self._mailbox:
            self._mailbox.replace(self._posted)

    def _forget(self, reader: int) -> None:
        self._abandoners.pop(reader, None)
        self.strays.discard(reader)
        self._tidy_soon()
        if reader in self._posted:
            self._posted.remove(reader)
            return
        for heir, readers in list(self._inherited.items()):
            readers.discard(reader)
            if not readers:
                del self._inherited[heir]
                heir.dismiss()

    def _tidy_soon(self) -> None:
        self._next_tidying = self._next_tidying or self.loop.after(_TIDYING_DELAY, self._tidy)

    def _tidy(self) -> None:
        self._close_spares()
        self._next_tidying = None
        self._unless_short(self._post)
        self._unless_short(self._replace_spent_heirs)

    def _replace_spent_heirs(self) -> None:
        """An heir cannot close a pipe, and the kernel shrinks the new ones of a user who has about a thousand."""
        spent = [heir for heir, readers in self._inherited.items() if len(readers) < len(heir.fds) / 2]
        if not spent:
            return
        readers = {reader for heir in spent for reader in self._inherited[heir]}
        self._inherited[self._appoint_heir(list(readers))] = readers
        for heir in spent:
            del self._inherited[heir]
            heir.dismiss()

    def _unless_short(self, step: Callback) -> None:
        try:
            step()
        except Failure, OSError:
            self._be_thrifty()

    def _be_thrifty(self) -> None:
        self._thrifty_until = time.monotonic() + _THRIFTY_TIME
        self._close_unused()

    def _close_spares(self) -> None:
        while self._spare:
            reader, writer = self._spare.pop()
            os.close(writer)
            self.take_back(reader)

    def _close_unused(self) -> None:
        self._close_spares()
        if self._mailbox and not self._posted:
            if self._mailbox_heir:
                self._mailbox_heir.dismiss()
            self._mailbox.close()
            self._mailbox = None
            self._mailbox_heir = None


def pass_on(numbers: list[str]) -> None:
    """The heir's duty, for the mailbox or the readers that it has held."""
    fds = list(map(int, numbers))
    readers = receive(fds[0]) if stat.S_ISSOCK(os.fstat(fds[0]).st_mode) else fds
    for reader in readers:
        os.set_inheritable(reader, False)
    for reader in readers:
        _leave_to_cat(reader, 1)


def _leave_to_cat(reader: int, output: int | None) -> None:
    try:
        os.set_blocking(reader, True)
        with open(os.devnull, "wb") as null:
            fds = {0: reader, 1: null.fileno() if output is None else output, 2: null.fileno()}
            spawn(["cat"] if output is None else _COPY_OR_DROP, {}, fds, session=True)
    except Failure, OSError:  # not even a cat can be had
        pass
    os.close(reader)


if __name__ == "__main__":
    pass_on(sys.argv[1:])
