"""When a job runs. Pure: times are seconds since the epoch, and always arguments."""

import math
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache

from periodic_tools.core.calendar.duration import parse_duration
from periodic_tools.core.calendar.fields import Fields, WallTimes, if_random, surprises
from periodic_tools.core.calendar.zones import find_zone
from periodic_tools.core.errors import Failure
lazy from periodic_tools.core.calendar.dates import parse_date

_WORDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_LONGEST = 1000


class Schedule:
    __slots__ = ("zone",)

    def __init__(self, zone: tzinfo | None) -> None:
        self.zone = zone

    def next_after(self, moment: float, previous: float | None = None) -> float | None:
        """The first run later than `moment`. `previous` is the time of an earlier run."""
        return None

    def format(self, moment: float) -> str:
        local = datetime.fromtimestamp(moment, self.zone)
        return (local if self.zone else local.astimezone()).isoformat(timespec="seconds")


class Reboot(Schedule):
    """It has no time of its own: the daemon runs it as it starts."""

    __slots__ = ()


class Once(Schedule):
    __slots__ = ("when",)

    def __init__(self, when: float, zone: tzinfo | None) -> None:
        super().__init__(zone)
        self.when = when

    def next_after(self, moment: float, previous: float | None = None) -> float | None:
        return self.when if moment < self.when else None


class Every(Schedule):
    __slots__ = ("interval", "origin")

    def __init__(self, interval: float, zone: tzinfo | None, origin: float | None = None) -> None:
        super().__init__(zone)
        self.interval = interval
        self.origin = origin  # None: count from when the job is loaded

    def next_after(self, moment: float, previous: float | None = None) -> float | None:
        origin = self.origin
        if origin is None:
            origin = math.floor(moment) if previous is None else previous
        when = origin + max(0, math.floor((moment - origin) / self.interval) + 1) * self.interval
        return when if when > moment + 1e-6 else when + self.interval


class Cron(Schedule):
    """Wall times, placed in a zone.

    A clock change skips some wall times or shows them twice. A job with a fixed hour and minute
    still runs once: when the gap ends, or on the first pass. Any other job follows real time:
    it has no runs in the gap, and runs in both passes.
    """

    __slots__ = ("wall_times",)

    def __init__(self, wall_times: WallTimes, zone: tzinfo | None) -> None:
        super().__init__(zone)
        self.wall_times = wall_times

    def next_after(self, moment: float, previous: float | None = None) -> float | None:
        now = math.floor(moment)
        wall = self._wall(now)
        found = self._first_run(wall, now)
        if self.wall_times.fixed_time:
            return found
        first_pass, second_pass = self._instants(wall)
        if now == first_pass < second_pass:  # this hour will come again
            change = self._change_between(first_pass, second_pass)
            if found is None or found >= change:
                return self._first_run(self._wall(change) - timedelta(seconds=1), change - 1)
        return found

    def _first_run(self, after: datetime, now: int) -> int | None:
        fixed = self.wall_times.fixed_time
        while wall := self.wall_times.next_after(after):
            first, second = self._instants(wall)
            after = wall
            if first > second:  # the clock skips this time
                change = self._change_between(second, first)
                if fixed:
                    return change
                after = self._wall(change) - timedelta(seconds=1)
            elif first > now:
                return first
            elif second > now and not fixed:
                return second
        return None

    def _wall(self, moment: int) -> datetime:
        local = datetime.fromtimestamp(moment, self.zone)
        return datetime(local.year, local.month, local.day, local.hour, local.minute, local.second)

    def _instants(self, wall: datetime) -> tuple[int, int]:
        """By the offsets before and after a clock change (PEP 495). They are equal on other days."""
        placed = datetime.combine(wall, wall.time(), self.zone)  # a quarter of the cost of `replace`
        return int(placed.timestamp()), int(placed.replace(fold=1).timestamp())

    def _change_between(self, before: int, after: int) -> int:
        """The first second with the new offset."""
        start = before
        start_wall = self._wall(before)
        while after - before > 1:
            middle = (before + after) // 2
            if (self._wall(middle) - start_wall).total_seconds() == middle - start:
                before = middle
            else:
                after = middle
        return after


def parse_schedule(text: str, zone: tzinfo | None, now: float, crontab: bool = False, seed: str = "") -> Schedule:
    """`crontab` chooses Debian's reading where tools differ. `seed` decides a random field, such as 15~45."""
    if len(text) > _LONGEST:
        raise Failure(f"a schedule may be {_LONGEST} characters at most")
    words = text.split()
    if words and words[0].upper().startswith(("CRON_TZ=", "TZ=")):
        zone = find_zone(words.pop(0).partition("=")[2])
    if words and words[0].startswith("@"):
        if schedule := _parse_word(words[0].lower(), words[1:], zone, now):
            return schedule
        raise Failure(f"bad schedule '{text}'; the @ words are {', '.join(_WORDS)}, @reboot, @every 5m and @at DATE")
    if len(words) not in (5, 6, 7):
        raise Failure(f"the schedule '{text}' has {len(words)} fields; give five, or six with the seconds first")
    try:
        return _shared_cron(" ".join(words), zone, crontab, if_random(seed, text))
    except Failure as failure:
        raise Failure(f"{failure} in the schedule '{text}'") from None


def schedule_surprises(text: str, crontab: bool) -> list[str]:
    """Where a valid schedule may not do what its author meant."""
    if "@" in text or not ("/" in text or ",*" in text):  # spare the plain ones the work
        return []
    return surprises([word for word in text.split() if "=" not in word], crontab)


@lru_cache(256)
def _shared_cron(fields: str, zone: tzinfo | None, crontab: bool, seed: str) -> Cron:
    """Jobs with one schedule get one object, so that the timetable works out their next time once."""
    return Cron(Fields(fields.split(), crontab, seed), zone)


def _parse_word(word: str, rest: list[str], zone: tzinfo | None, now: float) -> Schedule | None:
    if word in _WORDS and not rest:
        return _shared_cron(_WORDS[word], zone, crontab=True, seed="")
    if word == "@reboot" and not rest:
        return Reboot(zone)
    if word == "@every" and rest:
        has_units = not any(each[-1].isdigit() for each in rest[:-1])  # "1h 30m" is one duration; "1 30m" is not
        seconds = parse_duration("".join(rest) if has_units else " ".join(rest), "@every")
        if seconds:
            return Every(max(1, math.floor(seconds)), zone)  # whole seconds, as in robfig/cron
    if word == "@at" and rest:
        return Once(parse_date(" ".join(rest), now, zone), zone)
    return None
