"""Writing to the journal. What gathers while one write is in flight shares the next."""

lazy from collections.abc import Callable

from periodic_tools.core.system.loop import Loop, ignore
from periodic_tools.core.system.threads import Clerk
lazy from periodic_tools.core.errors import Failure
lazy from periodic_tools.core.jobs.outlet import OnWritten
lazy from periodic_tools.sched.journals import OpenJournal

_SYNC_DELAY = 0.02  # a record is safe from kill -9 at once, and from a power cut this much later


class Recorder:
    def __init__(
        self, opened: OpenJournal, loop: Loop, clerk: Clerk, gather: float, on_failure: Callable[[Failure], object]
    ) -> None:
        """A record waits `gather` seconds for others."""
        self._opened = opened
        self._loop = loop
        self._clerk = clerk
        self._syncer = Clerk(loop)
        self._gather = gather
        self._on_failure = on_failure
        self._results: list[tuple[list[bytes], int]] = []
        self._released: list[bytes] = []
        self._waiters: list[OnWritten] = []
        self._writing = False
        self._sync_planned = False

    @property
    def busy(self) -> bool:
        return self._writing or bool(self._syncer.unanswered)

    def add(self, ids: list[bytes], status: int | None, then: OnWritten) -> None:
        """Record the status, if there is one, and release the IDs."""
        if status is not None:
            self._results.append((ids, status))
        self._released += ids
        self._waiters.append(then)
        self._write_soon()

    def _write_soon(self) -> None:
        if self._waiters and not self._writing:
            self._writing = True
            if self._gather:
                self._loop.after(self._gather, self._write)
            else:
                self._write()

    def _write(self) -> None:
        results = self._results
        released = self._released
        waiters = self._waiters
        self._results = []
        self._released = []
        self._waiters = []

        def written(failure: Failure | None) -> None:
            if failure:
                self._on_failure(failure)
            elif results and not self._sync_planned:
                self._sync_planned = True
                self._loop.after(_SYNC_DELAY, self._sync)
            for waiter in waiters:
                waiter(failure)
            self._writing = False
            self._write_soon()

        self._clerk.ask(lambda: self._opened.record(results, released), written, written)

    def stop_syncing(self) -> None:
        """The journal is about to be closed, with a last sync of its own."""
        self._sync_planned = False

    def _sync(self) -> None:
        if self._sync_planned and self._syncer.unanswered:
            self._loop.after(_SYNC_DELAY, self._sync)
        elif self._sync_planned:
            self._sync_planned = False
            self._syncer.ask(self._opened.journal.sync, ignore, self._on_failure)
