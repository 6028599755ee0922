"""IDs travel in groups, so that what is done for each of a million IDs is done inside list operations."""

lazy from collections.abc import Sequence

from periodic_tools.core.shortcuts import deque

type Params = dict[bytes, bytes]


class Group:
    """IDs in input order; never changed once made. An ID's number is its place in the input, from 1."""

    __slots__ = ("fault", "ids", "numbers", "params")

    def __init__(
        self, ids: list[bytes], numbers: Sequence[int], params: list[Params] | None = None, fault: str | None = None
    ) -> None:
        self.ids = ids
        self.numbers = numbers  # a range, unless some IDs were left out
        self.params = params  # one for each ID, under --params
        self.fault = fault  # why the line of this group's one ID cannot run

    def part(self, start: int, stop: int | None = None) -> Group:
        if start == 0 and (stop is None or stop >= len(self.ids)):
            return self
        params = self.params and self.params[start:stop]
        return Group(self.ids[start:stop], self.numbers[start:stop], params, self.fault)

    def pick(self, places: list[int]) -> Group:
        ids = [self.ids[place] for place in places]
        numbers = [self.numbers[place] for place in places]
        params = self.params and [self.params[place] for place in places]
        return Group(ids, numbers, params, self.fault)

    def without(self, unwanted: set[bytes]) -> Group:
        return self.pick([place for place, id in enumerate(self.ids) if id not in unwanted])

    def split(self, parts: int) -> list[Group]:
        size = -(-len(self.ids) // parts)
        return [self.part(start, start + size) for start in range(0, len(self.ids), size)]


def join(groups: list[Group]) -> Group:
    """None of them has a fault."""
    if len(groups) == 1:
        return groups[0]
    ids: list[bytes] = []
    params: list[Params] = []
    for group in groups:
        ids += group.ids
        params += group.params or ()
    return Group(ids, _join_numbers([group.numbers for group in groups]), params or None)


def _join_numbers(runs: list[Sequence[int]]) -> Sequence[int]:
    following = runs[0][0]
    for run in runs:
        if not isinstance(run, range) or run[0] != following:
            return [number for each in runs for number in each]
        following = run.stop
    return range(runs[0][0], following)


class Backlog:
    """A queue of IDs that takes groups in and hands groups of any size out."""

    def __init__(self) -> None:
        self._groups: deque[Group] = deque()
        self._used = 0  # of the first group
        self.count = 0

    @property
    def has_fault(self) -> bool:
        return any(group.fault for group in self._groups)

    def add(self, group: Group) -> None:
        if group.ids:
            self._groups.append(group)
            self.count += len(group.ids)

    def put_back(self, group: Group) -> None:
        if not group.ids:
            return
        if self._used:
            self._groups[0] = self._groups[0].part(self._used)
            self._used = 0
        self._groups.appendleft(group)
        self.count += len(group.ids)

    def take(self, most: int) -> Group:
        """The backlog is not empty. An ID with a fault always comes alone."""
        parts: list[Group] = []
        while most and self._groups:
            first = self._groups[0]
            if first.fault and parts:
                break
            part = first.part(self._used, self._used + most)
            parts.append(part)
            most -= len(part.ids)
            self.count -= len(part.ids)
            self._used += len(part.ids)
            if self._used == len(first.ids):
                self._groups.popleft()
                self._used = 0
            if first.fault:
                break
        return join(parts)

    def take_all(self) -> list[Group]:
        groups = []
        while self.count:
            groups.append(self.take(self.count))
        return groups

    def holds(self, id: bytes) -> bool:
        start = self._used
        for group in self._groups:
            if id in group.ids[start:]:
                return True
            start = 0
        return False
