"""From the input to the dispatcher: the IDs that are ready to run. This is the feed without a journal."""

import sys
lazy from collections.abc import Sequence

from periodic_tools.sched.group import Backlog, Group
lazy from periodic_tools.core.jobs.outlet import OnWritten
lazy from periodic_tools.sched.inputs import Input
lazy from periodic_tools.sched.tally import BatchTally


class Feed:
    records_at_once = False  # `settle` writes a record, and does not wait for a server

    def __init__(self, input: Input, tally: BatchTally) -> None:
        self.input = input
        self.ready = Backlog()
        self.withdrawn: set[bytes] = set()  # aborted before they started
        self._tally = tally

    @property
    def waiting(self) -> int:
        """About how many IDs have arrived and have not been handed out."""
        return self.ready.count + self.input.waiting

    @property
    def exhausted(self) -> bool:
        """Nothing more will be handed out, and nothing is left to account for."""
        return not self.ready.count and self.input.exhausted

    def prepare(self, wanted: int) -> bool:
        """Work towards `wanted` ready IDs. Returns whether to call again without waiting for any event."""
        self._read(self.ready, wanted)
        return False

    @property
    def expects_more(self) -> bool:
        """Whether more IDs will soon be ready without any more input."""
        return False

    def take(self, most: int) -> Group:
        """Some of the ready IDs; none, if all of those were withdrawn."""
        group = self.ready.take(most)
        self._handed_out(group)
        if self.withdrawn and not group.fault:
            found = self.withdrawn.intersection(group.ids)
            self.withdrawn -= found  # an abort counts once
            self._drop([id for id in group.ids if id in found])
            return group.without(found)
        return group

    def withdraw(self, id: bytes) -> bool:
        """Keep an ID from starting. False if it cannot come any more."""
        may_come = self._holds(id) or self.input.may_yield(id)
        if may_come:
            self.withdrawn.add(id)
        return may_come

    def abandon(self) -> None:
        """The batch has stopped. Account for some of what is left; call it again until we are exhausted."""
        self.input.stop_unless_finite()
        for group in self.ready.take_all():
            if group.fault:
                self._tally.add_undispatched(group.ids)
            else:
                self._drop(group.ids)
        for group in self.input.take():
            self._never_reached(group)

    def largest_command(self, slots: int) -> int:
        """In IDs."""
        return sys.maxsize

    def carry(self, ids: list[bytes], slot: int) -> Sequence[int]:
        """An attempt is about to start. Returns the descriptors that keep its IDs taken if we are killed."""
        return ()

    def put_down(self, slot: int) -> None:
        """That attempt has ended."""

    def settle(self, ids: list[bytes], status: int | None, then: OnWritten) -> None:
        """Record the status of IDs that were handed out, if they have one, and let them go."""
        then(None)

    def learn(self, ids_per_second: float) -> None:
        """How fast all slots together would be, to judge by the last command."""

    def close(self) -> None:
        pass

    def _read(self, backlog: Backlog, wanted: int) -> None:
        while backlog.count < wanted and self.input.waiting:
            for group in self.input.take():
                backlog.add(group)

    def _holds(self, id: bytes) -> bool:
        return self.ready.holds(id)

    def _never_reached(self, group: Group) -> None:
        self._tally.add_undispatched(group.ids)

    def _handed_out(self, group: Group) -> None:
        pass

    def _drop(self, ids: list[bytes]) -> None:
        """These were ready, and will not run."""
        self._tally.add_undispatched(ids)
