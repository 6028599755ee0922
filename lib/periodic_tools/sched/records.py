"""Cutting a stream of bytes into records: lines, words, or whatever a separator ends. Pure."""

import os
from codecs import BOM_UTF8
lazy import re

from periodic_tools.core.errors import Failure

LONGEST_RECORD = 128_000  # the kernel's limit for one argument is 131,072 bytes
LINES = b"\n"
NULS = b"\0"
WORDS = b""  # any white space
_WHITE_SPACE = [b"\n", b" ", b"\t", b"\r", b"\v", b"\f"]


class Cutter:
    """`feed` makes chunks of whole records, which are cheap to keep. `records` opens a chunk when it is needed.

    Bad input sets `failure`. The whole records before it are still handed out.
    """

    def __init__(self, separator: bytes) -> None:
        self._separator = separator
        self._ends = _WHITE_SPACE if separator == WORDS else [separator]
        self._rest = b""
        self._at_start = True
        self.failure: Failure | None = None

    def feed(self, data: bytes) -> bytes:
        """The records that this data completes. Empty data ends the stream, and no data is longer than a record."""
        text = self._rest + data
        if self._separator != NULS and NULS in data:
            self.failure = Failure("the input holds a NUL byte; use -0 for such a list, or save UTF-16 text as UTF-8")
            text = text[: text.index(NULS)]
        if len(text) > LONGEST_RECORD and not self._whole(text[: LONGEST_RECORD + 1]):
            self.failure = too_long(text)
            return b""
        if self._separator == LINES and self._at_start and not data and b"\r" in text[:-1]:
            self.failure = Failure("the input's lines end in CR alone; convert it with mac2unix")
            return b""
        cut = self._whole(text) if data else len(text)
        chunk = text[:cut]
        self._rest = text[cut:]
        if chunk and self._at_start and self._separator != NULS:
            chunk = chunk.removeprefix(BOM_UTF8)
            self._at_start = False
        return chunk

    def estimate(self, chunk: bytes) -> int:
        """The number of records, if none is blank."""
        if self._separator == WORDS:
            return len(chunk.split())
        return chunk.count(self._separator) or 1

    def pieces(self, chunk: bytes) -> list[bytes]:
        """The blank records too, so that lines can be counted."""
        if self._separator == WORDS:
            return chunk.split()
        if self._separator == LINES and b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").removesuffix(b"\r")
        return chunk.removesuffix(self._separator).split(self._separator)

    def records(self, chunk: bytes) -> list[bytes]:
        if self._separator != LINES:
            return list(filter(None, self.pieces(chunk)))
        if any(blank in chunk for blank in _WHITE_SPACE[1:]):
            return list(filter(bytes.strip, self.pieces(chunk)))
        return chunk.split()

    def _whole(self, text: bytes) -> int:
        """The length of the whole records at the start."""
        return max((text.rfind(end) + len(end) for end in self._ends if end in text), default=0)


def too_long(record: bytes) -> Failure:
    return Failure(f"an ID may be {LONGEST_RECORD} bytes at most: {os.fsdecode(record[:30])}...")


def parse_separator(text: str) -> bytes:
    """The operand of -d: one character, or an escape such as \\t, \\0, \\054 or \\x2c."""
    if len(text) == 1:
        return os.fsencode(text)
    if not re.fullmatch(r"\\([abfnrtv\\]|[0-3]?[0-7]{1,2}|x[0-9a-fA-F]{2})", text):
        raise Failure(f"--delimiter must be one character, or an escape such as \\t or \\x2c, not '{text}'")
    return text.encode().decode("unicode_escape").encode("latin-1")
