"""From the input to the batch: one job at a time, leaving out what the journal has as done."""

from __future__ import annotations

from periodic_tools.core.batch import FAILED, OK, UNDISPATCHED, Job
from periodic_tools.core.errors import Failure
from periodic_tools.sched.reader import job_with_params

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.sched.journal import Journal
    from periodic_tools.sched.reader import Reader
    from periodic_tools.sched.results import Results


class Feed:
    def __init__(self, reader: Reader, journal: Journal, results: Results, params: bool, warn: Callable[[str], object]):
        self.reader, self._journal, self._results, self._params, self._warn = reader, journal, results, params, warn
        self._records: list[bytes] = []  # the next one last
        self.withdrawn: set[bytes] = set()  # aborted before they came

    @property
    def exhausted(self) -> bool:
        return self.reader.exhausted and not self._records

    def next(self) -> Job | None:
        """None if no more has arrived yet. A job with the outcome FAILED had a bad line."""
        while self._records or self._refill():
            record = self._records.pop()
            if self.withdrawn and self.is_withdrawn(id := self._ids([record])[0]):
                self._results.add_unstarted([id], UNDISPATCHED)
                continue
            try:
                return job_with_params(record) if self._params else Job(record)
            except Failure as failure:
                self._warn(str(failure))
                job = Job(self._ids([record])[0])
                job.outcome, job.status = FAILED, 1
                return job
        return None

    def withdraw(self, id: bytes) -> bool:
        """Keep an ID from starting. False if it cannot come any more."""
        may_come = id in self._ids(self._records) or self.reader.may_yield(id)
        if may_come:
            self.withdrawn.add(id)
        return may_come

    def is_withdrawn(self, id: bytes) -> bool:
        """An abort counts once."""
        found = id in self.withdrawn
        self.withdrawn.discard(id)
        return found

    def abandon(self) -> None:
        """The batch has stopped. Account for all that has been read."""
        self.reader.stop_unless_finite()
        while self._records or self._refill():
            records, self._records = self._records[::-1], []
            self._results.add_unstarted(self._ids(records), UNDISPATCHED)

    def _refill(self) -> bool:
        while records := self.reader.take():
            ids = self._ids(records)
            self._records = records[::-1]  # if the journal fails, they are still accounted for
            if done := self._journal.done_among(ids):
                self._records = [record for record, id in zip(records, ids, strict=True) if id not in done][::-1]
                self._results.add_unstarted(list(filter(done.__contains__, ids)), OK)
            if self._records:
                return True
        return False

    def _ids(self, records: list[bytes]) -> list[bytes]:
        return [record.partition(b"\t")[0] for record in records] if self._params else records
