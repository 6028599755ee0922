"""The text of one cron field, as the values that it names. Pure.

A field is a list of terms, such as `1-5,10,20-40/5`. This reads the terms of Debian's cron, cronie,
busybox, supercronic and RoadRunner together. It uses neither `re` nor a cron library, since importing
one takes longer than all the rest of a call to pp_every.
"""

from periodic_tools.core.names import digest


class FieldKind:
    def __init__(self, name: str, first: int, last: int, words: str = "") -> None:
        self.name = name
        self.first = first
        self.last = last
        self.size = last - first + 1
        self._words = words.split()

    def has_name(self, text: str) -> bool:
        return len(text) >= 3 and any(word.startswith(text) for word in self._words)

    def value(self, text: str) -> int:
        """A number, or three or more letters of a name. Like all here, it raises ValueError."""
        if text.isascii() and text.isdigit():
            is_sunday = self is WEEKDAY and int(text) == 7
            if is_sunday or self.first <= int(text) <= self.last:
                return int(text)
        elif len(text) >= 3:
            for number, word in enumerate(self._words, self.first):
                if word.startswith(text):
                    return number
        raise ValueError

    def values(self, term: str, seed: str = "") -> list[int]:
        """`seed` decides which value a random range, such as 15~45, stands for."""
        span, slash, step_text = term.partition("/")
        step = _step(step_text) if slash else 1
        if "~" in span:
            first, _, last = span.partition("~")
            choices = self._range(first or str(self.first), last or str(self.last))
            draw = int(digest(f"{seed} {self.name} {term}", 4), 16)
            if slash:
                return choices[draw % min(step, len(choices)) :: step]
            return [choices[draw % len(choices)]]
        if span in ("*", "?"):
            return list(range(self.first, self.last + 1, step))
        first, dash, last = span.partition("-")
        if not dash:
            last = str(self.last) if slash else first
        return self._range(first, last)[::step]

    def _range(self, first_text: str, last_text: str) -> list[int]:
        """One that runs backwards, such as 22-2, goes round the end."""
        first = self.value(first_text)
        last = self.value(last_text)
        if last < first:
            last += self.size
        return [self.first + (each - self.first) % self.size for each in range(first, last + 1)]


SECOND = FieldKind("second", 0, 59)
MINUTE = FieldKind("minute", 0, 59)
HOUR = FieldKind("hour", 0, 23)
DAY = FieldKind("day of month", 1, 31)
MONTH = FieldKind(
    "month", 1, 12, "january february march april may june july august september october november december"
)
WEEKDAY = FieldKind("day of week", 0, 6, "sunday monday tuesday wednesday thursday friday saturday")
YEAR = FieldKind("year", 1970, 2199)


def _step(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text)):
        raise ValueError
    return int(text)
