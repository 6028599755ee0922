"""What a daemon says about its jobs, so that the store can answer for it when it is not running.

The note catalog/DIGEST, named after the daemon's operands, is a JSON object: `version` 1, the
time at which it was `written`, and `jobs`, a list of the fields of each ListedJob in order. It
also tells the next daemon when each job was first to run, and so whether that run was missed.

The other notes of a job are history/NAME, output/NAME (its last run's), failure/NAME (its last
failed run's), paused/NAME (present while it is paused) and alerted/NAME.
"""

from __future__ import annotations

import json
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.store.base import Store

HISTORY = "history"
OUTPUT = "output"
FAILURE = "failure"
PAUSED = "paused"
ALERTED = "alerted"
JOB_NOTES = (HISTORY, OUTPUT, FAILURE, PAUSED, ALERTED)
_CATALOG = "catalog"
_VERSION = 1


class ListedJob:
    __slots__ = (  # noqa: RUF023  the order is that of the stored list
        "name", "source", "schedule", "zone", "command", "enabled", "overlaps", "offset", "lock", "planned_at", "next",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        source: str,
        schedule: str,
        zone: str,
        command: str,
        enabled: bool,
        overlaps: bool,
        offset: float,
        lock: str,
        planned_at: float,
        next: float | None,
    ) -> None:
        self.name = name
        self.source = source  # FILE:LINE
        self.schedule = schedule
        self.zone = zone
        self.command = command
        self.enabled = enabled
        self.overlaps = overlaps
        self.offset = offset  # its jitter
        self.lock = lock  # empty if it has none in this store
        self.planned_at = planned_at
        self.next = next  # its first scheduled time from then


def write_catalog(store: Store, daemon_id: str, listings: list[ListedJob]) -> None:
    jobs = [[getattr(listing, field) for field in ListedJob.__slots__] for listing in listings]
    text = json.dumps({"version": _VERSION, "written": time.time(), "jobs": jobs})
    store.replace_note(f"{_CATALOG}/{daemon_id}", text.encode())


def read_catalogs(store: Store) -> dict[str, ListedJob] | None:
    """The jobs of every daemon that has used the store, or None if none has.

    A catalog that shares a job with a newer one is that daemon's under its earlier operands.
    """
    names = store.note_names(_CATALOG)
    catalogs = []
    for note in store.notes(names):
        try:
            catalog = json.loads(note)
            catalogs.append(
                (
                    float(catalog["written"]),
                    [ListedJob(*fields[: len(ListedJob.__slots__)]) for fields in catalog["jobs"]],
                )
            )
        except (ValueError, KeyError, TypeError):  # a power cut has cut it short
            continue
    jobs: dict[str, ListedJob] = {}
    for _, listings in sorted(catalogs, key=lambda catalog: -catalog[0]):
        if not any(listing.name in jobs for listing in listings):
            jobs.update((listing.name, listing) for listing in listings)
    return jobs if names else None


def paused_jobs(store: Store) -> set[str]:
    return {name.partition("/")[2] for name in store.note_names(PAUSED)}


def set_paused(store: Store, job: str, paused: bool) -> None:
    store.replace_note(f"{PAUSED}/{job}", b"%d\n" % time.time() if paused else b"")
