"""The one timer heap: which job is next. Pure: the clocks are arguments.

Waking is only a hint. The caller reads the clock, at least once a second, and asks what is due.
"""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush

from periodic_tools.core.calendar.schedule import Every, Schedule

LATEST_START = 300  # a run that is later than this was missed: we were suspended, or the clock stepped
_SMALL_STEP_BACK = 3 * 3600  # up to here we wait for the clock to catch up, so that no scheduled time fires twice
_NOTICEABLE_STEP = 1


class Appointment:
    __slots__ = ("name", "offset", "schedule", "scheduled")

    def __init__(self, name: str, schedule: Schedule, offset: float = 0) -> None:
        self.name = name
        self.schedule = schedule
        self.offset = offset  # how long after each scheduled time it starts
        self.scheduled: float | None = None  # the next scheduled time


class Timetable:
    def __init__(self, now: float, monotonic: float) -> None:
        self.entries: dict[str, Appointment] = {}  # those that will run again
        # By start, then by order of arrival. A removed entry stays in it, with no scheduled time.
        self._heap: list[tuple[float, int, Appointment]] = []
        self._pushed = 0
        self._skew = now - monotonic
        self._latest = now  # the furthest that the clock has been

    def add(self, entry: Appointment, now: float, first: float | None = None) -> None:
        """Plan it from now, unless its first scheduled time is given."""
        self.remove(entry.name)
        if first is None and is_relative(entry.schedule):
            first = entry.schedule.next_after(now)
        elif first is None:
            first = entry.schedule.next_after(max(now, self._latest) - entry.offset)
        self._push(entry, first)

    def remove(self, name: str) -> None:
        if entry := self.entries.pop(name, None):
            entry.scheduled = None
            if len(self._heap) > 2 * len(self.entries) + 64:
                self._heap = [(start, order, each) for start, order, each in self._heap if each.scheduled is not None]
                heapify(self._heap)

    def next_start(self) -> float:
        while self._heap:
            start, _, entry = self._heap[0]
            if entry.scheduled is not None:
                return start
            heappop(self._heap)
        return float("inf")

    def due(self, now: float) -> Iterator[tuple[Appointment, float]]:
        """Each entry whose start has come, with its scheduled time: once, however many have passed."""
        following: dict[tuple[Schedule, float, float], float | None] = {}
        while self.next_start() <= now:
            _, _, entry = heappop(self._heap)
            scheduled = entry.scheduled
            assert scheduled is not None
            question = (entry.schedule, scheduled, entry.offset)
            if question not in following:
                following[question] = entry.schedule.next_after(max(scheduled, now - entry.offset), scheduled)
            self._push(entry, following[question])
            yield entry, scheduled

    def overdue(self, now: float) -> list[str]:
        """The names that `due` would give. It changes nothing."""
        return [entry.name for start, _, entry in self._heap if start <= now and entry.scheduled is not None]

    def notice_step(self, now: float, monotonic: float) -> float:
        """How far the wall clock has jumped since the last call, or 0."""
        step = now - monotonic - self._skew
        self._skew = now - monotonic
        replan = step < -_NOTICEABLE_STEP and self._latest - now > _SMALL_STEP_BACK
        self._latest = now if replan else max(now, self._latest)
        if step < -_NOTICEABLE_STEP:
            self._heap = []
            for entry in list(self.entries.values()):
                if is_relative(entry.schedule) and entry.scheduled is not None:
                    self._push(entry, entry.scheduled + round(step))
                elif replan:
                    self._push(entry, entry.schedule.next_after(now - entry.offset))
                else:
                    self._push(entry, entry.scheduled)
        return step if abs(step) > _NOTICEABLE_STEP else 0

    def _push(self, entry: Appointment, scheduled: float | None) -> None:
        entry.scheduled = scheduled
        if scheduled is None:
            self.entries.pop(entry.name, None)
        else:
            self._pushed += 1
            self.entries[entry.name] = entry
            heappush(self._heap, (scheduled + entry.offset, self._pushed, entry))


def is_relative(schedule: Schedule) -> bool:
    """It counts real time, so after a step of the clock its scheduled times may come again."""
    return isinstance(schedule, Every) and schedule.origin is None
