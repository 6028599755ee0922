"""Period keys and boundaries in the local zone. Pure: the moment is an argument."""

import time

from periodic_tools.core.errors import Failure

# name: (adverb, strftime format of the key, a span that is longer than any such period)
_FREQUENCIES = {
    "hour": ("hourly", "%Y%m%dT%H%z", 3 * 3600),  # the offset tells a repeated hour from the first
    "day": ("daily", "%Y%m%d", 3 * 86400),
    "week": ("weekly", "%Gw%V", 9 * 86400),
    "month": ("monthly", "%Y%m", 33 * 86400),
    "quarter": ("quarterly", "%Yq", 94 * 86400),
    "year": ("yearly", "%Y", 368 * 86400),
}


def frequency_named(word: str) -> str | None:
    word = word.strip().lower()
    for name, (adverb, _, _) in _FREQUENCIES.items():
        if word in (name, adverb):
            return name
    return None


def parse_frequency(word: str) -> str:
    if name := frequency_named(word):
        return name
    raise Failure(f"unknown frequency '{word}'; use one of {', '.join(_FREQUENCIES)}")


def period_key(frequency: str, now: float) -> str:
    local = time.localtime(now)
    key = time.strftime(_FREQUENCIES[frequency][1], local)
    return f"{key}{(local.tm_mon + 2) // 3}" if frequency == "quarter" else key


def next_period_start(frequency: str, now: float) -> int:
    return _edge(frequency, now, 1) + 1


def period_start(frequency: str, now: float) -> int:
    return _edge(frequency, now, -1)


def previous_period_start(frequency: str, now: float) -> int:
    return period_start(frequency, period_start(frequency, now) - 1)


def _edge(frequency: str, now: float, direction: int) -> int:
    """The period's last or first second. Searching by key makes clock changes no special case."""
    key = period_key(frequency, now)
    inside, outside = int(now), int(now) + direction * _FREQUENCIES[frequency][2]
    while abs(outside - inside) > 1:
        middle = (inside + outside) // 2
        if period_key(frequency, middle) == key:
            inside = middle
        else:
            outside = middle
    return inside


def iso_time(moment: float) -> str:
    text = time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(moment))
    return f"{text[:-2]}:{text[-2:]}"
