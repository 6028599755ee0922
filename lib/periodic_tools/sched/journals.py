"""Opening the journal that --resume names, with the note that says which command wrote it."""

from periodic_tools.core.errors import Failure
from periodic_tools.core.names import digest
from periodic_tools.core.store import open_store, store_url
lazy from periodic_tools.sched.settings import BatchSettings


class OpenJournal:
    def __init__(self, name: str, settings: BatchSettings, read_only: bool = False) -> None:
        self.name = name
        self.store = open_store(store_url(settings.store))
        self._note_name = f"{name}.command"
        self._command = digest(repr((settings.code, settings.words))).encode() + b"\n"
        try:
            self.journal = self.store.journal(name, settings.period, read_only)
            self._noted = self._read_note()
            differs = self._noted not in (b"", self._command)
            self._by_another_command = differs and any(self.journal.done_ids())
        except BaseException:
            self.store.close()
            raise

    def warning_for_skip(self) -> str | None:
        """Once, if what we skip was done by another command."""
        if not self._by_another_command:
            return None
        self._by_another_command = False
        return f"{self.name} was written by another command; its IDs are still skipped, unless you --forget them"

    def record(self, results: list[tuple[list[bytes], int]], released: list[bytes]) -> None:
        self.journal.record(results, released)
        if self._noted != self._command and any(status == 0 for _, status in results):
            self._noted = self._command
            try:
                self.store.replace_note(self._note_name, self._command)
            except Failure:  # it serves only a warning, and must not spoil a success
                pass

    def _read_note(self) -> bytes:
        try:
            return self.store.notes([self._note_name])[0]
        except Failure:  # it may be another user's
            return b""

    def close(self) -> None:
        try:
            self.journal.close()
        finally:
            self.store.close()
