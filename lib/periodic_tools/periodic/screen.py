"""What a person sees of a run: a live line per part on a terminal, and otherwise only failures."""

from __future__ import annotations

import os
import time

from periodic_tools.core.calendar.duration import format_duration
from periodic_tools.core.errors import printable, tell, warn
from periodic_tools.core.terminal import CLEAR_LINE, is_live, paint, shorten, width

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.loop import Loop, Timer
    from periodic_tools.periodic.attempt import Attempt
    from periodic_tools.periodic.log import Log
    from periodic_tools.periodic.parts import Part

_COLOURS = {"ok": "green", "FAIL": "red", "skip": "dim", "run": "yellow"}
_TAIL_LINES = 20


class Screen:
    def __init__(self, loop: Loop, log: Log) -> None:
        self.attended = os.isatty(2)
        self._loop, self._log = loop, log
        self._running: dict[Part, float] = {}
        self._timer: Timer | None = None

    def started(self, part: Part) -> None:
        if self.attended and is_live(2):
            self._running[part] = time.monotonic()
            self._draw()

    def ended(self, word: str, part: Part, detail: str) -> None:
        if self.attended:
            self._running.pop(part, None)
            self._clear()
            tell(os.fsencode(_line(word, _label(part), detail) + "\n"))
            self._draw()

    def skipped(self, part: Part) -> None:
        self._log.note(f"skip {part.path} ({part.skip})")
        self.ended("skip", part, str(part.skip))

    def warn(self, message: str) -> None:
        self._log.note(message)
        self._clear()
        warn(message)
        self._draw()

    def summarise(self, failures: list[Attempt], ran: int, skipped: int, left: int) -> None:
        log_path = self._log.path
        if not self.attended:
            if failures:
                warn("; ".join(f"FAIL {each.part.path} ({each.reason})" for each in failures) + f"; see {log_path}")
            return
        for failure in failures:
            if tail := failure.tail.splitlines()[-_TAIL_LINES:]:
                heading = paint(f"Last lines of {printable(failure.part.name)}:", "bold", 2)
                tell(os.fsencode(f"\n{heading}\n" + indent_output(tail)))
        counts = {"ran": ran, "failed": len(failures), "skipped": skipped, "not reached": left}
        summary = ", ".join(f"{count} {word}" for word, count in counts.items() if count) or "no parts"
        tell(os.fsencode(f"\n{summary}\nlog: {printable(log_path)}\n"))

    def _clear(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            tell(CLEAR_LINE.encode())

    def _draw(self) -> None:
        self._clear()
        if self._running:
            seconds = int(time.monotonic() - min(self._running.values()))
            label = _label(next(iter(self._running))) + "".join(f", {p.name}" for p in list(self._running)[1:])
            tell(os.fsencode(_line("run", label, format_duration(seconds) if seconds else "")))
            self._timer = self._loop.after(1, self._draw)


def indent_output(lines: list[bytes]) -> str:
    return "".join(f"  {printable(os.fsdecode(line).expandtabs())}\n" for line in lines)


def _label(part: Part) -> str:
    return f"{os.path.basename(part.folder.path)}/{part.name}"


def _line(word: str, label: str, detail: str) -> str:
    label = shorten(printable(label), max(20, width(2) - len(detail) - 9))
    return f"{paint(word.ljust(4), _COLOURS[word], 2)}  {label}  {paint(detail, 'dim', 2)}"
