"""The journal of a batch that several hosts share.

A host runs an ID if it gets the ID's lock and then finds no result, and it writes the result
before it unlocks. A failure stands for the hosts that were running when it happened; a later
run tries that ID again. The server walks a list of IDs and stops once it has locked enough, so
the number of queries follows the IDs that a host runs, not those that it passes over.

An ID has one lock for all periods, so that it never runs beside itself. Under --every it has a
second one for the period, which is the only one that release 0.1 takes.
"""

import os
from collections.abc import Iterator

from periodic_tools.core.errors import Failure, warn
from periodic_tools.core.store.journal import Journal, Taken, other_kind
from periodic_tools.core.store.postgres.locks import UNLOCK_MANY, lock_number, unlock_if_held
from periodic_tools.core.store.postgres.session import Session
from periodic_tools.core.store.postgres.table import (
    LONGEST_KEY,
    UNSYNCED,
    bytes_array,
    deletion,
    plain_array,
    record_key,
)

_LONGEST_BATCH_NAME = 400
_PAGE = 5000
_SMALLEST_WINDOW = 16
# All hosts share the server's lock table, which by default has room for 6,400.
_FAIR_SHARE_OF_LOCKS = 512
_FEWEST_TAKEN = 16

_OPEN = """SELECT extract(epoch FROM now())::float8,
(SELECT name FROM periodic_tools WHERE kind = 'job' AND name = %(timeless)s LIMIT 1),
(SELECT name FROM periodic_tools WHERE kind = 'job' AND name > %(timeless)s AND name < %(last)s LIMIT 1)"""
# A subquery for each ID is one look into the index. The planner would turn a join or IN into a scan of the batch.
_ROW = "FROM periodic_tools WHERE kind = 'job' AND name = %(name)s AND key = offered.key"
_STATUS = f"(SELECT value {_ROW} AND (value = '0' OR at >= to_timestamp(%(began)s)))"
# Results are read again by a second statement, since only that sees all that was written before we got the locks.
_TAKE = f"""SELECT set_config('periodic_tools.won', ARRAY (
    SELECT position FROM unnest(%(keys)s::bytea[], %(locks)s::int8[], %(period_locks)s::int8[])
        WITH ORDINALITY AS offered (key, lock, period_lock, position)
    WHERE CASE
        WHEN CASE WHEN position = ANY (%(failed_here)s::int8[]) THEN {_STATUS} = '0' ELSE {_STATUS} IS NOT NULL END
            THEN false
        WHEN NOT pg_try_advisory_lock(lock) THEN false
        WHEN period_lock IS NULL THEN true
        WHEN pg_try_advisory_lock(period_lock) THEN true
        ELSE NOT pg_advisory_unlock(lock) END
    LIMIT %(most)s)::text, true);
SELECT won, ARRAY (SELECT {_STATUS} FROM unnest(%(keys)s::bytea[]) AS offered (key) LIMIT won[%(most)s])
FROM (SELECT current_setting('periodic_tools.won')::int8[]) AS chosen (won)"""
_SUCCESSES = f"SELECT key FROM unnest(%(keys)b::bytea[]) AS offered (key) WHERE (SELECT value {_ROW}) = '0'"
_RECORD = f"""BEGIN; INSERT INTO periodic_tools SELECT kind, %(name)s, key, value
FROM unnest(%(kinds)s::text[], %(keys)s::bytea[], %(values)s::bytea[]) AS new (kind, key, value)
ON CONFLICT (kind, name, key) DO UPDATE SET at = now(), value = excluded.value; COMMIT; {UNLOCK_MANY}"""
_PAGE_OF_SUCCESSES = f"""SELECT key, CASE WHEN length(key) = {LONGEST_KEY} AND get_byte(key, {LONGEST_KEY - 21}) = 0
    THEN (SELECT value FROM periodic_tools WHERE kind = 'id' AND name = job.name AND key = job.key) ELSE key END AS id
FROM periodic_tools job WHERE kind = 'job' AND name = %s AND key >= %s AND value = '0' ORDER BY key LIMIT {_PAGE}"""
_FORGET = """DELETE FROM periodic_tools WHERE ctid = ANY (ARRAY (
    SELECT (SELECT ctid FROM periodic_tools WHERE kind = kinds.kind AND name = %s AND key = offered.key)
    FROM unnest(%b::bytea[]) AS offered (key), (VALUES ('job'), ('id')) AS kinds (kind)))"""
# The latest other period stays, for a host whose clock is behind.
_OTHER_PERIODS = "name > %(first)s AND name < %(last)s AND name <> %(name)s"
_OLD_PERIODS = f"""WHERE kind IN ('job', 'id') AND {_OTHER_PERIODS} AND at < now() - interval '1 hour'
AND name <> (SELECT name FROM periodic_tools WHERE kind = 'job' AND {_OTHER_PERIODS} ORDER BY at DESC LIMIT 1)"""


