"""The rules for clock changes, by looking at every minute. It shares nothing with the code under test."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

ZONES = [
    "America/New_York", "Australia/Lord_Howe", "America/Santiago", "America/Havana", "Africa/Cairo",
    "Antarctica/Troll", "Africa/Casablanca", "Europe/Dublin", "Pacific/Chatham", "America/St_Johns",
    "America/Nuuk", "Asia/Beirut", "Asia/Gaza", "Atlantic/Azores", "Europe/Berlin", "Australia/Adelaide",
    "Asia/Kathmandu", "Pacific/Kiritimati", "Pacific/Apia", "UTC",
]  # fmt: skip
MINUTES = {"0": {0}, "15": {15}, "30,59": {30, 59}, "*/20": {0, 20, 40}, "*": set(range(60))}
HOURS = {"0": {0}, "1": {1}, "2": {2}, "1-3": {1, 2, 3}, "23": {23}, "*/2": set(range(0, 24, 2)), "*": set(range(24))}
WEEKDAYS = {"*": set(range(7)), "SUN": {6}, "5-6": {4, 5}}


def walls(zone, start, end):
    moments = range(start, end, 60)
    return [(moment, datetime.fromtimestamp(moment, ZoneInfo(zone)).replace(tzinfo=None)) for moment in moments]


def scan(minutes, minute, hour, weekday):
    def matches(wall):
        return wall.minute in MINUTES[minute] and wall.hour in HOURS[hour] and wall.weekday() in WEEKDAYS[weekday]

    if "*" in minute + hour:
        return [moment for moment, wall in minutes[1:] if matches(wall)]
    runs, furthest = [], minutes[0][1]
    for moment, wall in minutes[1:]:
        newly_passed = range(1, (wall - furthest) // timedelta(minutes=1) + 1)
        if any(matches(furthest + timedelta(minutes=step)) for step in newly_passed):
            runs.append(moment)
        furthest = max(furthest, wall)
    return runs


def changes(zone, year):
    """The start of each UTC day in which the zone's offset changes, or else New Year."""
    first = int(datetime(year, 1, 1, tzinfo=ZoneInfo("UTC")).timestamp())
    days = range(first, first + 366 * 86400, 86400)
    offsets = [datetime.fromtimestamp(day, ZoneInfo(zone)).utcoffset() for day in days]
    return [day for day, before, after in zip(days, offsets, offsets[1:], strict=False) if before != after] or [first]
