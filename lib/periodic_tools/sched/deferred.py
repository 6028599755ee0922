"""IDs that the journal could not give us yet, and when to offer them again.

A twin is an ID that came again while we had it. It is due when the first is released.
An ID that another host or a killed run's job holds is due after a while, with all its like.
Under --keep-order an ID may keep its place in the output meanwhile.
"""

from periodic_tools.core.shortcuts import deque
from periodic_tools.sched.group import Backlog, Group
lazy from periodic_tools.core.system.loop import Loop, Timer
lazy from periodic_tools.sched.turns import Ticket, Turns

_SHORTEST_WAIT = 0.02
_LONGEST_WAIT = 0.5


class Deferred:
    def __init__(self, loop: Loop, turns: Turns | None) -> None:
        self.due = Backlog()
        self.count = 0  # of those that are not due
        self._loop = loop
        self._turns = turns
        self._twins: dict[bytes, deque[Group]] = {}
        self._held: list[Group] = []
        self._tickets: dict[int, Ticket] = {}  # by the ID's number
        self._timer: Timer | None = None
        self._hurried = False
        self._wait = _SHORTEST_WAIT

    def add_twin(self, group: Group) -> None:
        self._twins.setdefault(group.ids[0], deque()).append(group)
        self.count += 1

    def released(self, ids: list[bytes]) -> None:
        """One twin at a time is due, since only one can be taken."""
        if not self._twins:
            return
        for id in ids:
            if id in self._twins:
                self.due.add(self._twins[id].popleft())
                self.count -= 1
                if not self._twins[id]:
                    del self._twins[id]

    def add_held(self, group: Group) -> None:
        self._held.append(group)
        self.count += len(group.ids)
        if not self._timer:
            self._timer = self._loop.after(_LONGEST_WAIT, self._make_held_due)

    def hurry(self) -> None:
        """We have a free slot and no other work. Ask soon, and less often as time goes by."""
        if self._timer and not self._hurried:
            self._hurried = True
            self._timer.cancel()
            self._timer = self._loop.after(self._wait, self._make_held_due)
            self._wait = min(1.3 * self._wait, _LONGEST_WAIT)

    def take_ticket(self, number: int) -> None:
        if self._turns:
            self._tickets[number] = self._turns.enter(number)

    def give_up_tickets(self, group: Group) -> None:
        if self._turns and self._tickets:
            for number in self._tickets.keys() & group.numbers:
                self._turns.leave(self._tickets.pop(number))

    def holds(self, id: bytes) -> bool:
        return id in self._twins or self.due.holds(id) or any(id in group.ids for group in self._held)

    def take_all(self) -> list[Group]:
        groups = [*self.due.take_all(), *self._held]
        for twins in self._twins.values():
            groups += twins
        self._twins = {}
        self._held = []
        self.count = 0
        while self._turns and self._tickets:
            _, ticket = self._tickets.popitem()
            self._turns.leave(ticket)
        return groups

    def _make_held_due(self) -> None:
        self._timer = None
        self._hurried = False
        for group in self._held:
            self.due.add(group)
            self.count -= len(group.ids)
        self._held = []
