"""Cron fields against wall-clock times, which know no zone. Pure.

Fields are parsed and days are found through caches, so thousands of jobs share a few of each.
"""

from bisect import bisect_left
from datetime import date, datetime, timedelta
from functools import lru_cache

from periodic_tools.core.calendar.terms import DAY, HOUR, MINUTE, MONTH, SECOND, WEEKDAY, YEAR, FieldKind
from periodic_tools.core.errors import Failure

_KINDS = (SECOND, MINUTE, HOUR, DAY, MONTH, WEEKDAY, YEAR)
_ONE_SECOND = timedelta(seconds=1)
_ONE_DAY = timedelta(days=1)
_YEARS_TO_SEARCH = 50  # 29 February on a given weekday can be 40 years away
_LAST_YEAR = 9998  # datetime ends with the next
_LAST = -1  # as a day of the month, or as the N of "the Nth Friday"


class WallTimes:
    """A set of times on the wall clock."""

    __slots__ = ("fixed_time",)
    fixed_time: bool  # each counts once, even if a clock change skips or repeats it

    def next_after(self, wall: datetime) -> datetime | None:
        raise NotImplementedError


class Fields(WallTimes):
    __slots__ = ("_days", "hours", "minutes", "seconds", "years")

    def __init__(self, words: list[str], crontab: bool, seed: str = "") -> None:
        """Five words; six with the second first; seven with the year last too."""
        second, minute, hour, day, month, weekday, year = seven_words(words)
        self.seconds = _values(SECOND, second, if_random(seed, second), may_wrap=crontab)
        self.minutes = _values(MINUTE, minute, if_random(seed, minute), may_wrap=crontab)
        self.hours = _values(HOUR, hour, if_random(seed, hour), may_wrap=True)
        self._days = _days(day, month, weekday, if_random(seed, day + month + weekday), crontab)
        self.years = () if year in ("*", "?") else _values(YEAR, year, if_random(seed, year), may_wrap=False)
        self.fixed_time = _is_fixed(minute) and _is_fixed(hour)

    def meaning(self) -> str:
        """The same text for equivalent spellings. Stored names are made from it, so it must not change."""
        return f"{self.seconds} {self.minutes} {self.hours} {self._days.meaning()} {self.fixed_time}"

    def next_after(self, wall: datetime) -> datetime | None:
        start = wall + _ONE_SECOND
        day = self._first_day(start.date())
        if day == start.date():
            if time := self._first_time(start.hour, start.minute, start.second):
                return datetime(day.year, day.month, day.day, *time)
            day = self._first_day(day + _ONE_DAY)
        if day is None:
            return None
        return datetime(day.year, day.month, day.day, self.hours[0], self.minutes[0], self.seconds[0])

    def _first_day(self, earliest: date) -> date | None:
        day = _first_day(self._days, earliest)
        while day and self.years and day.year not in self.years:
            if day.year > self.years[-1]:
                return None
            year = self.years[bisect_left(self.years, day.year)]
            day = _first_day(self._days, date(year, 1, 1))
        return day

    def _first_time(self, from_hour: int, from_minute: int, from_second: int) -> tuple[int, int, int] | None:
        for hour in _from(self.hours, from_hour):
            for minute in _from(self.minutes, from_minute if hour == from_hour else 0):
                is_same_minute = hour == from_hour and minute == from_minute
                if seconds := _from(self.seconds, from_second if is_same_minute else 0):
                    return hour, minute, seconds[0]
        return None


