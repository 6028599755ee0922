"""Intervals and cron schedules as frequencies. Pure.

Both are a Schedule, and a period runs from one scheduled time to the next. So they treat a clock
change as pp_cron does. A key is the period's start and the frequency's name:

    20270301T060000-6h      on the wall clock, where that shows each start once
    20270301T051500Z-15m    in UTC, where a repeated hour has periods of its own

Either way the keys sort in time order. Wall-clock keys also stay the same when a laptop changes zone.
"""

import math
from datetime import UTC, datetime, timedelta

from periodic_tools.core.calendar.duration import parse_duration
from periodic_tools.core.calendar.fields import Fields, WallTimes
from periodic_tools.core.calendar.frequency import Frequency
from periodic_tools.core.calendar.schedule import Cron, Every, Schedule, parse_schedule, schedule_surprises
from periodic_tools.core.errors import Failure
from periodic_tools.core.names import digest

_HOUR = 3600
_DAY = 86400
_UNITS = {"w": 7 * _DAY, "d": _DAY, "h": _HOUR, "m": 60, "s": 1}
_LONGEST_INTERVAL = 3660 * _DAY
_LONGEST_GAP = 50 * 366 * _DAY  # 29 February on a given weekday can be 40 years away
_FIRST_MONDAY = datetime(1970, 1, 5)


class Windows(Frequency):
    def __init__(self, name: str, label: str, follows_days: bool, schedule: Schedule) -> None:
        super().__init__(name, label, follows_days)
        self._schedule = schedule

    def key(self, now: float) -> str:
        start = self.start(now)
        if isinstance(self._schedule, Cron) and self._schedule.wall_times.fixed_time:
            return f"{datetime.fromtimestamp(start, self._schedule.zone):%Y%m%dT%H%M%S}-{self.name}"
        return f"{datetime.fromtimestamp(start, UTC):%Y%m%dT%H%M%S}Z-{self.name}"

    def next_start(self, now: float) -> int:
        start = self._schedule.next_after(math.floor(now))
        if start is None:
            raise Failure(f"the schedule '{self.label}' never runs")
        return int(start)

    def start(self, now: float) -> int:
        """A schedule only looks forward. So look from ever further back, and then halve the distance."""
        now = math.floor(now)
        span = 1
        while (start := self.next_start(now - span)) > now:
            if span > _LONGEST_GAP:
                raise Failure(f"the schedule '{self.label}' has not begun")
            span *= 4
        latest = now  # no period starts between this and now
        while start < latest:
            middle = (start + latest) // 2
            following = self.next_start(middle)
            if following <= now:
                start = following
            else:
                latest = middle
        return start


class _Grid(WallTimes):
    """Wall times at even steps from a Monday's midnight."""

    def __init__(self, seconds: int) -> None:
        self.fixed_time = seconds > _HOUR
        self._step = timedelta(seconds=seconds)

    def next_after(self, wall: datetime) -> datetime:
        steps = (wall - _FIRST_MONDAY) // self._step
        return _FIRST_MONDAY + (steps + 1) * self._step


def parse_windows(text: str) -> Windows | None:
    """None if the text looks like neither an interval nor a schedule."""
    words = text.split()
    if not words:
        return None
    if words[0].lower() == "@every" and len(words) == 2:
        return _interval(words[1])
    if len(words) == 1 and words[0][0].isdigit() and words[0][-1].isalpha():
        return _interval(words[0])
    if len(words) > 2 or words[0].startswith("@") or "=" in words[0]:
        return _scheduled(" ".join(words))
    return None


def _interval(text: str) -> Windows:
    if "y" in text.lower():  # 365 days would drift against the calendar, unlike 1d and 1w
        raise Failure(f"an interval cannot count years, as '{text}' does; write year, or a number of days")
    duration = parse_duration(text, "an interval")
    seconds = round(duration)
    if seconds != duration or not 1 <= seconds <= _LONGEST_INTERVAL:
        raise Failure(f"an interval must be whole seconds, from 1s to ten years, not '{text}'")
    unit = next(unit for unit, size in _UNITS.items() if seconds % size == 0)
    name = f"{seconds // _UNITS[unit]}{unit}"
    whole_days = seconds % _DAY == 0
    if whole_days or _DAY % seconds == 0:
        return Windows(name, name, whole_days, Cron(_Grid(seconds), None))
    # From the epoch. One period earlier, so that the first also has one before it.
    return Windows(name, name, False, Every(seconds, None, origin=-seconds))


def _scheduled(text: str) -> Windows:
    if "~" in text:
        raise Failure(f"a frequency cannot have a random field, as '{text}' has; choose a value")
    schedule = parse_schedule(text, None, 0, crontab=True)
    if not (isinstance(schedule, Cron) and isinstance(schedule.wall_times, Fields)) or schedule.wall_times.years:
        raise Failure(f"a frequency must go on for ever, and '{text}' does not")
    if overlong_steps := schedule_surprises(text, crontab=False):  # a warning would come at every call
        raise Failure(overlong_steps[0])
    fields = schedule.wall_times
    name = "cron-" + digest(f"{fields.meaning()} {schedule.zone}", 5)
    at_midnight = fields.hours == fields.minutes == fields.seconds == (0,)
    windows = Windows(name, text, at_midnight and schedule.zone is None, schedule)
    windows.next_start(0)  # refuses 30 February now, and not at the first use
    return windows
