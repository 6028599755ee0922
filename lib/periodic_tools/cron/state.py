"""--state DIR: how far each job with catch_up or repeat has come.

A job's file is a marker, as pp_every writes them, whose key is `SECONDS:RUNS`: the time up to
which its schedule has been served, and the number of runs so far.
"""

from __future__ import annotations

import os

from periodic_tools.core.durable import make_folder
from periodic_tools.core.errors import Failure
from periodic_tools.core.records import Store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.writer import Writer


class State:
    def __init__(self, folder: str, disk: Writer) -> None:
        self._folder, self._disk, self._store = folder, disk, Store()
        make_folder(folder)
        if not os.access(folder, os.W_OK):
            raise Failure(f"cannot write in {folder}: the folder is read-only")

    def read(self, name: str) -> tuple[int, int] | None:
        for key in self._store.done_keys([f"{self._folder}/{name}.last"])[0]:
            served, _, runs = key.partition(":")
            if served.isdecimal() and runs.isdecimal() and len(served) < 12:
                return int(served), int(runs)
        return None

    def write(self, name: str, served: float, runs: int) -> None:
        self._disk.submit(lambda: self._store.mark_done(f"{self._folder}/{name}.last", f"{int(served)}:{runs}"))
