"""The PostgreSQL store: session advisory locks, and one table of records.

kind     name             key              value
version  (empty)          (empty)          the table's format, 1
done     marker's name    period key
note     note's name      (empty)          the text
session  (empty)          server's pid     host, pid and command, NUL-separated
job      batch, period    job ID           the status of its last final attempt
claim    cron job's name  slot, 12 digits  the claimant's token
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from periodic_tools.core import procfs
from periodic_tools.core.connection import Connection, check_url
from periodic_tools.core.errors import Failure
from periodic_tools.core.holders import Holder
from periodic_tools.core.lock import Lock, with_a_slot
from periodic_tools.core.names import digest
from periodic_tools.core.records import Store

__all__ = ["PostgresStore", "check_url", "lock_number", "record_key"]

_VERSION = b"1"
_KEPT_PERIODS = 30
# One transaction. The lock is needed because IF NOT EXISTS is not safe against a concurrent CREATE.
_CREATE = f"""
SELECT pg_advisory_xact_lock(1886413669, 0);
CREATE TABLE IF NOT EXISTS periodic_tools (
    kind text, name bytea, key bytea, value bytea NOT NULL DEFAULT '', at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (kind, name, key));
INSERT INTO periodic_tools VALUES ('version', '', '', '{_VERSION.decode()}') ON CONFLICT DO NOTHING
"""
_PUT = """INSERT INTO periodic_tools AS old VALUES (%s, %s, %s, %s)
ON CONFLICT (kind, name, key) DO UPDATE SET at = now(), value = {} RETURNING length(value)"""
_HOLDERS = """SELECT l.pid, s.value, extract(epoch FROM now() - s.at)::float8
FROM pg_locks l LEFT JOIN periodic_tools s ON (s.kind, s.name, s.key) = ('session', '', l.pid::text::bytea)
WHERE l.locktype = 'advisory' AND l.granted AND l.objsubid = 1 AND (l.classid::int8 << 32 | l.objid::int8) = %s
AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database()) ORDER BY s.at"""
# A late claim, to catch up, is void if any later slot has been served meanwhile.
_CLAIM = """INSERT INTO periodic_tools AS old (kind, name, key, value)
SELECT DISTINCT ON (n, k) 'claim', n, k, token
FROM unnest(%s::bytea[], %s::bytea[], %s::bool[], %s::bytea[]) AS wanted (n, k, late, token)
WHERE NOT (late AND EXISTS (SELECT FROM periodic_tools WHERE kind = 'claim' AND name = n AND key > k))
ORDER BY n, k ON CONFLICT (kind, name, key) DO UPDATE SET at = now() WHERE old.value = excluded.value RETURNING value"""
_PRUNE_CLAIMS = """DELETE FROM periodic_tools WHERE ctid = ANY (ARRAY (
SELECT ctid FROM periodic_tools old WHERE kind = 'claim' AND at < now() - interval '1 day' AND (
    at < now() - interval '400 days'
    OR EXISTS (SELECT FROM periodic_tools WHERE kind = 'claim' AND name = old.name AND key > old.key))
LIMIT 200000 FOR UPDATE SKIP LOCKED))"""


def lock_number(name: str | bytes) -> int:
    return int(digest(name, 8), 16) >> 1


def record_key(text: str | bytes, longest: int = 500) -> bytes:
    """An index entry must be short."""
    data = os.fsencode(text)
    return data if len(data) <= longest else data[: longest - 21] + b"\0" + digest(data).encode()


class _AdvisoryLock(Lock):
    def __init__(self, store: PostgresStore, held: list[tuple[int, str]]) -> None:
        super().__init__([])
        self._store, self.held = store, held

    def release(self) -> None:
        while self.held:
            number, mode = self.held.pop()
            self._store.own_locks.discard(number)
            try:
                self._store.connection.query(f"SELECT pg_advisory_unlock{mode}({number})")
            except Failure:  # the session is gone, and its locks with it
                return


class PostgresStore(Store):
    def __init__(self, url: str) -> None:
        self.connection = Connection(url)
        self.own_locks: set[int] = set()  # a session may take its own lock twice; we may not
        self._query = self.connection.query
        self._introduced = False
        self.connection.on_loss.append(lambda: setattr(self, "lost", self.connection.lost))
        try:
            if self._query("SELECT to_regclass('periodic_tools') IS NULL")[0][0]:
                self._query(_CREATE)
            if self._query("SELECT value FROM periodic_tools WHERE kind = 'version'") not in ([], [(_VERSION,)]):
                raise Failure("the table periodic_tools was made by a newer release; upgrade this host")
        except Failure:
            self.close()
            raise

    def on_loss(self, callback: Callable[[], object]) -> None:
        self.connection.on_loss.append(callback)
        if self.lost:
            callback()

    def close(self) -> None:
        self.connection.close()

    def introduce(self) -> None:
        """Before the first lock: start the guard, and say who we are for --status."""
        if not self._introduced:
            self.connection.guard_jobs()
            self._introduced = True
            command = procfs.command_line(int(os.readlink("/proc/self")))[:1000]
            self._query(
                "DELETE FROM periodic_tools WHERE ctid = ANY (ARRAY (SELECT ctid FROM periodic_tools"
                " WHERE kind = 'session' AND key NOT IN (SELECT pid::text::bytea FROM pg_stat_activity)"
                " FOR UPDATE SKIP LOCKED))"
            )
            self.put("session", "", str(self.connection.backend), f"{os.uname().nodename}\0{os.getpid()}\0{command}")

    def put(self, kind: str, name: str | bytes, key: str | bytes, value: str | bytes = b"", add: bool = False) -> int:
        sql = _PUT.format("old.value || excluded.value" if add else "excluded.value")
        return int(self._query(sql, [kind, record_key(name), record_key(key), os.fsencode(value)])[0][0])

    def lock(self, name: str, shared: bool = False, slots: int = 0, wait: float = 0) -> Lock | None:
        self.introduce()
        deadline, mode = time.monotonic() + wait, "_shared" if shared or slots else ""
        if not self._take(number := lock_number(name), mode, deadline):
            return None
        lock = _AdvisoryLock(self, [(number, mode)])

        def take(slot: int) -> bool:
            taken = self._take(slot_number := lock_number(f"{name}\0{slot}"), "", 0)
            lock.held += [(slot_number, "")] * taken
            return taken

        return with_a_slot(lock, take, slots, deadline)

    def try_locks(self, names: list[str]) -> list[Lock | None]:
        """Many at once, in one round trip."""
        self.introduce()
        numbers = [lock_number(name) for name in names]
        sql = "SELECT n FROM unnest(%s::int8[]) AS n WHERE pg_try_advisory_lock(n)"
        won = {row[0] for row in self._query(sql, [list(set(numbers) - self.own_locks)])}
        self.own_locks |= won
        locks: dict[int, Lock] = {number: _AdvisoryLock(self, [(number, "")]) for number in won}
        return [locks.pop(number, None) for number in numbers]

    def holders(self, name: str) -> list[Holder] | None:
        rows = self._query(_HOLDERS, [lock_number(name)])
        known = [(os.fsdecode(value).split("\0"), age) for _, value, age in rows if value]
        return [Holder(int(pid), command, age, host) for (host, pid, command), age in known] if rows else None

    def done_keys(self, names: list[str]) -> list[list[str]]:
        return [[os.fsdecode(key) for key, _ in rows] for rows in self._records("done", names)]

    def mark_done(self, name: str, key: str) -> None:
        self.put("done", name, key)
        self._query(
            "DELETE FROM periodic_tools WHERE ctid = ANY (ARRAY (SELECT ctid FROM periodic_tools"
            f" WHERE kind = 'done' AND name = %s ORDER BY at DESC OFFSET {_KEPT_PERIODS}))",
            [record_key(name)],
        )

    def prepare_mark(self, name: str, key: str) -> None:
        return None

    def forget(self, name: str, key: str) -> None:
        sql = "DELETE FROM periodic_tools WHERE (kind, name, key) = ('done', %s, %s)"
        self._query(sql, [record_key(name), record_key(key)])

    def notes(self, names: list[str]) -> list[bytes]:
        return [rows[0][1] if rows else b"" for rows in self._records("note", names)]

    def add_note(self, name: str, text: bytes) -> int:
        return self.put("note", name, "", text, add=True)

    def replace_note(self, name: str, text: bytes) -> None:
        self.put("note", name, "", text)

    def claim(self, slots: list[tuple[str, int, bool, bytes]]) -> list[bool]:
        """For each (cron job, slot, whether it may be catching up, token): whether that token was first."""
        rows = [
            (record_key(name), b"%012d" % slot, catch_up and slot < time.time() - 1, token)
            for name, slot, catch_up, token in slots
        ]
        won = self._query(_CLAIM, list(map(list, zip(*rows, strict=True)))) if rows else []
        tokens = {row[0] for row in won}
        return [row[3] in tokens for row in rows]

    def prune_claims(self) -> None:
        self._query(_PRUNE_CLAIMS)

    def _records(self, kind: str, names: list[str]) -> list[list[tuple[bytes, bytes]]]:
        found: dict[bytes, list[tuple[bytes, bytes]]] = {record_key(name): [] for name in names}
        sql = "SELECT name, key, value FROM periodic_tools WHERE kind = %s AND name = ANY (%s::bytea[])"
        for name, key, value in self._query(sql, [kind, list(found)]):
            found[name].append((key, value))
        return [found[record_key(name)] for name in names]

    def _take(self, number: int, mode: str, deadline: float) -> bool:
        if number in self.own_locks:
            return False
        taken = self._query(f"SELECT pg_try_advisory_lock{mode}({number})")[0][0]
        while not taken and (left := deadline - time.monotonic()) > 0:
            turn = int(min(left, self.connection.limit / 30) * 1000) + 1  # short, so that silence still means loss
            try:
                taken = self._query(f"SET LOCAL lock_timeout = {turn}; SELECT pg_advisory_lock{mode}({number})")
            except TimeoutError:  # a lock that is granted just as the time runs out stays granted
                self._query(f"SELECT pg_advisory_unlock{mode}({number})")
        if taken:
            self.own_locks.add(number)
        return bool(taken)
