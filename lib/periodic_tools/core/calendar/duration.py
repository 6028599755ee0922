"""Durations as people write and read them: 90, 30s, 1h30m, 2d."""

from periodic_tools.core.errors import Failure

_LONGEST = 100 * 365 * 86400


def parse_duration(text: str, name: str) -> float:
    """Seconds. `name` is the option or setting that the text came from."""
    word = text.strip()
    try:
        if word.removesuffix("s").replace(".", "", 1).isdigit():
            seconds = float(word.removesuffix("s"))
        else:
            import durationpy

            seconds = durationpy.from_str(word.lower()).total_seconds()
    except ValueError:
        seconds = -1
    if not 0 <= seconds <= _LONGEST:
        raise Failure(f"{name} must be a duration such as 90, 30s, 1h30m or 2d, not '{text}'")
    return seconds


def format_duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{round(seconds, 1):g}s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    day, hour = divmod(hours, 24)
    units = [(day, "d"), (hour, "h"), (minute, "m"), (second, "s")]
    largest = 0 if day else 1 if hour else 2
    return "".join(f"{count}{unit}" for count, unit in units[largest : largest + 2] if count)
