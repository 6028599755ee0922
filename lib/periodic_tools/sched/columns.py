"""An ID's columns. The ID stays one value everywhere, and its columns are parsed from it when they are needed."""

import os
import re
lazy import csv
lazy from difflib import get_close_matches

from periodic_tools.core.errors import Failure


class Columns:
    """How to split an ID, and which column a placeholder means. This base has the whole ID as its one column."""

    def __init__(self) -> None:
        self.names: list[bytes] = []  # from the header

    def split(self, id: bytes) -> list[bytes]:
        return [id]

    def has_name(self, name: bytes) -> bool:
        return os.fsdecode(name).casefold() in self._folded_names()

    def similar_name(self, name: bytes) -> bool:
        return bool(get_close_matches(os.fsdecode(name).casefold(), self._folded_names(), 1, 0.85))

    def place(self, key: int | bytes) -> int:
        """The index for {2}, {-1} or {name}."""
        if isinstance(key, int):
            return key - 1 if key > 0 else key
        if key in self.names:
            return self.names.index(key)
        folded = self._folded_names()
        wanted = os.fsdecode(key)
        if wanted.casefold() not in folded:
            known = os.fsdecode(b", ".join(self.names))[:200]
            is_unsplit = len(self.names) == 1 and not isinstance(self, Csv)
            advice = (
                "to split the lines, add --csv or --colsep" if is_unsplit else "to keep braces, put a space after {"
            )
            raise Failure(f"the header has no column for {{{wanted}}}, only {known}; {advice}")
        return folded.index(wanted.casefold())

    def _folded_names(self) -> list[str]:
        return [os.fsdecode(name).casefold() for name in self.names]


class Separated(Columns):
    """--colsep. As in GNU parallel, white space around a column is dropped."""

    def __init__(self, pattern: str) -> None:
        super().__init__()
        if re.search(r"\[:[a-z]+:\]", pattern):
            raise Failure(f"--colsep '{pattern}' has a POSIX class; write \\s, \\d or \\w")
        try:
            self._separator = re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise Failure(f"--colsep '{pattern}' is not a regular expression: {error}") from None
        if self._separator.fullmatch(""):
            raise Failure(
                f"--colsep '{pattern}' matches between all characters; write '\\|' for a bar, ' +' for spaces"
            )

    def split(self, id: bytes) -> list[bytes]:
        pieces = self._separator.split(os.fsdecode(id))
        step = self._separator.groups + 1  # re.split also returns what the groups matched
        return [os.fsencode(piece).strip() for piece in pieces[::step]]


class Csv(Columns):
    """--csv. The text is read as Latin-1, which maps each byte to itself, so any encoding passes through.

    An ID is its row spelt in one way, with commas and the fewest quotes. So a journal still knows
    the rows of a table that was saved again by another program.
    """

    def __init__(self, delimiter: str | None) -> None:
        super().__init__()
        self._reader = csv.reader
        self.error = csv.Error
        self.delimiter = delimiter  # None until the first line is seen

    def split(self, id: bytes) -> list[bytes]:
        return self._fields(id, ",")

    def read(self, row: bytes) -> list[bytes]:
        """A row as the input has it."""
        return self._fields(row, self.delimiter or ",")

    def id_of(self, values: list[bytes]) -> bytes:
        plain = b",".join(values)
        if plain.count(b",") < len(values) and not re.search(rb'["\r\n]', plain):
            return plain
        return b",".join(map(_quoted, values))

    def is_open(self, line: bytes, continued: bool) -> bool:
        """Whether the line ends inside a quoted field, so that the row goes on."""
        if b'"' not in line:
            return continued
        opening = '"' if continued else ""
        reader = self._reader([opening + line.decode("latin-1"), ""], delimiter=self.delimiter or ",")
        next(reader)
        return reader.line_num > 1

    def _fields(self, row: bytes, delimiter: str) -> list[bytes]:
        fields = next(self._reader([row.decode("latin-1")], delimiter=delimiter))
        return [field.encode("latin-1") for field in fields]


def _quoted(value: bytes) -> bytes:
    return b'"' + value.replace(b'"', b'""') + b'"' if re.search(rb'[,"\r\n]', value) else value


def guess_delimiter(first_line: bytes) -> str:
    """Spreadsheets write semicolons where the comma is the decimal sign, so a comma between digits says nothing."""
    bare = re.sub(rb'"[^"]*("|$)|(?<=\d),(?=\d)', b"", first_line)
    best = max(";,\t", key=lambda delimiter: bare.count(delimiter.encode()))
    return best if best.encode() in bare else ","


class Combined(Columns):
    """The ID of a combination has a value from each source, joined by tabs."""

    def split(self, id: bytes) -> list[bytes]:
        values = id.split(b"\t")
        if b"\\" not in id:
            return values
        return [b"\\".join(piece.replace(b"\\t", b"\t") for piece in value.split(b"\\\\")) for value in values]


def escape(value: bytes) -> bytes:
    """A value as it stands in the ID of a combination."""
    return value.replace(b"\\", b"\\\\").replace(b"\t", b"\\t")
