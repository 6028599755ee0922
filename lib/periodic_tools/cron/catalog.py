"""What a daemon says about its jobs, so that the store can answer for it when it is not running.

Each daemon has a note catalog/ID. It is a JSON object: `version` 1, the time at which it was
`written`, and `jobs`, a list of the fields of each ListedJob in order. It also tells the next
daemon when each job was first to run, and so whether that run was missed.

In a shared store, a running daemon also keeps the time in alive/ID. If a daemon is gone, and a
newer catalog has one of its jobs, it was an earlier deployment of that daemon, and is replaced.

The other notes of a job are history/NAME, output/NAME (its last run's), failure/NAME (its last
failed run's), paused/NAME (present while it is paused) and alerted/NAME.
"""

import json
import time

lazy from periodic_tools.core.store.base import Store

HISTORY = "history"
OUTPUT = "output"
FAILURE = "failure"
PAUSED = "paused"
ALERTED = "alerted"
JOB_NOTES = (HISTORY, OUTPUT, FAILURE, PAUSED, ALERTED)
_CATALOG = "catalog"
_ALIVE = "alive"
_VERSION = 1
SIGN_OF_LIFE = 60  # seconds between two


class ListedJob:
    __slots__ = (  # noqa: RUF023  the order is that of the stored list
        "name", "source", "schedule", "zone", "command", "enabled", "overlaps", "offset", "lock", "planned_at", "next",
        "has_own_name",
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
        has_own_name: bool = True,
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
        self.has_own_name = has_own_name


class _Catalog:
    def __init__(self, note_name: str, note: bytes) -> None:
        fields = json.loads(note)
        self.id = note_name.partition("/")[2]
        self.written = float(fields["written"])
        listings = (ListedJob(*job[: len(ListedJob.__slots__)]) for job in fields["jobs"])
        self.jobs = {listing.name: listing for listing in listings}
        self.is_replaced = False


def write_catalog(store: Store, id: str, listings: list[ListedJob]) -> None:
    """Those that it replaces are removed."""
    jobs = [[getattr(listing, field) for field in ListedJob.__slots__] for listing in listings]
    text = json.dumps({"version": _VERSION, "written": time.time(), "jobs": jobs})
    store.replace_note(f"{_CATALOG}/{id}", text.encode())
    if len(store.note_names(_CATALOG)) < 2:
        return
    for catalog in _catalogs(store):
        if catalog.is_replaced and catalog.id != id:
            store.replace_note(f"{_CATALOG}/{catalog.id}", b"")
            set_alive(store, catalog.id, False)


def read_catalogs(store: Store) -> dict[str, ListedJob] | None:
    """The jobs of every daemon that uses the store, or None if none ever has."""
    catalogs = _catalogs(store)
    jobs: dict[str, ListedJob] = {}
    for catalog in reversed(catalogs):
        if not catalog.is_replaced:
            jobs |= catalog.jobs
    return jobs if catalogs else None


def set_alive(store: Store, id: str, alive: bool) -> None:
    store.replace_note(f"{_ALIVE}/{id}", b"%d\n" % time.time() if alive else b"")


def _catalogs(store: Store) -> list[_Catalog]:
    """Newest first."""
    names = store.note_names(_CATALOG)
    catalogs = []
    for name, note in zip(names, store.notes(names), strict=True):
        try:
            catalogs.append(_Catalog(name, note))
        except ValueError, LookupError, TypeError:  # a power cut has cut it short
            continue
    catalogs.sort(key=lambda catalog: -catalog.written)
    newer_jobs: set[str] = set()
    for catalog, sign in zip(catalogs, store.notes([f"{_ALIVE}/{each.id}" for each in catalogs]), strict=True):
        is_alive = sign.strip().isdigit() and int(sign) > time.time() - 3 * SIGN_OF_LIFE
        catalog.is_replaced = not is_alive and not newer_jobs.isdisjoint(catalog.jobs)
        newer_jobs.update(catalog.jobs)
    return catalogs


def paused_jobs(store: Store) -> set[str]:
    return {name.partition("/")[2] for name in store.note_names(PAUSED)}


def set_paused(store: Store, job: str, paused: bool) -> None:
    store.replace_note(f"{PAUSED}/{job}", b"%d\n" % time.time() if paused else b"")