class _Days:
    """The three fields that choose dates."""

    def __init__(self, day: str, month: str, weekday: str, seed: str, crontab: bool) -> None:
        self.months = _values(MONTH, month, seed, may_wrap=True)
        self._both_must_match = _is_open(day, crontab) or _is_open(weekday, crontab)
        self._days: set[int] = set()
        self._workdays_near: set[int] = set()  # 15W, LW
        self._weekdays: set[int] = set()
        self._nth_weekdays: set[tuple[int, int]] = set()  # 5#3, 5L
        try:
            for term in day.lower().split(","):
                self._add_day(term, seed)
        except ValueError:
            raise _bad(DAY, day) from None
        try:
            for term in weekday.lower().split(","):
                self._add_weekday(term, seed)
        except ValueError:
            raise _bad(WEEKDAY, weekday) from None

    def _add_day(self, term: str, seed: str) -> None:
        if term == "l":
            self._days.add(_LAST)
        elif term == "lw":
            self._workdays_near.add(_LAST)
        elif term.endswith("w"):
            self._workdays_near.add(DAY.value(term[:-1]))
        else:
            self._days.update(DAY.values(term, seed))

    def _add_weekday(self, term: str, seed: str) -> None:
        weekday, hash_sign, nth = term.partition("#")
        if hash_sign and nth in ("1", "2", "3", "4", "5"):
            self._nth_weekdays.add((WEEKDAY.value(weekday) % 7, int(nth)))
        elif term.endswith("l"):
            self._nth_weekdays.add((WEEKDAY.value(term[:-1]) % 7, _LAST))
        else:
            self._weekdays.update(WEEKDAY.values(term, seed))

    def meaning(self) -> str:
        sets = (self._days, self._workdays_near, self._weekdays, self._nth_weekdays)
        return f"{self.months} {[sorted(each) for each in sets]} {self._both_must_match}"

    def first_in_month(self, earliest: date, length: int) -> date | None:
        """`length` is the number of days in that month."""
        for day in range(earliest.day, length + 1):
            candidate = earliest.replace(day=day)
            by_day = self._matches_day(candidate, length)
            by_weekday = self._matches_weekday(candidate, length)
            if (by_day and by_weekday) if self._both_must_match else (by_day or by_weekday):
                return candidate
        return None

    def _matches_day(self, candidate: date, length: int) -> bool:
        if candidate.day in self._days or (candidate.day == length and _LAST in self._days):
            return True
        for near in self._workdays_near:
            day = length if near == _LAST else near
            if day <= length and candidate.day == _nearest_workday(candidate.replace(day=day), length):
                return True
        return False

    def _matches_weekday(self, candidate: date, length: int) -> bool:
        weekday = candidate.isoweekday() % 7
        if weekday in self._weekdays or (weekday, (candidate.day + 6) // 7) in self._nth_weekdays:
            return True
        return candidate.day + 7 > length and (weekday, _LAST) in self._nth_weekdays


_days = lru_cache(4096)(_Days)


def seven_words(words: list[str]) -> list[str]:
    if len(words) == 5:
        return ["0", *words, "*"]
    return [*words, "*"] if len(words) == 6 else words


def surprises(words: list[str], crontab: bool) -> list[str]:
    """Where valid fields may not do what their author meant."""
    fields = seven_words(words)
    found = [_step_surprise(kind, text) for kind, text in zip(_KINDS, fields, strict=True) if "/" in text]
    if crontab:
        found.append(_day_surprise(fields[_KINDS.index(DAY)], fields[_KINDS.index(WEEKDAY)]))
    return [each for each in found if each]


@lru_cache(4096)
def _step_surprise(kind: FieldKind, text: str) -> str:
    steps = [int(term.partition("/")[2] or 1) for term in text.split(",")]
    if max(steps) <= kind.size:
        return ""
    return (
        f"the step in '{text}' is longer than the {kind.name} field, so only its first value counts;"
        " for a long interval, write one such as @every 90m"
    )


@lru_cache(4096)
def _day_surprise(day: str, weekday: str) -> str:
    both_here = _is_open(day, crontab=True) or _is_open(weekday, crontab=True)
    both_elsewhere = _is_open(day, crontab=False) or _is_open(weekday, crontab=False)
    if both_here and not both_elsewhere:
        return (
            f"a day must match both '{day}' and '{weekday}', as in Debian's cron and cronie;"
            " supercronic and busybox run the job when either matches"
        )
    if both_elsewhere and not both_here:
        return (
            f"a day may match either '{day}' or '{weekday}', as in Debian's cron and cronie,"
            " so every day does; write a plain * for the field that should not count"
        )
    if day.startswith("*/") and day != "*/1":
        return f"'{day}' counts days from the 1st here, but from 0 in busybox; write '1-31{day[1:]}' to say so"
    return ""


@lru_cache(4096)
def _values(kind: FieldKind, text: str, seed: str, may_wrap: bool) -> tuple[int, ...]:
    values: set[int] = set()
    for term in text.lower().split(","):
        try:
            named = kind.values(term, seed)
            if not may_wrap and "-" in term:
                first, last = term.partition("/")[0].split("-")
                if kind.value(first) > kind.value(last):
                    raise ValueError
        except ValueError:
            raise _bad(kind, text) from None
        values.update(named)
    return tuple(sorted(values))


@lru_cache(4096)
def _first_day(days: _Days, earliest: date) -> date | None:
    last_year = min(earliest.year + _YEARS_TO_SEARCH, _LAST_YEAR)
    while earliest.year <= last_year:
        next_month = (earliest.replace(day=1) + 31 * _ONE_DAY).replace(day=1)
        length = (next_month - _ONE_DAY).day
        if earliest.month in days.months and (day := days.first_in_month(earliest, length)):
            return day
        earliest = next_month
    return None


def if_random(seed: str, text: str) -> str:
    """Any other text goes without the seed, so that jobs share its place in the caches."""
    return seed if "~" in text else ""


def _nearest_workday(day: date, length: int) -> int:
    """Monday to Friday, and never in another month."""
    if day.isoweekday() == 6:
        return day.day - 1 if day.day > 1 else 3
    if day.isoweekday() == 7:
        return day.day + 1 if day.day < length else day.day - 2
    return day.day


def _is_open(text: str, crontab: bool) -> bool:
    """Whether this day field lets the other one decide. If neither does, a match of either is enough."""
    if crontab:  # Debian's cron looks at the first character alone
        return text.startswith(("*", "?"))
    return any(term in ("*", "*/1") for term in text.replace("?", "*").split(","))


@lru_cache(4096)
def _is_fixed(text: str) -> bool:
    start, slash, _ = text.partition("/")
    is_open_step = slash and start.isdigit()
    return not (is_open_step or text.startswith(("*", "?")))


def _from(values: tuple[int, ...], least: int) -> tuple[int, ...]:
    return values[bisect_left(values, least) :]


def _bad(kind: FieldKind, text: str) -> Failure:
    return Failure(f"bad {kind.name} '{text}'")
