"""--resume: a feed whose IDs are taken from a journal before they run, and recorded there afterwards.

    input -> unoffered -> an offer -> ready -> a job -> recorded and released
                             |
                             +-> done, or failed on another host: counted at once
                             +-> not free yet: deferred, and offered again

One offer is in flight at a time. It looks past as many IDs as other hosts have lately taken,
so the number of queries does not grow with the number of hosts. A store that may block answers
on a thread, and to hide its delay we take a little ahead. If other hosts share it, we give back
what we then do not start.

A journal may limit the IDs that we have at once. Small shares of that limit go to those taken
ahead and to running commands. The rest is for IDs that wait for a retry, or for their turn to write.
"""

import os
lazy from collections.abc import Callable, Sequence

from periodic_tools.core.jobs.result import FAILED, Result
from periodic_tools.core.system.loop import Loop, Timer, ignore
from periodic_tools.sched.deferred import Deferred
from periodic_tools.sched.feed import Feed
from periodic_tools.sched.group import Backlog, Group
from periodic_tools.sched.recorder import Recorder
lazy from periodic_tools.core.errors import Failure
lazy from periodic_tools.core.jobs.outlet import OnWritten
lazy from periodic_tools.core.store.journal import Carrier, Taken
lazy from periodic_tools.core.system.threads import Clerk
lazy from periodic_tools.sched.inputs import Input
lazy from periodic_tools.sched.journals import OpenJournal
lazy from periodic_tools.sched.tally import BatchTally
lazy from periodic_tools.sched.turns import Turns

_AHEAD = 0.1  # seconds of work that we take before we have slots for it
_STALE = 0.5  # after this long without a start, we give that back
_GATHER = 0.03
_LARGEST_LOOK = 1 << 14
_MOST_DEFERRED = 100_000
_SHARE_AHEAD = 1 / 16
_SHARE_IN_COMMANDS = 3 / 16


