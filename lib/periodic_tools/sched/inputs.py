"""From the records of the sources to numbered IDs: plain, as rows of a table, with parameters, or combined."""

import itertools
import os
from codecs import BOM_UTF8
lazy from collections.abc import Callable, Iterator

from periodic_tools.core.calendar.duration import parse_duration
from periodic_tools.core.errors import Failure
from periodic_tools.sched.columns import Columns, Combined, Csv, Separated, escape, guess_delimiter
from periodic_tools.sched.group import Group, Params
from periodic_tools.sched.records import LONGEST_RECORD, too_long
from periodic_tools.sched.sources import Reader, Source
lazy from periodic_tools.core.system.loop import Loop
lazy from periodic_tools.sched.settings import BatchSettings

_COMBINATIONS_AT_ONCE = 2048
_MOST_ACCOUNTED_FOR = 1_000_000  # combinations that a stopped batch still lists


def open_input(settings: BatchSettings, loop: Loop, warn: Callable[[str], object]) -> Input:
    sources = [
        Reader(loop, origin, settings.separator) if isinstance(origin, str) else Source(origin)
        for origin in settings.origins
    ]
    if any(source.fd is not None and os.isatty(source.fd) for source in sources):
        warn("waiting for job IDs, one a line; end with Ctrl-D")
    columns = settings.columns
    if isinstance(columns, Combined):
        return ProductInput(sources, settings)
    if isinstance(columns, Separated | Csv):
        return TableInput(sources[0], columns, settings)
    if settings.params:
        return ParamsInput(sources[0], once_each=settings.journal is not None and not settings.forgets)
    return Input(sources)


class Input:
    """Each record of one source is an ID."""

    def __init__(self, sources: list[Source]) -> None:
        self.sources = sources
        self._source = sources[0]
        self.taken = 0
        self._failure: Failure | None = None

    @property
    def waiting(self) -> int:
        """About how many IDs `take` could give now."""
        return 0 if self._failure else self._source.waiting

    @property
    def ended(self) -> bool:
        return all(source.ended for source in self.sources)

    @property
    def exhausted(self) -> bool:
        return self.ended and not self.waiting

    @property
    def cut_short(self) -> bool:
        return any(source.cut_short for source in self.sources)

    @property
    def failure(self) -> Failure | None:
        """What ended the input early. The IDs before it count."""
        return self._failure or next((source.failure for source in self.sources if source.failure), None)

    def take(self) -> list[Group]:
        """Some more IDs. It may give none although more are waiting."""
        return [self._number(self._source.take())]

    def may_yield(self, id: bytes) -> bool:
        return self._source.may_hold(id)

    def stop_unless_finite(self) -> None:
        for source in self.sources:
            source.stop_unless_finite()

    def _number(self, ids: list[bytes], params: list[Params] | None = None, fault: str | None = None) -> Group:
        first = self.taken + 1
        self.taken += len(ids)
        return Group(ids, range(first, self.taken + 1), params, fault)

    def _give_up(self, failure: Failure) -> None:
        self._failure = failure
        for source in self.sources:
            source.stop()


class ParamsInput(Input):
    """--params: each line is an ID and its variables."""

    def __init__(self, source: Source, once_each: bool) -> None:
        """With `once_each`, as under --resume, an ID cannot stand for two different jobs."""
        super().__init__([source])
        self._seen: dict[bytes, int] | None = {} if once_each else None

    def take(self) -> list[Group]:
        groups = []
        for record in self._source.take():
            id = record.partition(b"\t")[0]
            try:
                params = parse_params(record)
                self._check_clash(id, params)
            except Failure as failure:
                groups.append(self._number([id], fault=str(failure)))
            else:
                groups.append(self._number([id], [params]))
        return groups

    def _check_clash(self, id: bytes, params: Params) -> None:
        fingerprint = hash(frozenset(params.items()))
        if self._seen is not None and self._seen.setdefault(id, fingerprint) != fingerprint:
            raise Failure(
                f"job {os.fsdecode(id)} came before with other parameters, and --resume knows a job by its ID alone;"
                " give each line an ID of its own"
            )


def parse_params(record: bytes) -> Params:
    id, *pairs = record.split(b"\t")
    if not id:
        raise Failure(f"a line has no ID: {os.fsdecode(record[:60])}")
    params = {}
    for pair in filter(bytes.strip, pairs):
        name, equals, value = pair.partition(b"=")
        if not (equals and name.isascii() and name.decode().isidentifier()):
            raise Failure(f"job {os.fsdecode(id)}: '{os.fsdecode(pair[:60])}' is not name=value")
        params[name] = value
    if b"timeout" in params:
        parse_duration(os.fsdecode(params[b"timeout"]), f"job {os.fsdecode(id)}: timeout")
    return params


