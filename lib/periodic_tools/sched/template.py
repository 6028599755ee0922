"""From IDs to a command's arguments. Pure, and no shell is involved.

A placeholder is {} with an optional column and an optional part of a path, as in {2/.}, or
it is {#} or {%}. A word with a placeholder for the ID is repeated for each ID of a batch.

Braces are also common in awk, regular expressions and shell. Where a word such as out/{1}
cannot be filled in, it is refused: to pass it on would send every job's work to one file.
"""

import os
import re
lazy from collections.abc import Callable

from periodic_tools.core.errors import Failure
from periodic_tools.sched.columns import Columns, Csv

type Piece = bytes | _Field | _Counter


_BRACES = rb"\{([^{}]*)\}"
_WORD_END = rb"[\s'\"]"
_NEARBY = 200  # bytes on each side of braces that may show what they mean
_KEEP_BRACES = "to keep braces as they are, name another placeholder with -I"


def without_extension(path: bytes) -> bytes:
    stem, dot, extension = path.rpartition(b".")
    return stem if dot and b"/" not in extension else path


def base_name(path: bytes) -> bytes:
    return path.rpartition(b"/")[2]


def folder_name(path: bytes) -> bytes:
    """As dirname(1)."""
    folder = path.rstrip(b"/").rpartition(b"/")[0].rstrip(b"/")
    return folder or (b"/" if path.startswith(b"/") else b".")


def bare_name(path: bytes) -> bytes:
    return without_extension(base_name(path))


# The longest first, since they are tried as suffixes.
_PATH_PARTS = {b"//": folder_name, b"/.": bare_name, b"/": base_name, b".": without_extension}


class _Field:
    """A placeholder for the ID, or for one of its columns."""

    def __init__(self, column: int | bytes | None, path_part: Callable[[bytes], bytes] | None) -> None:
        self.column = column
        self.path_part = path_part


class _Counter:
    """A placeholder for something about the command, not about an ID."""


_NUMBER = _Counter()
_SLOT = _Counter()
_WHOLE_ID = _Field(None, None)


class Syntax:
    """Which braces are placeholders."""

    def __init__(
        self, only: bytes | None = None, width: float = 0, named: bool = False, columns: Columns | None = None
    ) -> None:
        self._columns = columns or Columns()  # it has no names until the header is read
        self._only = only  # from -I
        self._width = width  # how many columns an ID has: infinite if each row decides
        self._named = named  # there is a header

    def parse(self, word: bytes) -> list[Piece]:
        pieces: list[Piece] = []
        start = 0
        if self._only is not None or b"{" in word:
            for match in re.finditer(_BRACES if self._only is None else re.escape(self._only), word):
                placeholder = self._placeholder(match)
                if placeholder:
                    pieces += [word[start : match.start()], placeholder]
                    start = match.end()
        pieces.append(word[start:])
        return [piece for piece in pieces if piece] or [b""]

    def check_code(self, code: bytes) -> None:
        """Refuse bash code that seems to expect a placeholder to be filled in."""
        if self._only is None and b"{" not in code:
            return
        reads_id = re.search(rb"\$\{?[1@*]|PP_JOB_ID", code)
        if reads_id and re.search(rb"-exec|-ok|xargs|parallel|pp_sched", code):  # these have placeholders of their own
            return
        pattern = rb"\{(|#|%|\d*(//|/\.|/|\.))\}|\{(?P<count>[1-9])\}"
        if self._named:  # not awk's '{print}', curl's %{url} or bash's {fd}>file
            pattern += rb"|(?<![%'])\{[^\W\d]\w*(//|/\.|/|\.)?\}(?![<>'])"
        for match in re.finditer(pattern if self._only is None else re.escape(self._only), code):
            before = code[: match.start()]
            is_empty_json = match[0] == b"{}" and before.endswith(b"'") and code.startswith(b"'", match.end())
            is_repetition = match.lastgroup == "count" and _may_be_repetition(match, int(match["count"]))
            if not (before.endswith(b"$") or is_repetition or (reads_id and is_empty_json)):
                fix = 'write "$1" for the ID; a placeholder after the code gives "$2"'
                raise Failure(f"{os.fsdecode(match[0])} is not replaced in -c code; {fix}; {_KEEP_BRACES}")

    def _placeholder(self, match: re.Match[bytes]) -> _Field | _Counter | None:
        if self._only is not None or not match[1]:
            return _WHOLE_ID
        inside = match[1]
        before = match.string[: match.start()][-1:]
        if before == b"$":  # the shell's ${1} and ${#}
            return None
        if inside in (b"#", b"%"):
            return _NUMBER if inside == b"#" else _SLOT
        if self._is_name(inside, before):
            return _Field(inside, None)
        if re.fullmatch(rb"\d*=.+=", inside, re.DOTALL):
            raise Failure(f"Perl expressions such as {os.fsdecode(match[0])} are not supported; use -c and bash")
        suffix = next((suffix for suffix in _PATH_PARTS if inside.endswith(suffix)), b"")
        key = inside.removesuffix(suffix)
        path_part = _PATH_PARTS.get(suffix)
        if not key:
            return _Field(None, path_part)
        if self._is_name(key, before):
            return _Field(key, path_part)
        if re.fullmatch(rb"-?[1-9]\d{0,3}", key):
            if abs(int(key)) <= self._width:
                return _Field(int(key), path_part)
            if suffix or not _may_be_repetition(match, int(key)):
                raise self._no_such_column(match[0])
        elif before != b"%":  # not curl's %{url}
            return self._unknown_name(key, path_part)
        return None

    def _is_name(self, text: bytes, before: bytes) -> bool:
        """A name from the header may hold any character, but a column's number comes first."""
        is_position = text.isdigit() and len(text) < 5 and int(text) <= len(self._columns.names)
        return before != b"%" and not is_position and self._columns.has_name(text)

    def _unknown_name(self, key: bytes, path_part: Callable[[bytes], bytes] | None) -> _Field | None:
        """A field if it was meant as one. The header then refuses it."""
        name = os.fsdecode(key)
        if self._named:
            is_plain = re.fullmatch(r"\w([\w .-]*\w)?", name)
            return _Field(key, path_part) if is_plain or self._columns.similar_name(key) else None
        if isinstance(self._columns, Csv) and re.fullmatch(r"[^\W\d][\w-]*", name):
            raise Failure(
                f"{{{name}}} needs --header, which reads the columns' names from the first row; {_KEEP_BRACES}"
            )
        return None

    def _no_such_column(self, placeholder: bytes) -> Failure:
        fix = "give more sources" if self._width else "write {} for the whole ID, or split it with --colsep or --csv"
        return Failure(f"there is no column for {os.fsdecode(placeholder)}: {fix}; {_KEEP_BRACES}")


