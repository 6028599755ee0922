"""A part's recent attempts. It is for people and monitors, and never decides what is due.

One line a record, tab-separated: kind, start, duration, status, the output's first and last
offset in the log, host, reason, log path. The kind is > (started), + (ok), x (failed) or
m (marked done by hand). A > that no result follows is a run in progress, or one that died.
"""

from __future__ import annotations

import os

from periodic_tools.core.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.records import Store

STARTED, SUCCEEDED, FAILED, MARKED = ">", "+", "x", "m"
KEPT = 14
HOST = os.uname().nodename
_LARGEST = 4096


class Record:
    def __init__(self, kind: str, start: float, log: str = "", first: int = 0) -> None:
        self.kind, self.start, self.log, self.first = kind, start, log, first
        self.duration, self.status, self.last, self.host, self.reason = 0.0, 0, 0, HOST, ""

    def line(self) -> bytes:
        return os.fsencode(
            f"{self.kind}\t{self.start:.0f}\t{self.duration:.3f}\t{self.status}\t{self.first}\t{self.last}"
            f"\t{self.host}\t{printable(self.reason)}\t{printable(self.log)}\n"
        )


class History:
    def __init__(self, note: bytes) -> None:
        self._lines = os.fsdecode(note).split("\n")[:-1]  # without a torn last line
        self._kinds = "".join([line[:1] or "?" for line in self._lines])

    @property
    def strip(self) -> str:
        """The last results, oldest first."""
        results = self._kinds.replace(">+", "+").replace(">x", "x").removesuffix(">").replace(">", "x")
        return "".join(filter("+xm".__contains__, results[-KEPT:]))

    def last(self, kinds: str = "+xm>") -> Record | None:
        at = max(map(self._kinds.rfind, kinds))
        try:
            kind, start, duration, status, first, last, host, reason, log = self._lines[at].split("\t")
            record = Record(kind, int(start), log, int(first))
            record.duration, record.status, record.last = float(duration), int(status), int(last)
        except (ValueError, IndexError):  # none yet, or damaged
            return None
        record.host, record.reason = host, reason
        return record if at >= 0 else None

    def shortened(self) -> bytes:
        """The last results, and the last success however old."""
        kinds = self._kinds
        results = [at for at, kind in enumerate(kinds) if kind != STARTED or kinds[at + 1 : at + 2] not in "+x"]
        kept = {*results[-KEPT:], max(kinds.rfind(SUCCEEDED), kinds.rfind(MARKED))} - {-1}
        lines = (FAILED + self._lines[at][1:] if kinds[at] == STARTED else self._lines[at] for at in sorted(kept))
        return os.fsencode("".join(line + "\n" for line in lines))


def add_record(store: Store, name: str, record: Record) -> None:
    """The caller holds the part's lock."""
    if store.add_note(name, record.line()) > _LARGEST and record.kind != STARTED:
        store.replace_note(name, History(store.notes([name])[0]).shortened())
