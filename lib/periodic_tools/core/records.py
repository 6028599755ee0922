"""Where locks and completion records live: in files, unless a URL names PostgreSQL.

For the file store a name is a path, and a completion record is a marker file that holds
the line `KEY,periodic_v1`. Each method imports what it needs, since start-up is most of
the cost of `pp_lock` and `pp_every`.
"""

from __future__ import annotations

import os
from codecs import BOM_UTF8

from periodic_tools.core.errors import attempt, cannot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.durable import Replacement
    from periodic_tools.core.holders import Holder
    from periodic_tools.core.lock import Lock

_MARKER_SUFFIX = ",periodic_v1"


class Store:
    """The file store, and the interface that the PostgreSQL store overrides in full."""

    lost: str | None = None  # why our locks can no longer be trusted

    def on_loss(self, callback: Callable[[], object]) -> None:
        """Have another thread call back when `lost` is set. A flock is never lost."""

    def close(self) -> None:
        pass

    def lock(self, name: str, shared: bool = False, slots: int = 0, wait: float = 0) -> Lock | None:
        from periodic_tools.core.lock import acquire

        return acquire(name, shared, slots, wait)

    def holders(self, name: str) -> list[Holder] | None:
        """None if the lock is free."""
        from periodic_tools.core.holders import file_holders

        return file_holders(name)

    def done_keys(self, names: list[str]) -> list[list[str]]:
        """For each name, the period keys on record. A missing or damaged marker has none."""
        lines = (os.fsdecode(_read(name, 1024).removeprefix(BOM_UTF8).strip()) for name in names)
        return [[line.removesuffix(_MARKER_SUFFIX)] if line.endswith(_MARKER_SUFFIX) else [] for line in lines]

    def is_done(self, name: str, key: str) -> bool:
        return key in self.done_keys([name])[0]

    def mark_done(self, name: str, key: str) -> None:
        from periodic_tools.core.durable import replace_file

        replace_file(name, _marker(key))

    def prepare_mark(self, name: str, key: str) -> Replacement | None:
        """Do the slow half of mark_done while the work runs, if this store has one."""
        from periodic_tools.core.durable import Replacement
        from periodic_tools.core.names import digest

        return Replacement(name, _marker(key), nickname=digest(name))

    def forget(self, name: str, key: str) -> None:
        if os.path.lexists(name):
            with attempt("remove", name):
                os.unlink(name)

    def notes(self, names: list[str]) -> list[bytes]:
        """Notes are small texts that decide nothing, such as a part's history."""
        return [_read(name, 1 << 16) for name in names]

    def add_note(self, name: str, text: bytes) -> int:
        """Append, and return the note's new size."""
        from periodic_tools.core.durable import append_record

        return append_record(name, text, sync=False)

    def replace_note(self, name: str, text: bytes) -> None:
        from periodic_tools.core.durable import replace_file

        replace_file(name, text, sync=False)


def open_store(url: str | None) -> Store:
    if url is None:
        return Store()
    from periodic_tools.core.postgres import PostgresStore

    return PostgresStore(url)


def _marker(key: str) -> bytes:
    return os.fsencode(f"{key}{_MARKER_SUFFIX}\n")


def _read(path: str, limit: int) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(fd, limit)
        finally:
            os.close(fd)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise cannot("read", path, error) from error
