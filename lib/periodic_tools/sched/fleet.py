"""--store: the journal of a batch that several hosts share.

Every host walks all the IDs. It runs one if it gets that ID's lock and then finds no result,
and it writes the result before it unlocks. An ID that another host has locked is asked for
again later, so the jobs of a host that dies are taken over. A failure stands for the hosts
that were running when it happened; a later run tries that ID again.

Queries run in order on a thread, so a database that hangs delays no timeout.
"""

from __future__ import annotations

import time

from periodic_tools.core.batch import FAILED, OK
from periodic_tools.core.errors import Failure
from periodic_tools.core.period import period_start
from periodic_tools.core.postgres import PostgresStore, lock_number, record_key
from periodic_tools.core.writer import Writer
from periodic_tools.sched.journal import FREE, SETTLED, TAKEN, Journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.batch import Job
    from periodic_tools.core.loop import Loop

_SUCCESSES = "SELECT key FROM periodic_tools WHERE kind = 'job' AND name = %s AND key = ANY (%b) AND value = '0'"
_PRUNE = (
    "DELETE FROM periodic_tools WHERE kind = 'job' AND name > %s AND name < %s AND name <> %s AND at < to_timestamp(%s)"
)
# Two statements, since the result must be read after the lock is ours.
_CLAIM = """SELECT set_config('periodic_tools.locked', pg_try_advisory_lock({lock})::text, true);
SELECT value, CASE WHEN value IS NULL THEN locked WHEN locked THEN pg_advisory_unlock({lock}) END
FROM (SELECT current_setting('periodic_tools.locked')::bool AS locked) AS attempt LEFT JOIN periodic_tools
ON (kind, name, key) = ('job', decode('{name}', 'hex'), decode('{key}', 'hex'))
AND (value = '0' OR at >= to_timestamp({began}))"""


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
        self._thread.submit(lambda: self._known_done.update(self._successes(ids)))
        return set()

    def claim(self, job: Job, then: Callable[[str], object]) -> None:
        def answered(verdict: str, status: int = 0) -> None:
            if verdict != FREE:
                self._ours.pop(job.id, None)
            if verdict == SETTLED:
                job.outcome, job.status = FAILED if status else OK, status
            then(verdict)

        def ask() -> None:
            verdict, status = TAKEN, 0
            try:
                verdict, status = self._ask(job.id)
            finally:
                self._loop.post(lambda: answered(verdict, status))

        if job.id in self._ours:  # a retry keeps its lock
            then(FREE if self._ours[job.id] is job else TAKEN)
        elif job.id in self._known_done:
            self._known_done.remove(job.id)
            answered(SETTLED)
        else:
            self._ours[job.id] = job
            self._thread.submit(ask)

    def conclude(self, job: Job) -> None:
        status = b"%d" % (job.status or 0)
        self._thread.submit(lambda: self._store.put("job", self._name, job.id, status))

    def release(self, job: Job) -> None:
        if self._ours.get(job.id) is job:
            del self._ours[job.id]
            self._thread.submit(lambda: self._query(f"SELECT pg_advisory_unlock({self._lock(job.id)})"))

    def close(self) -> None:
        while not self._thread.idle:
            self._loop.wait()
        self._store.close()

    def _lock(self, id: bytes) -> int:
        return lock_number(b"pp_sched:%s\0%s" % (self._name, id))

    def _ask(self, id: bytes) -> tuple[str, int]:
        """Several statements cannot take parameters. Hex digits cannot be anything but text."""
        sql = _CLAIM.format(lock=self._lock(id), name=self._name.hex(), key=record_key(id).hex(), began=self._began)
        ((status, locked),) = self._query(sql)
        return (SETTLED, int(status)) if status is not None else (FREE if locked else TAKEN, 0)

    def _successes(self, ids: list[bytes]) -> set[bytes]:
        done = {row[0] for row in self._query(_SUCCESSES, [self._name, list(map(record_key, ids))])}
        return {id for id in ids if record_key(id) in done}

    def _prune(self, period: str) -> None:
        """The last period's rows stay, for a host whose clock is behind."""
        if period:
            frequency, first = period.split()[0], self._name.rpartition(b" ")[0] + b" "
            previous = period_start(frequency, period_start(frequency, time.time()) - 1)
            self._query(_PRUNE, [first, first + b"\xff", self._name, previous])
