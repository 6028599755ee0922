"""Cron fields against wall-clock times, which know no zone. Pure.

cronsim reads the fields and finds the days. Both are cached by text, so thousands of jobs
share a few parsed fields.
"""

import re
from bisect import bisect_left
from datetime import date, datetime, timedelta
from functools import lru_cache

from cronsim import CronSim, CronSimError

from periodic_tools.core.errors import Failure

_NAMES = ("second", "minute", "hour", "day of month", "month", "day of week")
_ANY_DAY = datetime(2000, 1, 1)
_SECOND = timedelta(seconds=1)
_YEARS = range(1970, 2200)


class Fields:
    __slots__ = ("_days", "_hours", "_minutes", "_seconds", "_years", "fixed_time")

    def __init__(self, words: list[str], debian: bool) -> None:
        """Five words; six with seconds first; seven with the year last too."""
        second, minute, hour, day, month, weekday, *year = ["0", *words] if len(words) == 5 else words
        self._seconds, self._minutes, self._hours = _values(0, second), _values(1, minute), _values(2, hour)
        self._days = _day_rule(day, month, weekday, debian)
        self._years = _years(year[0]) if year and year[0] not in "*?" else None
        self.fixed_time = _is_fixed(minute) and _is_fixed(hour)

    def next_after(self, wall: datetime) -> datetime | None:
        start = wall + _SECOND
        day = self._first_day(start.date())
        if day == start.date():
            if time := self._first_time(start.hour, start.minute, start.second):
                return datetime(day.year, day.month, day.day, *time)
            day = self._first_day(day + timedelta(days=1))
        if day is None:
            return None
        return datetime(day.year, day.month, day.day, self._hours[0], self._minutes[0], self._seconds[0])

    def _first_day(self, earliest: date) -> date | None:
        while (day := _first_day(self._days, earliest)) and self._years and day.year not in self._years:
            if day.year > self._years[-1]:
                return None
            earliest = date(self._years[bisect_left(self._years, day.year)], 1, 1)
        return day

    def _first_time(self, hour: int, minute: int, second: int) -> tuple[int, int, int] | None:
        for h in self._hours[bisect_left(self._hours, hour) :]:
            for m in self._minutes[bisect_left(self._minutes, minute if h == hour else 0) :]:
                at = bisect_left(self._seconds, second if (h, m) == (hour, minute) else 0)
                if at < len(self._seconds):
                    return h, m, self._seconds[at]
        return None


@lru_cache(4096)
def _is_fixed(text: str) -> bool:
    return not re.match(r"[*?]|\d+/", text)


def _parse(position: int, text: str) -> CronSim:
    words = ["0", "0", "0", "1", "1", "0"]
    words[position] = text
    try:
        return CronSim(" ".join(words), _ANY_DAY)
    except (CronSimError, TypeError):
        raise Failure(f"bad {_NAMES[position]} '{text}'") from None


@lru_cache(4096)
def _values(position: int, text: str) -> tuple[int, ...]:
    parsed = _parse(position, text.replace("?", "*"))
    return tuple(sorted((parsed.seconds, parsed.minutes, parsed.hours)[position]))


@lru_cache(4096)
def _day_field(position: int, text: str, debian: bool) -> str:
    """Spell the field so that cronsim, which follows Debian, gives it the right meaning."""
    text = text.upper().replace("?", "*")
    _parse(position, re.sub(r"-SUN\b", "-7", text))
    if position == 5:
        text = re.sub(r"(?<!SUN)(?<!0)-SUN\b", "-7", text)
        text = re.sub(r"(^|,)([0-6]|[A-Z]{3})/", r"\1\2-6/", text)  # MON/2 must not reach Sunday as 7
    if not debian and position != 4:  # robfig/cron: only a star without a real step leaves the day open
        whole = "1-31" if position == 3 else "0-6"
        text = "*" if {"*", "*/1"} & set(text.split(",")) else text.replace("*", whole)
    _parse(position, text)
    return text


@lru_cache(4096)
def _day_rule(day: str, month: str, weekday: str, debian: bool) -> str:
    return f"0 0 {_day_field(3, day, debian)} {_day_field(4, month, debian)} {_day_field(5, weekday, debian)}"


@lru_cache(4096)
def _first_day(rule: str, earliest: date) -> date | None:
    try:
        return next(CronSim(rule, datetime(earliest.year, earliest.month, earliest.day) - _SECOND)).date()
    except (CronSimError, StopIteration, OverflowError, ValueError):  # 30 February, or past the year 9999
        return None


def _years(text: str) -> tuple[int, ...]:
    years: set[int] = set()
    for term in text.split(","):
        if not (found := re.fullmatch(r"(?:\*|(\d{4})(?:-(\d{4}))?)(?:/([1-9]\d{0,2}))?", term, re.ASCII)):
            raise Failure(f"bad year '{text}'")
        first = int(found[1] or _YEARS[0])
        last = int(found[2] or (first if found[1] and not found[3] else _YEARS[-1]))
        if not _YEARS[0] <= first <= last <= _YEARS[-1]:
            raise Failure(f"bad year '{text}'; use {_YEARS[0]} to {_YEARS[-1]}")
        years.update(range(first, last + 1, int(found[3] or 1)))
    return tuple(sorted(years))