class TableInput(Input):
    """Each row is an ID, and must have the columns that the command uses."""

    def __init__(self, source: Source, columns: Columns, settings: BatchSettings) -> None:
        super().__init__([source])
        self._columns = columns
        self._settings = settings
        self._awaits_header = settings.header
        self._needed = _highest_position(settings)
        self._header_width = 0  # of a CSV table
        self._line = b""  # the first of the current row
        self._header_line = b""  # it comes again where files were joined with cat(1)
        self._lines_read = 0
        self._row_line = 0  # where the current row began
        self._open_row = b""  # the lines so far of a CSV row with a line break in a field

    @property
    def failure(self) -> Failure | None:
        if self._open_row and not super().failure and self.exhausted and not self.cut_short:
            return Failure(f"{self._where()}: a quote is never closed")
        return super().failure

    def take(self) -> list[Group]:
        groups = []
        good: list[bytes] = []
        try:
            for row, values in self._rows():
                if self._awaits_header:
                    self._read_header(values)
                elif fault := self._fault(values):
                    groups.append(self._number(good))
                    groups.append(self._number([row], fault=f"{self._where()}: {fault}"))
                    good = []
                else:
                    good.append(row)
        except Failure as failure:
            self._give_up(failure)
        return [*groups, self._number(good)]

    def _fault(self, values: list[bytes]) -> str | None:
        if len(values) < self._needed:
            return f"{self._needed} columns are needed, and it has {len(values)}"
        if 0 < self._header_width < len(values):
            return f"it has {len(values)} columns, and the header {self._header_width}; quote a field with a separator"
        return None

    def _rows(self) -> Iterator[tuple[bytes, list[bytes]]]:
        if self._failure:
            return
        for line in self._source.take(with_blanks=True):
            self._lines_read += 1
            if not self._open_row:
                self._row_line = self._lines_read
                if not line.strip() or line.removeprefix(BOM_UTF8) == self._header_line:
                    continue
                self._line = line
            if isinstance(self._columns, Csv):
                yield from self._csv_row(line, self._columns)
            else:
                yield line, self._columns.split(line)

    def _csv_row(self, line: bytes, csv: Csv) -> Iterator[tuple[bytes, list[bytes]]]:
        """The row that this line completes, if any."""
        if self._lines_read == 1 and len(line) == 5 and line.lower().startswith(b"sep="):  # Excel's convention
            csv.delimiter = csv.delimiter or chr(line[4])
            return
        csv.delimiter = csv.delimiter or guess_delimiter(line)
        row = self._open_row + line
        if len(row) > LONGEST_RECORD:
            raise Failure(f"{self._where()}: a quote is not closed within {LONGEST_RECORD} bytes")
        try:
            if csv.is_open(line, continued=bool(self._open_row)):
                self._open_row = row + b"\n"
                return
            values = csv.read(row)
        except csv.error:
            raise Failure(f"{self._where()}: a line break stands outside quotes; if it is a CR, use mac2unix") from None
        self._open_row = b""
        while self._header_width and len(values) > self._needed and not values[-1]:  # an empty column without a name
            values.pop()
        if any(map(bytes.strip, values)):  # a spreadsheet saves an empty row as its delimiters alone
            yield csv.id_of(values), values

    def _read_header(self, names: list[bytes]) -> None:
        self._awaits_header = False
        if len(names) > 1:  # a lone name may well be a value too
            self._header_line = self._line
        self._settings.name_columns(names)
        last_named = max((number for number, name in enumerate(names, 1) if name.strip()), default=0)
        self._needed = max(_highest_position(self._settings), last_named)
        if isinstance(self._columns, Csv):
            self._header_width = len(names)

    def _where(self) -> str:
        return f"{self._source.name}, line {self._row_line}"


class ProductInput(Input):
    """Every combination of a record from each source, with the last source changing fastest.

    The first source is read as it is needed. The others come round again, so they are kept.
    """

    def __init__(self, sources: list[Source], settings: BatchSettings) -> None:
        super().__init__(sources)
        self._settings = settings
        self._awaits_header = settings.header
        self._kept: list[list[bytes]] = [[] for _ in sources[1:]]
        self._combinations: Iterator[bytes] = iter(())
        self._left = 0  # of those combinations
        self._dropped = False

    @property
    def waiting(self) -> int:
        if self._failure or self._dropped:
            return 0
        if not all(source.exhausted for source in self.sources[1:]):
            return sum(source.waiting for source in self.sources[1:])
        return self._left + self._source.waiting * max(1, self._per_record())

    @property
    def cut_short(self) -> bool:
        return self._dropped or super().cut_short

    def take(self) -> list[Group]:
        for source, kept in zip(self.sources[1:], self._kept, strict=True):
            while records := source.take():
                kept += records
        if not self.waiting or not all(source.exhausted for source in self.sources[1:]):
            return []
        try:
            if not self._left:
                self._combine(self._source.take())
        except Failure as failure:
            self._give_up(failure)
        ids = list(itertools.islice(self._combinations, _COMBINATIONS_AT_ONCE))
        self._left -= len(ids)
        if ids and max(map(len, ids)) > LONGEST_RECORD:
            self._give_up(too_long(max(ids, key=len)))
            ids = list(itertools.takewhile(lambda id: len(id) <= LONGEST_RECORD, ids))
        return [self._number(ids)]

    def may_yield(self, id: bytes) -> bool:
        return not self.exhausted

    def stop_unless_finite(self) -> None:
        super().stop_unless_finite()
        if self.waiting > _MOST_ACCOUNTED_FOR:
            self._dropped = True
            for source in self.sources:
                source.stop()

    def _combine(self, records: list[bytes]) -> None:
        if self._awaits_header and records and all(self._kept):
            self._awaits_header = False
            names = [values.pop(0) for values in (records, *self._kept)]
            self._settings.name_columns(names)
        escaped = [map(escape, values) for values in (records, *self._kept)]
        self._combinations = map(b"\t".join, itertools.product(*escaped))
        self._left = len(records) * self._per_record()

    def _per_record(self) -> int:
        count = 1
        for kept in self._kept:
            count *= len(kept)
        return count


def _highest_position(settings: BatchSettings) -> int:
    return max((abs(key) for key in settings.column_keys if isinstance(key, int)), default=0)
