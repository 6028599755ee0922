"""Locks, completion, notes and progress. base.py is the interface; this chooses what is behind it."""

import os

from periodic_tools.core.store.base import Store
lazy from periodic_tools.core.store.local.store import FileStore
lazy from periodic_tools.core.store.postgres.connecting import read_url
lazy from periodic_tools.core.store.postgres.store import PostgresStore


def store_url(option: str | None) -> str | None:
    """The value of --store, or else of PERIODIC_STORE. None means files, and so does an empty value."""
    url = os.environ.get("PERIODIC_STORE", "") if option is None else option
    return url or None


def check_url(url: str) -> None:
    """Refuse a URL that could never work, without connecting."""
    read_url(url)


def open_store(url: str | None, folder: str = "") -> Store:
    """Without a URL, names are paths, and relative ones are under `folder`."""
    if not url:
        return FileStore(folder)
    return PostgresStore(url)
