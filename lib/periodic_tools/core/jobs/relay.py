"""A destination that passes a job's output on to our own stdout and stderr.

It is live, or it is held. Live output leaves in whole lines, so that jobs do not mix, and a
last line without its end leaves when the job ends. Held output leaves together: when the job
ends, or when its turn comes. A held stdout is the last attempt's alone. No byte is added,
unless there is a tag or a heading.
"""

from periodic_tools.core.errors import Failure
from periodic_tools.core.jobs.capture import STDERR, STDOUT, Destination
from periodic_tools.core.jobs.held import Held
lazy from periodic_tools.core.jobs.console import Console, Printer
lazy from periodic_tools.core.jobs.outlet import OnWritten, Outlet
lazy from periodic_tools.core.jobs.result import Result


class Relay(Destination):
    def __init__(self, console: Console, *, tag: bytes = b"", held: bool = False, heading: bytes = b"") -> None:
        """`heading` goes before held output, if there is any."""
        self.has_turn = True  # set it to False for a job whose output must also wait for `take_turn`
        self.discards_stdout = console.stdout_is_null and not heading
        self._console = console
        self._tag = tag
        self._heading = heading
        self._holds = held
        self._waiting: dict[int, Held] = {}  # by stream: all its output if it holds, else an unfinished line
        self._used: list[Printer] = []
        self._failure: Failure | None = None
        self._on_flushed: OnWritten | None = None

    def take_turn(self, live: bool) -> None:
        """If its job has ended, its output leaves now. Otherwise it may go `live`, if no retry can follow."""
        self.has_turn = True
        if self._on_flushed:
            self._finish(self._on_flushed)
        elif live:
            self._holds = False
            for stream in sorted(self._waiting):
                if self._waiting[stream].ends_line:  # otherwise it leaves with the next whole line
                    self._send_waiting(stream)

    def discard_stdout(self) -> None:
        if self._holds:
            self._waiting.pop(STDOUT, Held(self._console.spill)).unpark()

    def begin_attempt(self, number: int) -> None:
        if number > 1:
            self.discard_stdout()

    def write(self, stream: int, data: bytes) -> Outlet | None:
        cut = 0 if self._holds else data.rfind(b"\n") + 1
        if cut and stream in self._waiting:
            self._send_waiting(stream, memoryview(data)[:cut])
        elif cut:
            self._printer(stream).print([memoryview(data)[:cut]], cut, self._tag)
        if cut < len(data):
            self._hold(stream, memoryview(data)[cut:])
        if self._holds:
            return None
        printer = self._printer(stream)
        return printer if printer.crowded else None

    def end_stream(self, stream: int) -> None:
        if not self._holds and stream in self._waiting:
            self._send_waiting(stream)

    def end_attempt(self, result: Result) -> None:
        if self.has_turn:
            return
        try:
            for held in self._waiting.values():
                held.park()
        except Failure as failure:
            self._fail(failure)

    def flush(self, result: Result, then: OnWritten) -> None:
        if self.has_turn:
            self._finish(then)
        else:
            self._on_flushed = then

    def _finish(self, then: OnWritten) -> None:
        self._on_flushed = None
        self._holds = False  # what a daemon writes later is passed on live
        if self._waiting and self._heading:
            self._printer(min(self._waiting)).print([self._heading], len(self._heading))
        for stream in (STDOUT, STDERR):
            self.end_stream(stream)
        self._await(list(self._used), then)

    def _await(self, printers: list[Printer], then: OnWritten) -> None:
        if self._failure or not printers:
            then(self._failure)
        else:
            printers[0].when_written(lambda failure: then(failure) if failure else self._await(printers[1:], then))

    def _printer(self, stream: int) -> Printer:
        printer = self._console.stdout if stream == STDOUT else self._console.stderr
        if printer not in self._used:
            self._used.append(printer)
        return printer

    def _hold(self, stream: int, data: memoryview) -> None:
        if stream not in self._waiting:
            self._waiting[stream] = Held(self._console.spill)
        try:
            self._waiting[stream].add(data)
        except Failure as failure:
            self._fail(failure)

    def _send_waiting(self, stream: int, more: memoryview | None = None) -> None:
        held = self._waiting.pop(stream)
        held.unpark()
        pieces = (piece for source in (held.pieces(), [more] if more else []) for piece in source)
        self._printer(stream).print(pieces, held.size + len(more or b""), self._tag)

    def _fail(self, failure: Failure) -> None:
        if not self._failure:
            self._failure = failure
            self._console.on_failure(failure)
