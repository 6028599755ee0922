"""A batch's journal: which IDs are done, and which are being run now.

An ID is taken, then run, then recorded, and then released. While we have it, no other host
and no later run can take it. All calls work on lists, so that their cost is paid once for
many IDs, and one thread at a time makes them.
"""

import sys
from abc import ABC, abstractmethod
lazy from collections.abc import Iterator

from periodic_tools.core.errors import Failure


def other_kind(name: str, frequency: str) -> Failure:
    """For a journal that has periods where the caller has none, or the reverse. `frequency` is the journal's."""
    kept = f"with --every {frequency}" if frequency else "without --every"
    return Failure(f"{name} was written {kept}; do the same, or use another name")


class Taken:
    """What became of the first `looked_at` IDs that were offered."""

    def __init__(self, looked_at: int) -> None:
        self.looked_at = looked_at
        self.ours: list[bytes] = []  # to run, in the order offered
        self.done: list[bytes] = []
        self.failed: list[tuple[bytes, int]] = []  # with the status: on another host, since we opened the journal
        self.repeated: list[bytes] = []  # we have this ID already. Offer it again after its release
        self.elsewhere: list[bytes] = []  # another host has it. Offer it again later
        self.outlived: list[bytes] = []  # a killed run's job still has it. Offer it again later


class Journal(ABC):
    most_taken = sys.maxsize  # how many IDs a caller should have at once, at most

    @abstractmethod
    def done_among(self, ids: list[bytes]) -> set[bytes]:
        """Those that have succeeded. It takes nothing."""

    @abstractmethod
    def take(self, ids: list[bytes], most: int) -> Taken:
        """Go through the IDs in order, until `most` of them are ours. A store short of locks may stop sooner."""

    @abstractmethod
    def record(self, results: list[tuple[list[bytes], int]], released: list[bytes]) -> None:
        """Record the final status of each group of IDs, 0 for any success. Then let go of `released`."""

    def sync(self) -> None:  # noqa: B027
        """Make the records safe from a power cut. It may run on a thread, beside the other calls."""

    @abstractmethod
    def done_ids(self) -> Iterator[list[bytes]]:
        """All that have succeeded, a list at a time."""

    @abstractmethod
    def forget(self, ids: Iterator[list[bytes]]) -> None: ...

    def open_carrier(self) -> Carrier | None:
        """None if this store needs no descriptor to keep an ID taken after we are killed."""
        return None

    @abstractmethod
    def close(self) -> None: ...


class Carrier(ABC):
    """A descriptor for a job to inherit. It keeps the job's IDs taken if we are killed."""

    fd: int

    @abstractmethod
    def hold(self, ids: list[bytes]) -> None: ...

    @abstractmethod
    def drop(self) -> None:
        """The job has ended. A daemon that it left keeps the descriptor, but no ID."""

    @abstractmethod
    def close(self) -> None: ...
