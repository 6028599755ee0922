"""What a person sees of a run: a line for each part on a terminal, and otherwise only failures."""

import os
import time
lazy from collections.abc import Callable

from periodic_tools.core.calendar.duration import format_duration
from periodic_tools.core.errors import error_line, printable
from periodic_tools.core.terminal import indent_output, is_live, paint, shorten, width
lazy from periodic_tools.core.jobs.console import Printer
lazy from periodic_tools.core.system.loop import Loop, Timer
lazy from periodic_tools.periodic.log import TickLog
lazy from periodic_tools.periodic.parts import Part

_COLOURS = {"ok": "green", "FAIL": "red", "skip": "dim", "run": "yellow", "later": "yellow", "retry": "yellow"}


class Screen:
    """Whatever it is told also goes into the log."""

    def __init__(self, log: TickLog, say: Callable[[bytes], object]) -> None:
        """`say` writes whole lines to stderr."""
        self.attended = os.isatty(2)
        self._log = log
        self._say = say

    def event(self, word: str, part: Part, detail: str) -> None:
        self._log.say(f"{word} {part.path} ({detail})")
        if self.attended:
            self._say(os.fsencode(_line(word, _label(part), detail) + "\n"))

    def skipped(self, part: Part) -> None:
        self.event("skip", part, str(part.skip))

    def warn(self, message: str) -> None:
        self._log.say(message)
        self._say(error_line(message))

    def show_tail(self, part: Part, lines: list[bytes]) -> None:
        if self.attended and lines:
            heading = paint(f"Last lines of {printable(part.name)}:", "bold", 2)
            text = indent_output([os.fsdecode(line) for line in lines])
            self._say(os.fsencode(f"\n{heading}\n{text}"))

    def summarise(self, counts: dict[str, int]) -> None:
        if self.attended:
            summary = ", ".join(f"{count} {word}" for word, count in counts.items() if count) or "no parts"
            self._say(os.fsencode(f"\n{summary}\nlog: {printable(self._log.path)}\n"))


class LiveLine:
    """On a terminal: the running parts, and for how long."""

    def __init__(self, loop: Loop, printer: Printer) -> None:
        self._loop = loop
        self._printer = printer
        self._is_shown = is_live(2)
        self._since: dict[Part, float] = {}
        self._timer: Timer | None = None

    def add(self, part: Part) -> None:
        if self._is_shown:
            self._since.setdefault(part, time.monotonic())
            self._draw()

    def remove(self, part: Part) -> None:
        if self._since.pop(part, None):
            self._draw()

    def _draw(self) -> None:
        if self._timer:
            self._timer.cancel()
        text = ""
        if self._since:
            first, *others = self._since
            seconds = int(time.monotonic() - self._since[first])
            label = ", ".join([_label(first), *(part.name for part in others)])
            text = _line("run", label, format_duration(seconds) if seconds else "")
            self._timer = self._loop.after(1, self._draw)
        self._printer.show_status(lambda: text)


def _label(part: Part) -> str:
    return f"{os.path.basename(part.folder.path)}/{part.name}"


def _line(word: str, label: str, detail: str) -> str:
    label = shorten(printable(label), max(20, width(2) - len(detail) - 9))
    return f"{paint(word.ljust(5), _COLOURS[word], 2)} {label}  {paint(printable(detail), 'dim', 2)}"
