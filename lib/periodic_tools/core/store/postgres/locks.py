"""Locks, as PostgreSQL's session advisory locks.

All our threads share one session, and the server grants a session a lock that it already has.
So the server keeps other processes out, and we must keep our own threads apart. Each lock is
therefore had in two steps:

    reserve  Enter the hold in `_ours`, once no hold there conflicts with it. A thread waits for
             that on `_changed`, which is never held during a query.
    take     Ask the server. If it refuses, or the query fails, the reservation is withdrawn.

Letting go runs the other way: the server first, and then `_ours`. So `_ours` always covers all
that the session holds or is asking for.
"""

import os
import threading
import time

from periodic_tools.core.errors import Failure
from periodic_tools.core.names import HOST, digest
from periodic_tools.core.store.base import Lock, wait_for_slot
from periodic_tools.core.store.holders import Holder
from periodic_tools.core.store.postgres.session import LockTimeout, Session
from periodic_tools.core.store.postgres.table import UNSYNCED, deletion, plain_array
from periodic_tools.core.system import procfs

_DEAD_SESSIONS = "WHERE kind = 'session' AND key NOT IN (SELECT pid::text::bytea FROM pg_stat_get_activity(NULL))"
_INTRODUCE = f"""SELECT {UNSYNCED};
INSERT INTO periodic_tools VALUES ('session', '', pg_backend_pid()::text::bytea, %s)
ON CONFLICT (kind, name, key) DO UPDATE SET at = now(), value = excluded.value; {deletion(_DEAD_SESSIONS)}"""
_HOLDERS = """SELECT s.value, extract(epoch FROM now() - s.at)::float8
FROM pg_locks l LEFT JOIN periodic_tools s ON (s.kind, s.name, s.key) = ('session', '', l.pid::text::bytea)
WHERE l.locktype = 'advisory' AND l.granted AND l.objsubid = 1 AND (l.classid::int8 << 32 | l.objid::int8) = %s
AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database()) ORDER BY s.at"""
_TRY_MANY = "SELECT n FROM unnest(%s::int8[]) AS n WHERE pg_try_advisory_lock(n)"
UNLOCK_MANY = "SELECT count(pg_advisory_unlock(n)) FROM unnest(%(unlock)s::int8[]) AS n"
_LONGEST_COMMAND = 1000


def lock_number(name: str | bytes) -> int:
    return int(digest(name, 8), 16) >> 1


def unlock_if_held(session: Session, numbers: list[int]) -> None:
    """For after a failure, since a query that fails keeps the locks that it got."""
    try:
        session.query(UNLOCK_MANY, {"unlock": numbers})
    except Failure:  # the session is gone, and its locks with it
        return


class _Hold:
    def __init__(self, number: int, shared: bool) -> None:
        self.number = number
        self.shared = shared

    def call(self, function: str) -> str:
        return f"SELECT {function}{'_shared' if self.shared else ''}({self.number})"


class _AdvisoryLock(Lock):
    def __init__(self, locks: AdvisoryLocks, holds: list[_Hold]) -> None:
        self._locks = locks
        self.holds = holds

    def release(self) -> None:
        self._locks.release([self])


class AdvisoryLocks:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._ours: dict[int, list[_Hold]] = {}  # held, or being asked for
        self._changed = threading.Condition()
        self._introduced = False

    def introduce(self) -> None:
        """Before the first lock: start the guard, and say who we are."""
        if not self._introduced:
            self._session.guard_jobs()
            command = procfs.command_line(procfs.own_pid())[:_LONGEST_COMMAND]
            self._session.script(_INTRODUCE, [os.fsencode(f"{HOST}\0{os.getpid()}\0{command}")])
            self._introduced = True

    def lock(self, name: str, shared: bool, slots: int, wait: float) -> Lock | None:
        self.introduce()
        deadline = time.monotonic() + wait
        holds: list[_Hold] = []

        def take(hold: _Hold, until: float = 0) -> bool:
            taken = self._take(hold, until)
            if taken:
                holds.append(hold)
            return taken

        def take_slot(slot: int) -> bool:
            return take(_Hold(lock_number(f"{name}\0{slot}"), shared=False))

        if not take(_Hold(lock_number(name), shared or slots > 0), deadline):
            return None
        lock = _AdvisoryLock(self, holds)
        if slots and not wait_for_slot(take_slot, slots, deadline):
            lock.release()
            return None
        return lock

    def try_locks(self, names: list[str]) -> list[Lock | None]:
        if not names:
            return []
        self.introduce()
        holds = [_Hold(lock_number(name), shared=False) for name in names]
        asked = {hold.number: hold for hold in holds if self._reserve(hold, 0)}
        won: set[_Hold] = set()
        try:
            won = {asked[number] for (number,) in self._session.query(_TRY_MANY, [plain_array(asked)])}
        except Failure:
            unlock_if_held(self._session, list(asked))
            raise
        finally:
            for hold in set(asked.values()) - won:
                self._unreserve(hold)
        return [_AdvisoryLock(self, [hold]) if hold in won else None for hold in holds]

    def release(self, locks: list[Lock]) -> None:
        holds: list[_Hold] = []
        for lock in locks:
            assert isinstance(lock, _AdvisoryLock)
            while lock.holds:
                holds.append(lock.holds.pop())
        try:
            if holds:
                self._session.script(";".join(hold.call("pg_advisory_unlock") for hold in holds))
        except Failure:  # the session is gone, and its locks with it
            pass
        for hold in holds:
            self._unreserve(hold)

    def holders(self, name: str) -> list[Holder] | None:
        rows = self._session.query(_HOLDERS, [lock_number(name)])
        found = []
        for introduction, age in rows:
            if introduction:
                host, pid, command = os.fsdecode(introduction).split("\0")
                found.append(Holder(int(pid), command, age, host))
        return found if rows else None

    def _take(self, hold: _Hold, deadline: float) -> bool:
        if not self._reserve(hold, deadline):
            return False
        taken = False
        try:
            taken = self._session.query(hold.call("pg_try_advisory_lock"))[0][0]
            while not taken and time.monotonic() < deadline:
                taken = self._wait_a_turn(hold, deadline)
        finally:
            if not taken:
                self._unreserve(hold)
        return taken

    def _wait_a_turn(self, hold: _Hold, deadline: float) -> bool:
        """Turns are short, so that silence still means loss, and other threads' queries get through."""
        milliseconds = max(1, int(min(deadline - time.monotonic(), self._session.beat) * 1000))
        try:
            self._session.script(f"SET LOCAL lock_timeout = {milliseconds}; {hold.call('pg_advisory_lock')}")
        except LockTimeout:  # a lock that is granted just as the time runs out stays granted
            self._session.query(hold.call("pg_advisory_unlock"))
            return False
        return True

    def _reserve(self, hold: _Hold, deadline: float) -> bool:
        with self._changed:
            while not all(hold.shared and other.shared for other in self._ours.get(hold.number, ())):
                if time.monotonic() >= deadline:
                    return False
                self._changed.wait(min(deadline - time.monotonic(), self._session.beat))
            self._ours.setdefault(hold.number, []).append(hold)
            return True

    def _unreserve(self, hold: _Hold) -> None:
        with self._changed:
            self._ours[hold.number].remove(hold)
            if not self._ours[hold.number]:
                del self._ours[hold.number]
            self._changed.notify_all()
