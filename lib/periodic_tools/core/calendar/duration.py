"""Durations as people write and read them: 90, 30s, 1h30m, 2d."""

lazy import durationpy

from periodic_tools.core.errors import Failure

_LONGEST = 100 * 365 * 86400
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def parse_duration(text: str, name: str) -> float:
    """Seconds. `name` is the option or setting that the text came from."""
    word = text.strip()
    if _may_mean_months(word):
        raise Failure(f"{name} is ambiguous: '{text}' may mean minutes or months; write m for minutes, or d for days")
    try:
        seconds = _read(word.lower())
    except ValueError:
        seconds = -1
    if not 0 <= seconds <= _LONGEST:
        raise Failure(f"{name} must be a duration such as 90, 30s, 1h30m or 2d, not '{text}'")
    return seconds


def _may_mean_months(word: str) -> bool:
    """1M is a month to systemd, and durationpy reads 1mm as one. In 1H30M the hours settle it."""
    units = "".join(letter if letter.isalpha() else " " for letter in word).split()
    lower_units = [unit.lower() for unit in units]
    return "mm" in lower_units or ("M" in units and "h" not in lower_units and "s" not in lower_units)


def _read(word: str) -> float:
    number = word.rstrip("smhdw")
    unit = word[len(number) :]
    if unit in _UNITS and number.replace(".", "", 1).isdigit():  # most are this simple, and durationpy imports re
        return float(number) * _UNITS[unit]
    return durationpy.from_str(word).total_seconds()


def format_duration(seconds: float) -> str:
    """Its two largest units."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{round(seconds, 1):g}s"
    left = round(seconds)
    parts: list[str] = []
    for unit in "dhms":
        count, left = divmod(left, _UNITS[unit])
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2])