class JournalFeed(Feed):
    def __init__(
        self,
        input: Input,
        tally: BatchTally,
        opened: OpenJournal,
        loop: Loop,
        clerk: Clerk,
        turns: Turns | None,
        *,
        records_may_wait: bool,
        slots_keep_carriers: bool,
        warn: Callable[[str], object],
        on_failure: Callable[[Failure], object],
    ) -> None:
        """A bash worker keeps its slot's carrier for good. A program gets a new one, which no daemon shares."""
        super().__init__(input, tally)
        self._opened = opened
        self._store = opened.store
        self.records_at_once = not self._store.may_block
        self._most_taken = opened.journal.most_taken
        self._loop = loop
        self._warn = warn
        self._on_failure = on_failure
        self._clerk = clerk
        gather = _GATHER if self._store.may_block and records_may_wait else 0
        self._recorder = Recorder(opened, loop, self._clerk, gather, on_failure)
        self._deferred = Deferred(loop, turns)
        self._unoffered = Backlog()
        self._offer: Group | None = None  # in flight
        self._look = 16  # IDs that an offer has beyond those that we want
        self._ahead = 0
        self._taken = 0  # and not yet released
        self._stale_timer: Timer | None = None
        self._announced: set[bytes] = set()
        self._slots_keep_carriers = slots_keep_carriers
        self._carriers: dict[int, Carrier] = {}

    @property
    def waiting(self) -> int:
        offered = len(self._offer.ids) if self._offer else 0
        return super().waiting + self._unoffered.count + self._deferred.due.count + offered

    @property
    def exhausted(self) -> bool:
        return super().exhausted and not (self.waiting or self._deferred.count)

    @property
    def expects_more(self) -> bool:
        return bool(self._offer) or self._can_offer()

    def prepare(self, wanted: int) -> bool:
        if self._offer or self.ready.count >= wanted + self._ahead // 2:
            return False
        if not self._can_offer():
            if wanted:
                self._deferred.hurry()
            return False
        self._make_offer(wanted + self._ahead - self.ready.count)
        return not self._offer

    def take(self, most: int) -> Group:
        group = super().take(most)
        self._watch_for_staleness()
        return group

    def learn(self, ids_per_second: float) -> None:
        if self._store.may_block:
            most_ahead = int(self._most_taken * _SHARE_AHEAD)
            self._ahead = min(int(ids_per_second * _AHEAD), 2 * self._ahead + 4, most_ahead)

    def abandon(self) -> None:
        for group in (*self._deferred.take_all(), *self._unoffered.take_all()):
            self._never_reached(group)
        super().abandon()

    def largest_command(self, slots: int) -> int:
        return max(1, int(self._most_taken * _SHARE_IN_COMMANDS) // slots)

    def carry(self, ids: list[bytes], slot: int) -> Sequence[int]:
        carrier = self._carriers.get(slot) or self._opened.journal.open_carrier()
        if carrier is None:
            return ()
        self._carriers[slot] = carrier
        carrier.hold(ids)
        return [carrier.fd]

    def put_down(self, slot: int) -> None:
        if slot in self._carriers:
            self._carriers[slot].drop()
            if not self._slots_keep_carriers:
                self._carriers.pop(slot).close()

    def settle(self, ids: list[bytes], status: int | None, then: OnWritten) -> None:
        def recorded(failure: Failure | None) -> None:
            self._taken -= len(ids)
            self._deferred.released(ids)
            then(failure)

        self._recorder.add(ids, status, recorded)

    def close(self) -> None:
        self._recorder.stop_syncing()
        while self._recorder.busy or self._clerk.unanswered:
            self._loop.wait()
        self._recorder.stop_syncing()

    def _can_offer(self) -> bool:
        has_new = self._unoffered.count or self.input.waiting
        is_full = self._deferred.count >= _MOST_DEFERRED or self._taken >= self._most_taken
        return bool(self._deferred.due.count or (has_new and not is_full))

    def _make_offer(self, most: int) -> None:
        is_new = not self._deferred.due.count
        source = self._unoffered if is_new else self._deferred.due
        if is_new:
            self._read(source, most + self._look)
        if not source.count:
            return
        offer = source.take(most + (self._look if is_new else _LARGEST_LOOK))
        if offer.fault:
            self.ready.add(offer)
            return

        def answered(taken: Taken) -> None:
            self._offer = None
            source.put_back(offer.part(taken.looked_at))
            self._sort(offer.part(0, taken.looked_at), taken, is_new)

        def failed(failure: Failure) -> None:
            self._offer = None
            source.put_back(offer)
            self._on_failure(failure)

        self._offer = offer
        self._clerk.ask(lambda: self._opened.journal.take(offer.ids, most), answered, failed)

    def _sort(self, seen: Group, taken: Taken, is_new: bool) -> None:
        self._taken += len(taken.ours)
        if is_new:
            passed_over = taken.looked_at - len(taken.ours)
            self._look = min(max(2 * passed_over, self._look * 3 // 4, 16), _LARGEST_LOOK)
        if taken.done and (warning := self._opened.warning_for_skip()):
            self._warn(warning)
        self._tally.add_skipped(taken.done)
        for id, status in taken.failed:
            self._tally.add([id], Result(FAILED, status))
        for id in taken.outlived:
            if id not in self._announced:
                self._announced.add(id)
                self._warn(f"job {os.fsdecode(id)} is still running from before; waiting for it to end")
        if is_new and len(taken.done) == taken.looked_at:
            return
        ours = seen if len(taken.ours) == taken.looked_at else self._defer_others(seen, taken, is_new)
        if is_new:
            self.ready.add(ours)
        else:
            self.ready.put_back(ours)
        self._watch_for_staleness()

    def _defer_others(self, seen: Group, taken: Taken, is_new: bool) -> Group:
        """Returns the IDs that are ours."""
        ours = set(taken.ours)
        repeated = set(taken.repeated)
        outlived = set(taken.outlived)
        held = outlived.union(taken.elsewhere)
        our_places = []
        held_places = []
        for place, id in enumerate(seen.ids):
            if id in ours:
                ours.remove(id)
                our_places.append(place)
            elif id in held or id in repeated:
                if id in held:
                    held_places.append(place)
                else:
                    self._deferred.add_twin(seen.pick([place]))
                if is_new and (id in repeated or id in outlived):
                    self._deferred.take_ticket(seen.numbers[place])
                elif id in repeated:  # the one that we have may come later, and must not wait for this one
                    self._deferred.give_up_tickets(seen.pick([place]))
            elif not is_new:
                self._deferred.give_up_tickets(seen.pick([place]))
                self._deferred.released([id])
        if held_places:
            self._deferred.add_held(seen.pick(held_places))
        return seen.pick(our_places)

    def _watch_for_staleness(self) -> None:
        if self._stale_timer:
            self._stale_timer.cancel()
        if self._store.shared and self.ready.count:
            self._stale_timer = self._loop.after(_STALE, self._give_back)

    def _give_back(self) -> None:
        """Our jobs have become slow, and another host may have a slot."""
        self._ahead = 0
        if self._offer:
            return
        for group in reversed(self.ready.take_all()):
            self._unoffered.put_back(group)
            if not group.fault:
                self._deferred.give_up_tickets(group)
                self.settle(group.ids, None, ignore)

    def _holds(self, id: bytes) -> bool:
        is_offered = self._offer is not None and id in self._offer.ids
        return is_offered or self.ready.holds(id) or self._unoffered.holds(id) or self._deferred.holds(id)

    def _never_reached(self, group: Group) -> None:
        """A store that blocks may be why we stopped, so it is not asked."""
        done = set() if self._store.may_block else self._opened.journal.done_among(group.ids)
        self._tally.add_skipped([id for id in group.ids if id in done])
        super()._never_reached(group.without(done))

    def _handed_out(self, group: Group) -> None:
        self._deferred.give_up_tickets(group)

    def _drop(self, ids: list[bytes]) -> None:
        super()._drop(ids)
        if ids:
            self.settle(ids, None, ignore)
