"""Dates as people type them. A date with two readings is refused."""

import re
import warnings
from datetime import datetime, timedelta, tzinfo

from dateutil import parser

from periodic_tools.core.errors import Failure

_DAYS_AHEAD = {"yesterday": -1, "today": 0, "tomorrow": 1}
_LAST_MOMENT = 253_000_000_000  # leaves room for one more period before the year 10000


def parse_date(text: str, now: float, zone: tzinfo | None = None) -> float:
    """Seconds since the epoch. A date without an offset is in `zone`, by default the local one."""
    try:
        moment = _read(text.strip(), now, zone)
        if not 0 <= moment < _LAST_MOMENT:
            raise ValueError
    except parser.UnknownTimezoneWarning:
        raise Failure(f"unknown zone in the date '{text}'; give an offset, such as +01:00") from None
    except (ValueError, ArithmeticError):
        raise Failure(f"cannot read the date '{text}'; write it as 2027-03-04 or 2027-03-04T15:30") from None
    return moment


def _read(text: str, now: float, zone: tzinfo | None) -> float:
    if text.lower() == "now":
        return now
    if re.fullmatch(r"@\d+(\.\d+)?|1\d{9}", text):
        return float(text.lstrip("@"))
    if re.fullmatch(r"\d{0,6}", text):  # a day, a year, a month's key or a time?
        raise ValueError
    midnight = datetime.fromtimestamp(now, zone).replace(hour=0, minute=0, second=0, microsecond=0, tzinfo=None)
    word, _, rest = text.partition(" ")
    if word.lower() in _DAYS_AHEAD:
        midnight += timedelta(days=_DAYS_AHEAD[word.lower()])
        text = rest or "00:00"
    text = re.sub(r"(?i)\b(?:UTC|GMT)(?=[+-]\d)", "", text)  # dateutil would invert the sign of UTC+3
    # dateutil lets dayfirst swap the fields of an ISO date too.
    orders = [(False, True)] if re.match(r"\d{4}", text) else [(False, False), (True, False), (False, True)]
    with warnings.catch_warnings():
        warnings.simplefilter("error", parser.UnknownTimezoneWarning)
        readings = {parser.parse(text, default=midnight, dayfirst=d, yearfirst=y) for d, y in orders}
    if len(readings) > 1:
        choices = " or ".join(sorted(reading.date().isoformat() for reading in readings))
        raise Failure(f"the date '{text}' is ambiguous; write {choices}")
    (reading,) = readings
    return reading.replace(tzinfo=reading.tzinfo or zone).timestamp()
