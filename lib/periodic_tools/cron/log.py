"""The daemon's log, on stderr, as text or JSON lines.

Lines are formatted on the writing thread, so what waits in memory is only what jobs wrote. A
reader that makes progress loses nothing: a noisy job is held back for it. Only when it has
taken nothing for five seconds, and 8 MiB are waiting, do we drop lines. They are counted.
"""

import os
import time
lazy import json
lazy from collections.abc import Callable, Iterable, Iterator
lazy from json.encoder import encode_basestring_ascii as quote

from periodic_tools.core.calendar.period import iso_time
from periodic_tools.core.errors import printable, write_all
from periodic_tools.core.jobs.capture import STDERR, STDOUT, enlarge
from periodic_tools.core.jobs.console import prefixed
from periodic_tools.core.jobs.outlet import Outlet
lazy from periodic_tools.core.system.loop import Loop

_LEVELS = {"debug": 0, "info": 1, "warn": 2, "error": 3}
_PATIENCE = 5
_WRITE_SIZE = 1 << 14  # small, so that a slow reader is seen to make progress
_LINES_AT_ONCE = 1000
_ROOM_FOR_LAST_WORDS = 1 << 20


class LogStream(Outlet):
    """One of our descriptors."""

    def __init__(self, loop: Loop, fd: int, format_loss: Callable[[int], bytes]) -> None:
        super().__init__(loop, _PATIENCE)
        self._fd = fd
        self._format_loss = format_loss
        self._dropped = 0  # only the loop changes this count, and only the thread the next two
        self._cut_off = 0
        self._told = 0
        self._giving_up = False

    def put(self, text: bytes, render: Callable[[], Iterable[bytes]]) -> None:
        """`render` makes the lines for this text."""
        if self.overflowing and self.stalled:
            is_first = self._dropped + self._cut_off == self._told
            self._dropped += text.count(b"\n") or 1
            if is_first:
                self.send(self._tell_loss)
        else:
            self.send(lambda: self._write(text, render), len(text))

    def give_up(self) -> None:
        """We must exit. Drop the rest, and make room in the pipe to say so."""
        self._giving_up = True
        self.send(self._tell_loss)
        enlarge(self._fd, _ROOM_FOR_LAST_WORDS)

    def _write(self, text: bytes, render: Callable[[], Iterable[bytes]]) -> None:
        unwritten = text.count(b"\n") or 1
        if self._giving_up:
            self._cut_off += unwritten
            return
        try:
            for lines in render():
                start = 0
                while start < len(lines) and not self._giving_up:
                    end = lines.rfind(b"\n", start, start + _WRITE_SIZE) + 1 or start + _WRITE_SIZE
                    write_all(self._fd, lines[start:end])
                    self.progressed()
                    unwritten -= lines.count(b"\n", start, end)
                    start = end
        except OSError:  # a full disk may yet get room for the count
            self._cut_off += max(1, unwritten)
            return
        if self._giving_up:
            self._cut_off += max(0, unwritten)
        elif self._cut_off:
            self._tell_loss()

    def _tell_loss(self) -> None:
        lost = self._dropped + self._cut_off
        try:
            if lost > self._told:
                write_all(STDERR, self._format_loss(lost - self._told))
                self._told = lost
        except OSError:  # there is nowhere else to say it
            pass


class DaemonLog:
    def __init__(self, loop: Loop, as_json: bool, passthrough: bool) -> None:
        self.as_json = as_json
        self.passthrough = passthrough
        self.level = "info"
        self.stderr = LogStream(loop, STDERR, self._format_loss)
        self.stdout = self.stderr
        if passthrough and not os.path.samestat(os.fstat(STDOUT), os.fstat(STDERR)):
            self.stdout = LogStream(loop, STDOUT, self._format_loss)

    def shows(self, level: str) -> bool:
        return _LEVELS[level] >= _LEVELS[self.level]

    def say(self, level: str, event: str, message: object, job: str = "", **details: object) -> None:
        """`event` and `details` are for the JSON form."""
        if self.shows(level):
            line = self._format(level, event, printable(str(message)), job, details)
            self.stderr.put(line, lambda: [line])

    def job_output(self, job: str, run_id: str, stream: int, text: bytes) -> LogStream:
        """Unless it is passed through, the text is whole lines. Returns where it went."""
        now = time.time()
        if self.passthrough:
            outlet = self.stdout if stream == STDOUT else self.stderr
            outlet.put(text, lambda: [text])
            return outlet
        if self.as_json:
            self.stderr.put(text, lambda: _json_lines(now, job, run_id, stream, text))
        else:
            self.stderr.put(text, lambda: prefixed(text, os.fsencode(f"{iso_time(now)} [{job}] ")))
        return self.stderr

    def _format(self, level: str, event: str, message: str, job: str, details: dict[str, object]) -> bytes:
        when = iso_time(time.time())
        if not self.as_json:
            return os.fsencode(f"{when} {level}: {job}: {message}\n" if job else f"{when} {level}: {message}\n")
        whose = {"job": job} if job else {}
        return (
            json.dumps({"time": when, "level": level, "event": event, **whose, **details, "message": message}).encode()
            + b"\n"
        )

    def _format_loss(self, count: int) -> bytes:
        return self._format(
            "error", "dropped", f"dropped {count} lines, since the log was not being read", "", {"lines": count}
        )


def _json_lines(moment: float, job: str, run_id: str, stream: int, text: bytes) -> Iterator[bytes]:
    fields = {"time": iso_time(moment), "level": "info", "event": "output", "job": job, "run_id": run_id}
    fields["stream"] = "stdout" if stream == STDOUT else "stderr"
    opening = json.dumps(fields).removesuffix("}") + ', "message": '
    lines = text.removesuffix(b"\n").decode(errors="replace").split("\n")
    for start in range(0, len(lines), _LINES_AT_ONCE):
        yield (opening + f"}}\n{opening}".join(map(quote, lines[start : start + _LINES_AT_ONCE])) + "}\n").encode()
