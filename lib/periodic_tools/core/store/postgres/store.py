"""The PostgreSQL store. Markers and notes are here; the rest has a module each."""

import os
from collections.abc import Callable

from periodic_tools.core.errors import Failure
from periodic_tools.core.store.base import KEPT_KEYS, Lock, Store
from periodic_tools.core.store.holders import Holder
from periodic_tools.core.store.journal import Journal
from periodic_tools.core.store.part_names import PartNames, PartsConfig
from periodic_tools.core.store.postgres.journal import PostgresJournal
from periodic_tools.core.store.postgres.locks import AdvisoryLocks
from periodic_tools.core.store.postgres.progress import SharedProgress
from periodic_tools.core.store.postgres.session import Session
from periodic_tools.core.store.postgres.table import UNSYNCED, bytes_array, deletion, open_table, record_key
from periodic_tools.core.store.progress import Claim, Progress

_EACH_NAME = "FROM unnest(%s::bytea[]) WITH ORDINALITY AS wanted (name, position) ORDER BY position"
_DONE_KEYS = f"""SELECT ARRAY (SELECT key FROM periodic_tools WHERE kind = 'done' AND name = wanted.name ORDER BY at)
{_EACH_NAME}"""
_OLD_KEYS = f"WHERE kind = 'done' AND name = %(name)s ORDER BY at DESC OFFSET {KEPT_KEYS}"
_MARK = f"""INSERT INTO periodic_tools VALUES ('done', %(name)s, %(key)s)
ON CONFLICT (kind, name, key) DO UPDATE SET at = now(); {deletion(_OLD_KEYS)}"""
_FORGET = "DELETE FROM periodic_tools WHERE kind = 'done' AND name = %s AND key = %s"

_NOTES = f"SELECT (SELECT value FROM periodic_tools WHERE kind = 'note' AND name = wanted.name) {_EACH_NAME}"
_NOTE_NAMES = "SELECT name FROM periodic_tools WHERE kind = 'note' AND name > %s AND name < %s ORDER BY name"
# In one order, so that hosts do not deadlock.
_ADD_NOTES = f"""INSERT INTO periodic_tools AS old
SELECT 'note', name, '', text FROM unnest(%s::bytea[], %s::bytea[]) AS added (name, text) ORDER BY name
ON CONFLICT (kind, name, key) DO UPDATE SET at = now(), value = old.value || excluded.value
RETURNING name, length(value), {UNSYNCED}"""
_REPLACE_NOTE = f"""INSERT INTO periodic_tools VALUES ('note', %s, '', %s)
ON CONFLICT (kind, name, key) DO UPDATE SET at = now(), value = excluded.value RETURNING {UNSYNCED}"""
_REMOVE_NOTE = f"DELETE FROM periodic_tools WHERE kind = 'note' AND name = %s RETURNING {UNSYNCED}"
_SHORTEN_NOTE = f"""UPDATE periodic_tools SET value = %(new)s || substr(value, length(%(old)s) + 1)
WHERE kind = 'note' AND name = %(name)s AND substr(value, 1, length(%(old)s)) = %(old)s RETURNING {UNSYNCED}"""


class PostgresStore(Store):
    may_block = True
    shared = True

    def __init__(self, url: str) -> None:
        self._session = Session(url)
        self._locks = AdvisoryLocks(self._session)
        self._progress = SharedProgress(self._session)
        try:
            open_table(self._session)
        except Failure:
            self.close()
            raise

    @property
    def lost(self) -> str | None:
        return self._session.lost

    def on_loss(self, callback: Callable[[], object]) -> None:
        self._session.on_loss(callback)

    def close(self) -> None:
        self._session.close()

    def lock(
        self, name: str, shared: bool = False, slots: int = 0, wait: float = 0, public: bool = False
    ) -> Lock | None:
        return self._locks.lock(name, shared, slots, wait)

    def try_locks(self, names: list[str]) -> list[Lock | None]:
        return self._locks.try_locks(names)

    def release_locks(self, locks: list[Lock]) -> None:
        self._locks.release(locks)

    def holders(self, name: str) -> list[Holder] | None:
        return self._locks.holders(name)

    def done_keys(self, names: list[str], wanted: list[str] | None = None) -> list[list[str]]:
        rows = self._session.query(_DONE_KEYS, [list(map(record_key, names))])
        return [list(map(os.fsdecode, keys)) for (keys,) in rows]

    def mark_done(self, name: str, key: str) -> None:
        self._session.script(_MARK, {"name": record_key(name), "key": record_key(key)})

    def forget(self, name: str, key: str) -> None:
        self._session.query(_FORGET, [record_key(name), record_key(key)])

    def part_names(self, config: PartsConfig) -> PartNames:
        return PartNames(config)

    def journal(self, name: str, period: str, read_only: bool = False) -> Journal:
        if not read_only:
            self._locks.introduce()
        return PostgresJournal(self._session, name, period, read_only)

    def progress(self, jobs: list[str]) -> list[Progress | None]:
        return self._progress.of(jobs)

    def import_progress(self, job: str, progress: Progress) -> None:
        self._progress.take_on(job, progress)

    def claim(self, claims: list[Claim]) -> None:
        self._progress.claim(claims)

    def settle(self, claim: Claim, ending: str) -> None:
        self._progress.settle(claim, ending)

    def notes(self, names: list[str]) -> list[bytes]:
        return [text or b"" for (text,) in self._session.query(_NOTES, [list(map(record_key, names))])]

    def note_names(self, folder: str) -> list[str]:
        bounds = [os.fsencode(f"{folder}/"), os.fsencode(f"{folder}0")]  # 0 is the byte after the slash
        return [os.fsdecode(name) for (name,) in self._session.query(_NOTE_NAMES, bounds)]

    def add_note(self, name: str, text: bytes, public: bool = False) -> int:
        return self.add_notes({name: text})[0]

    def add_notes(self, texts: dict[str, bytes]) -> list[int]:
        keys = list(map(record_key, texts))
        arrays = [bytes_array(keys), bytes_array(texts.values())]
        sizes = {key: size for key, size, _ in self._session.query(_ADD_NOTES, arrays)}
        return [sizes[key] for key in keys]

    def replace_note(self, name: str, text: bytes) -> None:
        if text:
            self._session.query(_REPLACE_NOTE, [record_key(name), text])
        else:
            self._session.query(_REMOVE_NOTE, [record_key(name)])

    def shorten_note(self, name: str, old: bytes, new: bytes) -> None:
        self._session.query(_SHORTEN_NOTE, {"name": record_key(name), "old": old, "new": new})