def _may_be_repetition(braces: re.Match[bytes], count: int) -> bool:
    """Whether {count} reads as part of a regular expression, as in [0-9]{3} or ^a{2}, and not as in out{2}.txt."""
    left, right = braces.span()
    start = re.split(_WORD_END, braces.string[max(0, left - _NEARBY) : left])[-1]
    end = re.split(_WORD_END, braces.string[right : right + _NEARBY])[0]
    if start.endswith((b"]", b")", b"\\")):
        return True
    if count < 2 or start[-1:] in (b"", b"/", b"=", b"}"):
        return False
    return start == b"." or end.endswith(b"$") or bool(re.search(rb"[][()\\^*+?|]", start + end))


class Template:
    def __init__(self, words: list[bytes], syntax: Syntax, columns: Columns | None, id_first: bool = False) -> None:
        """With `id_first`, as for -c, the ID comes before the words. Otherwise it follows if none has a placeholder."""
        self._columns = columns
        self._words = [syntax.parse(word) for word in words]
        pieces = [piece for word in self._words for piece in word]
        self.fixed_program = not words or id_first or self._words[0] == [words[0]]
        self.uses_slot = _SLOT in pieces
        self.column_keys = [piece.column for piece in pieces if isinstance(piece, _Field) and piece.column is not None]
        is_plain = all(isinstance(piece, bytes) for piece in pieces)
        self._id_first = id_first
        self._plain_words = words if is_plain and columns is None else None  # the usual case, kept quick
        if id_first:
            self._words.insert(0, [_WHOLE_ID])
        elif is_plain:
            self._words.append([_WHOLE_ID])
        self._repeated = [any(isinstance(piece, _Field) for piece in word) for word in self._words]

    def arguments(self, ids: list[bytes], number: int, slot: int) -> list[bytes]:
        if self._plain_words is not None:
            return ids + self._plain_words if self._id_first else self._plain_words + ids
        rows = list(map(self._columns.split, ids)) if self._columns else None
        counters = {_NUMBER: b"%d" % number, _SLOT: b"%d" % slot}
        arguments: list[bytes] = []
        for word, repeated in zip(self._words, self._repeated, strict=True):
            first = word[0]
            if len(word) == 1 and isinstance(first, bytes):
                arguments.append(first)
            elif len(word) == 1 and isinstance(first, _Field):
                arguments += self._alone(first, ids, rows)
            else:
                count = len(ids) if repeated else 1
                texts = [self._texts(piece, ids, rows, counters, count) for piece in word]
                arguments += map(b"".join, zip(*texts, strict=True))
        return arguments

    def _alone(self, field: _Field, ids: list[bytes], rows: list[list[bytes]] | None) -> list[bytes]:
        """A word that is only {} gives each column as an argument of its own."""
        if rows is None or field.column is not None:
            return self._values(field, ids, rows)
        return _path_parts(field, [column for row in rows for column in row])

    def _texts(
        self,
        piece: Piece,
        ids: list[bytes],
        rows: list[list[bytes]] | None,
        counters: dict[_Counter, bytes],
        count: int,
    ) -> list[bytes]:
        if isinstance(piece, _Field):
            return self._values(piece, ids, rows)
        return [piece if isinstance(piece, bytes) else counters[piece]] * count

    def _values(self, field: _Field, ids: list[bytes], rows: list[list[bytes]] | None) -> list[bytes]:
        """One for each ID."""
        if rows is None or self._columns is None:
            return _path_parts(field, ids)
        if field.column is None:
            return [b" ".join(_path_parts(field, row)) for row in rows]
        place = self._columns.place(field.column)
        return _path_parts(field, [row[place] for row in rows])


def _path_parts(field: _Field, values: list[bytes]) -> list[bytes]:
    return list(map(field.path_part, values)) if field.path_part else values


def columns_read_by(code: bytes) -> int:
    """The highest $N that bash code plainly reads, or 0 if it may mean something other than a column."""
    if re.search(rb"\(\s*\)|\b(function|shift|set --)\s|\$#|-[nz] ", code):
        return 0
    unquoted = re.sub(rb"""("(?:\\.|[^"\\])*")|'[^']*'|\\.""", lambda match: match[1] or b"", code)
    return max(map(int, re.findall(rb"(?<!\\)\$(?:\{(?=\d\}))?(\d)", unquoted)), default=0)
