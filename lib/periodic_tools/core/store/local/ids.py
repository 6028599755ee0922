"""Many IDs at once: as lines of a journal, and as a set that stays small."""

from itertools import groupby, islice
from operator import lt
lazy from collections.abc import Iterator

_RUN = 1 << 18
_MOST_LOOSE = 1_100_000
_MOST_LOOSE_ONCE_PACKED = 100_000
_BUCKETS = 1 << 18


def encode_lines(ids: list[bytes]) -> bytes:
    """A line for each, with backslash and newline escaped."""
    text = b"\n".join(ids) + b"\n"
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


class Ascending:
    """IDs that have come in ascending order, as from seq(1) or sort(1). None can have come twice.

    To see that takes a third of the time that a set does, and they are kept as text.
    """

    def __init__(self) -> None:
        self._taken = bytearray()
        self._undone = bytearray()
        self._last = b""
        self._by_bytes = True
        self._by_length = True  # and then by bytes, as numbers are ordered

    def take(self, ids: list[bytes]) -> bool:
        """False if they break the order. They are then not taken, and this object's use has ended."""
        if not ids:
            return True
        text = b"\0".join(ids) + b"\0"
        ascends = self._last < ids[0] and _ascends(ids)
        self._by_bytes = self._by_bytes and ascends
        if self._by_length and not (ascends and _all_have_length(text, len(ids), len(self._last))):
            runs = [list(run) for _, run in groupby([self._last, *ids], len)]
            lengths = [len(run[0]) for run in runs]
            self._by_length = lengths == sorted(lengths) and all(map(_ascends, runs))
        if not (self._by_bytes or self._by_length):
            return False
        self._last = ids[-1]
        self._taken += text
        return True

    def release_undone(self, ids: list[bytes]) -> None:
        self._undone += b"\0".join([*ids, b""])

    def unreleased(self, done: IdSet) -> set[bytes]:
        found: set[bytes] = set()
        for ids in _runs(self._taken):
            found |= set(ids) - done.among(ids)
        return found.difference(*_runs(self._undone))


def _ascends(ids: list[bytes]) -> bool:
    return all(map(lt, ids, islice(ids, 1, None), strict=False))


def _all_have_length(text: bytes, count: int, length: int) -> bool:
    """The text is `count` IDs that each end in NUL, and hold no other. So we need only see where those NULs are."""
    return text[length :: length + 1] == bytes(count)


def _runs(text: bytearray) -> Iterator[list[bytes]]:
    start = 0
    while start < len(text):
        end = text.find(b"\0", min(start + _RUN, len(text) - 1))
        yield bytes(text[start:end]).split(b"\0")
        start = end + 1


def _lines(ids: list[bytes]) -> list[bytes]:
    return encode_lines(ids).split(b"\n")[:-1]
