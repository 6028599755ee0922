"""Dates as people type them. A date with two readings is refused."""

import re
import warnings
from datetime import datetime, timedelta, tzinfo

from dateutil import parser
from dateutil.relativedelta import relativedelta

from periodic_tools.core.errors import Failure

_DAYS_AHEAD = {"yesterday": -1, "today": 0, "tomorrow": 1}
_LAST_MOMENT = 253_000_000_000  # leaves room for one more period before the year 10000
_RELATIVE = re.compile(r"(?:now\s*)?(?P<sign>[+-]?)\s*(?P<count>\d+)\s*(?P<unit>[a-z]+)(?P<ago>\s+ago)?", re.I)
_SECONDS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_CALENDAR_STEPS = {
    "d": relativedelta(days=1),
    "day": relativedelta(days=1),
    "w": relativedelta(weeks=1),
    "week": relativedelta(weeks=1),
    "month": relativedelta(months=1),
    "year": relativedelta(years=1),
}
# dateutil would skip a leading sign, and read "1 hour" as one o'clock.
_MISREAD = re.compile(r"^[+-]|\d\s*(h|hours?|m|minutes?|s|seconds?)(?![a-z])", re.I)


def parse_date(text: str, now: float, zone: tzinfo | None = None) -> float:
    """Seconds since the epoch. A date without an offset is in `zone`, by default the local one."""
    try:
        moment = _read(text.strip(), now, zone)
        if not 0 <= moment < _LAST_MOMENT:
            raise ValueError
    except parser.UnknownTimezoneWarning:
        raise Failure(f"unknown zone in the date '{text}'; give an offset, such as +01:00") from None
    except ValueError, ArithmeticError:
        raise Failure(
            f"cannot read the date '{text}'; write it as 2027-03-04, 2027-03-04T15:30 or '-2 hours'"
        ) from None
    return moment


def _read(text: str, now: float, zone: tzinfo | None) -> float:
    if text.lower() == "now":
        return now
    if re.fullmatch(r"@\d+(\.\d+)?|1\d{9}", text):
        return float(text.lstrip("@"))
    relative = _RELATIVE.fullmatch(text)
    if relative and bool(relative["sign"]) != bool(relative["ago"]):
        count = int(relative["count"])
        return _moved(now, count if relative["sign"] == "+" else -count, relative["unit"], zone)
    if re.fullmatch(r"[\d.]{0,6}", text) or _MISREAD.search(text):  # is 202703 a day, a month's key or a time?
        raise ValueError
    today = datetime.fromtimestamp(now, zone).replace(hour=0, minute=0, second=0, microsecond=0, tzinfo=None)
    word, _, time_of_day = text.partition(" ")
    if word.lower() in _DAYS_AHEAD:
        day = today + timedelta(days=_DAYS_AHEAD[word.lower()])
        if time_of_day and not re.match(r"\s*(at\s+)?\d+(:|\s*[ap]\.?m)", time_of_day, re.I):
            raise ValueError
        reading = _only_reading(time_of_day or "00:00", day)
    else:
        reading = _only_reading(text, today)
    return reading.replace(tzinfo=reading.tzinfo or zone).timestamp()


def _moved(now: float, count: int, unit: str, zone: tzinfo | None) -> float:
    """Days and longer units keep the time of day across a clock change."""
    if unit == "M" or unit.lower() == "ms":  # months or minutes? And ms is no plural
        raise ValueError
    unit = unit.lower().removesuffix("s") or "s"
    if unit in _SECONDS:
        return now + count * _SECONDS[unit]
    if unit in _CALENDAR_STEPS:
        return (datetime.fromtimestamp(now, zone) + _CALENDAR_STEPS[unit] * count).timestamp()
    raise ValueError


def _only_reading(text: str, today: datetime) -> datetime:
    text = re.sub(r"(?i)\b(?:UTC|GMT)(?=[+-]\d)", "", text)  # dateutil would invert the sign of UTC+3
    with warnings.catch_warnings():
        warnings.simplefilter("error", parser.UnknownTimezoneWarning)
        # A month without a day means its first, and not today's number.
        names_month = len({parser.parse(text, default=datetime(2000, month, 1)).month for month in (1, 7)}) == 1
        default = today.replace(day=1) if names_month else today
        readings = {parser.parse(text, default=default, yearfirst=True)}
        if not re.match(r"\d{4}", text):  # dateutil lets dayfirst swap the fields of an ISO date too
            readings.add(parser.parse(text, default=default))
            readings.add(parser.parse(text, default=default, dayfirst=True))
    if len(readings) > 1:
        choices = " or ".join(sorted(reading.date().isoformat() for reading in readings))
        raise Failure(f"the date '{text}' is ambiguous; write {choices}")
    return readings.pop()