class PostgresJournal(Journal):
    most_taken = 2048  # each is a lock

    def __init__(self, session: Session, name: str, period: str, read_only: bool) -> None:
        self._session = session
        self._timeless_name = record_key(name, _LONGEST_BATCH_NAME) + b"\0"
        self._name = self._timeless_name + os.fsencode(period)
        names = {"timeless": self._timeless_name, "last": self._timeless_name + b"\xff"}
        ((self._began, timeless, periodic),) = session.query(_OPEN, names)
        ours, other = (periodic, timeless) if period else (timeless, periodic)
        if other and not ours:  # release 0.1 allowed both under one name
            raise other_kind(name, os.fsdecode(other.removeprefix(self._timeless_name)).partition(" ")[0])
        self._ours: dict[bytes, list[int]] = {}  # with their locks
        self._failed_here: set[bytes] = set()  # if one is offered again, it runs again, as it would on one host
        self._window = _SMALLEST_WINDOW
        if period and not read_only:
            first = self._name.rpartition(b" ")[0] + b" "
            bounds = {"first": first, "last": first + b"\xff", "name": self._name}
            session.script(f"SELECT {UNSYNCED}; {deletion(_OLD_PERIODS)}", bounds)

    def done_among(self, ids: list[bytes]) -> set[bytes]:
        done: set[bytes] = set()
        for start in range(0, len(ids), _PAGE):
            by_key = {record_key(id): id for id in ids[start : start + _PAGE]}
            rows = self._session.query(_SUCCESSES, {"name": self._name, "keys": list(by_key)})
            done.update(by_key[key] for (key,) in rows)
        return done

    def take(self, ids: list[bytes], most: int) -> Taken:
        locks_per_id = 1 if self._name == self._timeless_name else 2
        most = min(most, max(_FAIR_SHARE_OF_LOCKS // locks_per_id - len(self._ours), _FEWEST_TAKEN))
        taken = Taken(0)
        size = max(self._window, most)
        try:
            while taken.looked_at < len(ids) and len(taken.ours) < most:
                self._take_from(ids[taken.looked_at : taken.looked_at + size], most - len(taken.ours), taken)
                size = min(size * 4, _PAGE)
        except Failure:
            unlock_if_held(self._session, self._drop(taken.ours))
            raise
        # Next time we shall have to pass over about as many.
        self._window = min(max(taken.looked_at * 3 // 2, self._window // 2, _SMALLEST_WINDOW), _PAGE)
        return taken

    def record(self, results: list[tuple[list[bytes], int]], released: list[bytes]) -> None:
        statuses = {id: status for ids, status in results for id in ids}
        self._failed_here.update(id for id, status in statuses.items() if status)
        rows = [("job", record_key(id), b"%d" % status) for id, status in statuses.items()]
        rows += [("id", record_key(id), id) for id in statuses if len(id) > LONGEST_KEY]
        unlock = self._drop(released)
        if rows:
            kinds, keys, values = map(list, zip(*rows, strict=True))
            columns = {"name": self._name, "kinds": kinds, "keys": keys, "values": values, "unlock": unlock}
            self._session.script(_RECORD, columns)
        elif unlock:
            self._session.query(UNLOCK_MANY, {"unlock": unlock})

    def done_ids(self) -> Iterator[list[bytes]]:
        first = b""
        unknown = 0
        while rows := self._session.query(_PAGE_OF_SUCCESSES, [self._name, first]):
            ids = [id for _, id in rows if id is not None]
            unknown += len(rows) - len(ids)
            first = rows[-1][0] + b"\0"
            yield ids
        if unknown:
            warn(f"{unknown} more are done, but an earlier release kept only the first bytes of these long IDs")

    def forget(self, ids: Iterator[list[bytes]]) -> None:
        for some in ids:
            self._session.query(_FORGET, [self._name, list(map(record_key, some))])

    def close(self) -> None:
        if self._ours:
            unlock_if_held(self._session, self._drop(list(self._ours)))

    def _take_from(self, window: list[bytes], most: int, taken: Taken) -> None:
        """One round trip."""
        offered = {id: self._locks_of(id) for id in window if id not in self._ours}
        won, statuses = self._try(offered, most) if offered else ([], {})
        last = won[-1] if len(won) == most else None
        locked = set(won)
        for id in window:
            taken.looked_at += 1
            status = statuses.get(id)
            if id in self._ours:
                taken.repeated.append(id)
            elif status == 0:
                taken.done.append(id)
            elif status is not None and id not in self._failed_here:
                taken.failed.append((id, status))
            elif id in locked:
                self._ours[id] = offered[id]
                taken.ours.append(id)
            else:
                taken.elsewhere.append(id)
            if id == last:
                break
        needless = [number for id in won if id not in self._ours for number in offered[id]]  # finished as we looked
        if needless:
            self._session.query(UNLOCK_MANY, {"unlock": needless})

    def _try(self, offered: dict[bytes, list[int]], most: int) -> tuple[list[bytes], dict[bytes, int]]:
        """The IDs that we locked, and the statuses on record up to the last of them."""
        ids = list(offered)
        values = {
            "name": self._name,
            "began": self._began,
            "most": most,
            "keys": bytes_array(list(map(record_key, ids))),
            "locks": plain_array([locks[0] for locks in offered.values()]),
            "period_locks": plain_array([locks[1] for locks in offered.values() if locks[1:]]),
            "failed_here": plain_array([number for number, id in enumerate(ids, 1) if id in self._failed_here]),
        }
        try:
            ((positions, statuses),) = self._session.script(_TAKE, values)
        except Failure:
            unlock_if_held(self._session, [number for locks in offered.values() for number in locks])
            raise
        known = {id: int(status) for id, status in zip(ids, statuses, strict=False) if status is not None}
        return [ids[position - 1] for position in positions], known

    def _locks_of(self, id: bytes) -> list[int]:
        locks = [lock_number(b"pp_sched:%s\0%s" % (self._timeless_name, id))]
        if self._name != self._timeless_name:
            locks.append(lock_number(b"pp_sched:%s\0%s" % (self._name, id)))
        return locks

    def _drop(self, ids: list[bytes]) -> list[int]:
        """Returns the locks to let go of."""
        return [number for id in ids for number in self._ours.pop(id, ())]
