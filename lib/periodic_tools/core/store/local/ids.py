"""Many IDs at once: as lines of a journal, and as a set that stays small."""

from __future__ import annotations

_MOST_LOOSE = 1_100_000
_MOST_LOOSE_ONCE_PACKED = 100_000
_BUCKETS = 1 << 18


def encode_lines(ids: list[bytes]) -> bytes:
    """A line for each, with backslash and newline escaped."""
    text = b"\n".join([*ids, b""])
    if b"\\" not in text and text.count(b"\n") == len(ids):
        return text
    return b"".join([id.replace(b"\\", b"\\\\").replace(b"\n", b"\\n") + b"\n" for id in ids])


def decode_lines(text: bytes) -> list[bytes]:
    """A last line without its newline is left out."""
    lines = text.split(b"\n")
    lines.pop()
    if b"\\" not in text:
        return lines
    return [b"\\".join([piece.replace(b"\\n", b"\n") for piece in line.split(b"\\\\")]) for line in lines]


class IdSet:
    """A Python set is the quickest, but takes 100 bytes an ID. So past a million, IDs are packed.

    A packed ID is a line in one of many buckets, chosen by its hash. It takes its length plus one.
    """

    def __init__(self) -> None:
        self._loose: set[bytes] = set()
        self._buckets: list[bytes] = []

    def add(self, ids: list[bytes]) -> None:
        self._loose.update(ids)
        if len(self._loose) > (_MOST_LOOSE_ONCE_PACKED if self._buckets else _MOST_LOOSE):
            self._pack()

    def among(self, ids: list[bytes]) -> set[bytes]:
        found = self._loose.intersection(ids)
        if buckets := self._buckets:
            lines = zip(ids, _lines(ids), strict=True)
            # `in` would first try to read the line as a number, which takes longer than the search.
            found.update([id for id, line in lines if buckets[hash(id) % _BUCKETS].find(b"\n%b\n" % line) >= 0])
        return found

    def _pack(self) -> None:
        if not self._buckets:
            self._buckets = [b"\n"] * _BUCKETS
        buckets = self._buckets
        loose = list(self._loose)
        self._loose = set()
        while ids := loose[-_MOST_LOOSE_ONCE_PACKED:]:
            del loose[-_MOST_LOOSE_ONCE_PACKED:]
            for id, line in zip(ids, _lines(ids), strict=True):
                buckets[hash(id) % _BUCKETS] += line + b"\n"


def _lines(ids: list[bytes]) -> list[bytes]:
    return encode_lines(ids).split(b"\n")[:-1]
