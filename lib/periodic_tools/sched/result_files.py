"""--results: a job's stdout and stderr as two files, named after its ID."""

import os
from urllib.parse import quote_from_bytes
lazy from collections.abc import Callable

from periodic_tools.core.errors import Failure
from periodic_tools.core.files import Replacement
from periodic_tools.core.jobs.capture import STDERR, STDOUT, Destination
from periodic_tools.core.names import digest
lazy from periodic_tools.core.jobs.outlet import OnWritten
lazy from periodic_tools.core.jobs.result import Result

_SUFFIXES = {STDOUT: ".stdout", STDERR: ".stderr"}
_LONGEST_NAME = 200


def file_name(id: bytes) -> str:
    """No two IDs share a name, and no name is hidden, looks like an option, or leaves the folder."""
    name = quote_from_bytes(id, safe="") or "%"
    if name.startswith((".", "-")):
        name = f"%{id[0]:02X}{name[1:]}"
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 33]}+{digest(id, 16)}"


class ResultFiles(Destination):
    """Each attempt writes under temporary names, and its files are renamed into place when it ends."""

    def __init__(self, folder: str, id: bytes, on_failure: Callable[[Failure], object]) -> None:
        self._stem = os.path.join(folder, file_name(id))
        self._on_failure = on_failure
        self._files: dict[int, Replacement] = {}
        self._failure: Failure | None = None

    def begin_attempt(self, number: int) -> None:
        try:
            for stream, suffix in _SUFFIXES.items():
                self._files[stream] = Replacement(self._stem + suffix, b"", sync=False)
        except Failure as failure:
            self._fail(failure)

    def write(self, stream: int, data: bytes) -> None:
        try:
            if stream in self._files:
                self._files[stream].add(data)
        except Failure as failure:
            self._fail(failure)

    def end_attempt(self, result: Result) -> None:
        try:
            while self._files:
                _, file = self._files.popitem()
                file.commit()
        except Failure as failure:
            self._fail(failure)

    def flush(self, result: Result, then: OnWritten) -> None:
        then(self._failure)

    def _fail(self, failure: Failure) -> None:
        self._failure = failure
        while self._files:
            _, file = self._files.popitem()
            file.discard()
        self._on_failure(failure)
