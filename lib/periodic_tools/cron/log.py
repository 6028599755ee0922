"""The daemon's log, on stderr. A reader that stalls costs lines, never time or memory."""

from __future__ import annotations

import os
import time

from periodic_tools.core.calendar.period import iso_time
from periodic_tools.core.errors import Failure, printable
from periodic_tools.core.loop import ignore
from periodic_tools.core.writer import Writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.loop import Loop

_LEVELS = {"debug": 0, "info": 1, "warn": 2, "error": 3}
_MOST_QUEUED = 8 << 20


def parse_level(text: str) -> str:
    level = {"warning": "warn", "panic": "error", "fatal": "error"}.get(text.lower(), text.lower())
    if level not in _LEVELS:
        raise Failure(f"the level must be one of {', '.join(_LEVELS)}; not '{text}'")
    return level


class Log:
    def __init__(self, loop: Loop, as_json: bool, passthrough: bool) -> None:
        self.writer = Writer(loop, ignore, patience=0.2)  # there is nowhere to say that the log failed
        self.as_json, self.passthrough = as_json, passthrough
        self.level = "info"
        self._dropped = 0

    @property
    def verbose(self) -> bool:
        return self.level == "debug"

    def say(self, level: str, message: object, job: str = "") -> None:
        if _LEVELS[level] >= _LEVELS[self.level]:
            self._write(2, self._format([os.fsencode(printable(str(message)))], job, level=level))

    def job_output(self, job: str, fd: int, lines: bytes) -> None:
        if self.passthrough or self.writer.backlog > _MOST_QUEUED:  # what will be dropped needs no tags
            self._write(fd, lines)
        else:
            stream = "stdout" if fd == 1 else "stderr"
            self._write(2, self._format(lines.removesuffix(b"\n").split(b"\n"), job, stream=stream))

    def _format(self, lines: list[bytes], job: str, level: str = "info", stream: str = "") -> bytes:
        when = iso_time(time.time())
        if not self.as_json:
            label = f"[{job}]" if stream else f"{level}: {job}:" if job else f"{level}:"
            prefix = os.fsencode(f"{when} {label} ")
            return prefix + (b"\n" + prefix).join(lines) + b"\n"
        from json.encoder import encode_basestring_ascii as quote

        fields = {"time": when, "level": level, "job": job, "stream": stream}
        opening = "{" + "".join(f'"{key}": {quote(value)}, ' for key, value in fields.items() if value) + '"message": '
        texts = b"\n".join(lines).decode(errors="replace").split("\n")
        return (opening + f"}}\n{opening}".join(map(quote, texts)) + "}\n").encode()

    def _write(self, fd: int, data: bytes) -> None:
        if self.writer.backlog > _MOST_QUEUED:
            self._dropped += data.count(b"\n") or 1
            return
        if self._dropped:
            count, self._dropped = self._dropped, 0
            self.say("error", f"dropped {count} lines, since the log was not being read")
        self.writer.write(fd, data)
