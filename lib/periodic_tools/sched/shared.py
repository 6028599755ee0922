"""--store: the journal of a batch that several hosts share.

Every host walks all the IDs. It runs one if it gets that ID's lock and then finds no result,
and it writes the result before it unlocks. An ID that another host has locked is asked for
again later, so the jobs of a host that dies are taken over. A failure stands for the hosts
that were running when it happened; a later run tries that ID again.
"""

from __future__ import annotations

import time

from periodic_tools.core.batch import FAILED, OK
from periodic_tools.core.errors import Failure
from periodic_tools.core.period import period_start
from periodic_tools.core.postgres import PostgresStore, lock_number, record_key
from periodic_tools.sched.journal import FREE, SETTLED, TAKEN, Journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.batch import Job
    from periodic_tools.core.loop import Loop


class SharedJournal(Journal):
    def __init__(self, url: str, name: str, period: str, loop: Loop, on_loss: Callable[[Exception], object]) -> None:
        self._store = store = PostgresStore(url)
        self._query = store.connection.query
        self._name = record_key(name, 400) + b"\0" + period.encode()
        self._period = period
        self._began = self._query("SELECT extract(epoch FROM now())::float8")[0][0]
        self._locked: dict[bytes, Job] = {}
        self._prepared = False
        store.on_loss(lambda: loop.post(lambda: on_loss(Failure(str(store.lost)))))

    @property
    def lost(self) -> bool:
        return bool(self._store.lost)

    def done_among(self, ids: list[bytes]) -> set[bytes]:
        sql = "SELECT key FROM periodic_tools WHERE kind = 'job' AND name = %s AND key = ANY (%b) AND value = '0'"
        done = {row[0] for row in self._query(sql, [self._name, list(map(record_key, ids))])}
        return {id for id in ids if record_key(id) in done}

    def claim(self, job: Job) -> str:
        if job.id in self._locked:  # a retry keeps its lock
            return FREE if self._locked[job.id] is job else TAKEN
        self._prepare()
        number, row = self._locate(job.id)
        # Two statements, since the result must be read after the lock is ours.
        ((status, locked),) = self._query(
            f"SELECT set_config('periodic_tools.locked', pg_try_advisory_lock({number})::text, true);"
            f"SELECT (SELECT value FROM periodic_tools WHERE (kind, name, key) = ({row})"
            f" AND (value = '0' OR at >= to_timestamp({self._began}))) AS result,"
            " current_setting('periodic_tools.locked')::bool"
        )
        if status is None:
            if locked:
                self._locked[job.id] = job
            return FREE if locked else TAKEN
        if locked:
            self._query(f"SELECT pg_advisory_unlock({number})")
        job.outcome, job.status = FAILED if int(status) else OK, int(status)
        return SETTLED

    def conclude(self, job: Job) -> None:
        self._store.put("job", self._name, job.id, b"%d" % (job.status or 0))

    def release(self, job: Job) -> None:
        if self._locked.get(job.id) is job and not self.lost:
            del self._locked[job.id]
            self._query(f"SELECT pg_advisory_unlock({self._locate(job.id)[0]})")

    def close(self) -> None:
        self._store.close()

    def _locate(self, id: bytes) -> tuple[int, str]:
        """The ID's lock, and its row as SQL. Hex digits cannot be anything but text."""
        row = f"'job', decode('{self._name.hex()}', 'hex'), decode('{record_key(id).hex()}', 'hex')"
        return lock_number(b"pp_sched:%s\0%s" % (self._name, id)), row

    def _prepare(self) -> None:
        if self._prepared:
            return
        self._prepared = True
        self._store.introduce()
        if self._period:  # the last period's rows stay, for a host whose clock is behind
            frequency = self._period.split()[0]
            previous = period_start(frequency, period_start(frequency, time.time()) - 1)
            first = self._name.rpartition(b" ")[0] + b" "
            self._query(
                "DELETE FROM periodic_tools WHERE kind = 'job'"
                " AND name > %s AND name < %s AND name <> %s AND at < to_timestamp(%s)",
                [first, first + b"\xff", self._name, previous],
            )
