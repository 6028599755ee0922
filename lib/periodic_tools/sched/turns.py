"""--keep-order: whose turn it is to write.

Each job has a ticket, with the number of its first ID. The lowest ticket has the turn, and
keeps it until its job has ended. A ticket may be taken ahead for an ID that cannot start yet.
"""

from periodic_tools.core.shortcuts import heappop, heappush
lazy from periodic_tools.core.jobs.relay import Relay
lazy from periodic_tools.core.system.loop import Loop


class Ticket:
    __slots__ = ("finished", "number", "relay")

    def __init__(self, number: int, relay: Relay | None) -> None:
        self.number = number
        self.relay = relay  # None for a reservation
        self.finished = False

    def __lt__(self, other: Ticket) -> bool:
        """A command that failed goes before the parts that it was split into."""
        return (self.number, not self.finished) < (other.number, not other.finished)


class Turns:
    def __init__(self, loop: Loop, live: bool) -> None:
        """With `live`, the job that has the turn need not hold its output, since no retry can replace it."""
        self._loop = loop
        self._live = live
        self._line: list[Ticket] = []
        self._current: Ticket | None = None

    def enter(self, number: int, relay: Relay | None = None) -> Ticket:
        ticket = Ticket(number, relay)
        if relay:
            relay.has_turn = False
        heappush(self._line, ticket)
        self._loop.soon(self._advance)
        return ticket

    def leave(self, ticket: Ticket) -> None:
        """The turn moves on only after the caller has returned, by when the job's relay has been flushed."""
        ticket.finished = True
        self._loop.soon(self._advance)

    def _advance(self) -> None:
        while self._current is None or self._current.finished:
            self._current = None
            if not self._line or not (self._line[0].relay or self._line[0].finished):
                return
            self._current = heappop(self._line)
            if self._current.relay:
                self._current.relay.take_turn(self._live)
