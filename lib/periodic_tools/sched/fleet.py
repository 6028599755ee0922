"""--store: the journal of a batch that several hosts share.

Every host walks all the IDs. It runs one if it gets that ID's lock and then finds no result,
and it writes the result before it unlocks. An ID that another host has locked is asked for
again later, so the jobs of a host that dies are taken over. A failure stands for the hosts
that were running when it happened; a later run tries that ID again.

Queries run in order on a thread, so a database that hangs delays no timeout.
"""

from __future__ import annotations

import time
from collections import deque
from typing import TypeVar

from periodic_tools.core.batch import FAILED, OK
from periodic_tools.core.calendar.period import previous_period_start
from periodic_tools.core.errors import Failure
from periodic_tools.core.postgres import PostgresStore, lock_number, record_key
from periodic_tools.core.writer import Writer
from periodic_tools.sched.journal import FREE, SETTLED, TAKEN, Journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.batch import Job
    from periodic_tools.core.loop import Loop

T = TypeVar("T")
_LOOK_BACK = 12
_SUCCESSES = "SELECT key FROM periodic_tools WHERE kind = 'job' AND name = %s AND key = ANY (%b) AND value = '0'"
_PRUNE = (
    "DELETE FROM periodic_tools WHERE kind = 'job' AND name > %s AND name < %s AND name <> %s AND at < to_timestamp(%s)"
)
# Each exchange is one round trip, which takes several statements, which cannot take parameters.
# So IDs travel as hex digits, which cannot be anything but text. The results are read after the locks are ours.
_CLAIM = """SELECT set_config('periodic_tools.won',
    ARRAY (SELECT n FROM unnest('{{{locks}}}'::int8[]) AS n WHERE pg_try_advisory_lock(n))::text, true);
SELECT current_setting('periodic_tools.won')::int8[], array_agg(key), array_agg(value) FROM periodic_tools
WHERE kind = 'job' AND name = {name} AND key IN ({keys}) AND (value = '0' OR at >= to_timestamp({began}))"""
_RECORD = """BEGIN; INSERT INTO periodic_tools VALUES {rows}
ON CONFLICT (kind, name, key) DO UPDATE SET at = now(), value = excluded.value; COMMIT;"""
_UNLOCK = "SELECT count(pg_advisory_unlock(n)) FROM unnest('{{{locks}}}'::int8[]) AS n"


class SharedJournal(Journal):
    def __init__(
        self, url: str, name: str, period: str, loop: Loop, on_error: Callable[[Exception], object], dry_run: bool
    ) -> None:
        self._store = store = PostgresStore(url)
        self._query, self._loop, self._dry_run = store.connection.query, loop, dry_run
        self._thread = Writer(loop, on_error)
        self._name = record_key(name, 400) + b"\0" + period.encode()
        self._began = self._query("SELECT extract(epoch FROM now())::float8")[0][0]
        self._ours: dict[bytes, Job] = {}  # locked, or being asked for
        self._known_done: set[bytes] = set()
        self._claims: deque[tuple[Job, Callable[[str], object]]] = deque()
        self._results: deque[tuple[bytes, int]] = deque()
        self._unlocks: deque[bytes] = deque()
        self._elsewhere: deque[bytes] = deque()  # other hosts had these
        self._exchange_due = False
        store.on_loss(lambda: loop.post(lambda: on_error(Failure(str(store.lost)))))
        if not dry_run:
            store.introduce()
            self._prune(period)

    @property
    def lost(self) -> bool:
        return bool(self._store.lost)

    def done_among(self, ids: list[bytes]) -> set[bytes]:
        """In a real run the answer comes later, and spares `claim` its queries."""
        if self._dry_run:
            return self._successes(ids)
        self._known_done = known = set()
        self._thread.submit(lambda: known.update(self._successes(ids)))
        return set()

    def claim(self, job: Job, then: Callable[[str], object]) -> None:
        if job.id in self._known_done:
            job.outcome, job.status = OK, 0
            then(SETTLED)
        elif job.id in self._ours:  # a retry keeps its lock
            then(FREE if self._ours[job.id] is job else TAKEN)
        else:
            self._ours[job.id] = job
            self._claims.append((job, then))
            self._exchange_soon()

    def conclude(self, job: Job) -> None:
        self._results.append((job.id, job.status or 0))
        self._exchange_soon()

    def release(self, job: Job) -> None:
        if self._ours.get(job.id) is job:
            self._unlocks.append(job.id)
            self._exchange_soon()

    def close(self) -> None:
        while self._exchange_due or not self._thread.idle:
            self._loop.wait()
        self._store.close()

    def _lock(self, id: bytes) -> int:
        return lock_number(b"pp_sched:%s\0%s" % (self._name, id))

    def _locks(self, ids: list[bytes]) -> str:
        return ",".join(str(self._lock(id)) for id in ids)

    def _exchange_soon(self) -> None:
        """What gathers while the thread is busy shares its next round trips, and one commit."""
        if not self._exchange_due:
            self._exchange_due = True
            self._loop.after(0, lambda: self._thread.submit(self._exchange))

    def _exchange(self) -> None:
        self._exchange_due = False
        if claims := _take_all(self._claims):
            self._ask(claims)
        unlocks, results = _take_all(self._unlocks), _take_all(self._results)  # a result precedes its unlock
        rows = ",".join(f"('job', {_literal(self._name)}, {_literal(id)}, '{status}')" for id, status in results)
        if rows or unlocks:
            self._query(_RECORD.format(rows=rows) * bool(rows) + _UNLOCK.format(locks=self._locks(unlocks)))
        for id in unlocks:
            del self._ours[id]
        if len(self._elsewhere) > 2 * _LOOK_BACK:  # most have finished by now: one query spares a claim for each
            self._known_done.update(self._successes([self._elsewhere.popleft() for _ in range(_LOOK_BACK)]))

    def _ask(self, claims: list[tuple[Job, Callable[[str], object]]]) -> None:
        def answer() -> None:
            for job, then in claims:
                locked, status = self._lock(job.id) in won, results.get(record_key(job.id))
                if not locked:
                    del self._ours[job.id]
                    self._elsewhere.append(job.id)
                if status is not None:
                    job.outcome, job.status = FAILED if int(status) else OK, int(status)
                then(SETTLED if status is not None else FREE if locked else TAKEN)

        ids = [job.id for job, _ in claims]
        won: list[int] = []
        results: dict[bytes, bytes] = {}
        keys, name = ",".join(map(_literal, ids)), _literal(self._name)
        try:
            ((won, found, statuses),) = self._query(
                _CLAIM.format(locks=self._locks(ids), name=name, keys=keys, began=self._began)
            )
            results.update(zip(found or (), statuses or (), strict=True))
        finally:
            self._loop.post(answer)

    def _successes(self, ids: list[bytes]) -> set[bytes]:
        done = {row[0] for row in self._query(_SUCCESSES, [self._name, list(map(record_key, ids))])}
        return {id for id in ids if record_key(id) in done}

    def _prune(self, period: str) -> None:
        """The last period's rows stay, for a host whose clock is behind."""
        if period:
            frequency, first = period.split()[0], self._name.rpartition(b" ")[0] + b" "
            previous = previous_period_start(frequency, time.time())
            self._query(_PRUNE, [first, first + b"\xff", self._name, previous])


def _literal(data: bytes) -> str:
    return f"E'\\\\x{record_key(data).hex()}'"


def _take_all(queue: deque[T]) -> list[T]:
    return [queue.popleft() for _ in range(len(queue))]
