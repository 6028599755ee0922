"""Frequencies: ways to cut time into periods, each with a key. Pure: the moment is an argument.

The six calendar periods are here. Intervals and cron schedules are in windows.py, which is
loaded only for them, since these six are on the timed paths.
"""

import os
import time

from periodic_tools.core.calendar.frequency import Frequency as Frequency
from periodic_tools.core.errors import Failure
lazy from periodic_tools.core.calendar.windows import parse_windows
lazy from periodic_tools.core.calendar.zones import check_tz_variable


class _CalendarPeriod(Frequency):
    def __init__(self, name: str, adverb: str, key_format: str, longer_span: int) -> None:
        super().__init__(name, name, follows_days=name != "hour")
        self.adverb = adverb
        self._key_format = key_format
        self._longer_span = longer_span  # seconds; longer than any such period

    def key(self, now: float) -> str:
        local = time.localtime(now)
        key = time.strftime(self._key_format, local)
        if self.name == "quarter":
            key += str((local.tm_mon + 2) // 3)
        return key

    def start(self, now: float) -> int:
        return self._edge(int(now), outside=int(now) - self._longer_span)

    def next_start(self, now: float) -> int:
        return self._edge(int(now), outside=int(now) + self._longer_span) + 1

    def _edge(self, inside: int, outside: int) -> int:
        """The period's second that is nearest to `outside`. Searching by key makes clock changes no special case."""
        key = self.key(inside)
        while abs(outside - inside) > 1:
            middle = (inside + outside) // 2
            if self.key(middle) == key:
                inside = middle
            else:
                outside = middle
        return inside


_CALENDAR_PERIODS = (
    _CalendarPeriod("hour", "hourly", "%Y%m%dT%H%z", 3 * 3600),  # the offset tells a repeated hour from the first
    _CalendarPeriod("day", "daily", "%Y%m%d", 3 * 86400),
    _CalendarPeriod("week", "weekly", "%Gw%V", 9 * 86400),
    _CalendarPeriod("month", "monthly", "%Y%m", 33 * 86400),
    _CalendarPeriod("quarter", "quarterly", "%Yq", 94 * 86400),
    _CalendarPeriod("year", "yearly", "%Y", 368 * 86400),
)
_BY_WORD = {word: period for period in _CALENDAR_PERIODS for word in (period.name, period.adverb)}
_BY_INTERVAL = {"1h": "hour", "1d": "day", "1w": "week"}


def parse_frequency(text: str) -> Frequency:
    """It also checks TZ, on which every key depends."""
    if zone := os.environ.get("TZ"):
        check_tz_variable(zone)
    if name := frequency_named(text):
        return _BY_WORD[name]
    windows = parse_windows(text)
    if windows is None:
        names = ", ".join(period.name for period in _CALENDAR_PERIODS)
        others = "an interval such as 6h, or a schedule such as '0 3 * * mon-fri'"
        raise Failure(f"unknown frequency '{text}'; use one of {names}, {others}")
    if windows.name in _BY_INTERVAL:
        return _BY_WORD[_BY_INTERVAL[windows.name]]
    return windows


def frequency_named(word: str) -> str | None:
    """The name of the calendar period that the word stands for, such as `day` for `Daily`."""
    period = _BY_WORD.get(word.strip().lower())
    return period.name if period else None


def iso_time(moment: float) -> str:
    text = time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(moment))
    return f"{text[:-2]}:{text[-2:]}"
