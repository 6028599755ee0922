"""The owner-only Unix socket through which pp_cron asks or tells a running daemon something.

The client sends one JSON object with an `action`, and shuts down its side. The daemon sends
frames: a line `STREAM LENGTH`, and that many bytes. Streams 1 and 2 are a job's output. The last
frame has stream 0 and is the answer, a JSON object; one with an `error` is a refusal.
"""

import os
import socket
import stat
import time
from functools import partial
lazy import json
lazy from collections.abc import Callable
lazy from typing import Any

from periodic_tools.core.errors import Failure, attempt
from periodic_tools.core.files import remove_file
from periodic_tools.core.jobs.outlet import Outlet
from periodic_tools.core.places import Place
from periodic_tools.core.system.threads import start_thread
from periodic_tools.cron.client import ANSWER, is_alive, sockets_in
from periodic_tools.cron.runtime import runtime_folder
lazy from periodic_tools.core.system.loop import Loop

_PATIENCE = 5
_LARGEST_REQUEST = 4096
_LONGEST_PATH = 107  # that a client can connect to
_STALE_AFTER = 10


class Caller(Outlet):
    """One client, from the loop. One that has stopped reading gets no more output, and holds back no job."""

    def __init__(self, loop: Loop, connection: socket.socket) -> None:
        super().__init__(loop, _PATIENCE)
        self._connection = connection
        self._left_out = 0

    def send_output(self, stream: int, data: bytes) -> None:
        if self.stalled and self.overflowing:
            self._left_out += len(data)
        elif not self.failure:
            self.send(lambda: self._send_frame(stream, data), len(data))

    def answer(self, value: dict[str, Any]) -> None:
        def send_and_close() -> None:
            with self._connection:
                self._send_frame(ANSWER, json.dumps(value).encode())

        if self._left_out:
            value["remark"] = f"left out {self._left_out} bytes of output, since they were not being read"
        if self.failure:
            self._connection.close()
        else:
            self.send(send_and_close)

    def refuse(self, failure: Failure) -> None:
        self.answer({"error": str(failure), "status": failure.status})

    def _send_frame(self, stream: int, data: bytes) -> None:
        with attempt("write to", "a client"):
            self._connection.sendall(b"%d %d\n" % (stream, len(data)) + data)


class ControlServer:
    def __init__(self, loop: Loop, path: str | None, serve: Callable[[dict[str, Any], Caller], object]) -> None:
        """`serve` runs on a thread for each client. Without a path or a folder for one, `path` stays None."""
        self.path: str | None = None
        self._loop = loop
        self._serve = serve
        if path:
            self._listen(path)
        elif folder := runtime_folder():
            _remove_stale(folder)
            try:
                self._listen(f"{folder}/{os.getpid()}-{os.urandom(2).hex()}")
            except Failure:  # its path may be too long for a socket
                return

    def close(self) -> None:
        if self.path and os.path.lexists(self.path):
            remove_file(self.path)

    def _listen(self, path: str) -> None:
        if len(os.fsencode(path)) > _LONGEST_PATH:
            raise Failure(f"cannot listen on {path}: a socket's path may have {_LONGEST_PATH} bytes at most")
        with attempt("listen on", path), Place(path) as place:
            if os.path.lexists(path) and stat.S_ISSOCK(os.lstat(path).st_mode) and not is_alive(path):
                remove_file(path)
            listener = socket.socket(socket.AF_UNIX)
            os.fchmod(listener.fileno(), 0o600)  # Linux gives the file this mode from the start
            listener.bind(place.as_path())
            listener.listen()
        self.path = os.path.abspath(path)
        start_thread(lambda: self._accept(listener))

    def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                connection = listener.accept()[0]
            except OSError:  # out of descriptors, perhaps
                time.sleep(0.1)
                continue
            try:  # a report that waits for the store must not hold up a --stop
                start_thread(partial(self._attend, connection))
            except Failure:
                self._attend(connection)

    def _attend(self, connection: socket.socket) -> None:
        request = _read_request(connection)
        if request is None:
            connection.close()
        else:
            self._serve(request, Caller(self._loop, connection))


def _read_request(connection: socket.socket) -> dict[str, Any] | None:
    try:
        connection.settimeout(_PATIENCE / 2)
        with connection.makefile("rb") as stream:
            request = json.loads(stream.read(_LARGEST_REQUEST))
        connection.settimeout(None)
    except OSError, ValueError:  # a client that only looks whether we are alive sends nothing
        return None
    return request if isinstance(request, dict) else None


def _remove_stale(folder: str) -> None:
    for path in sockets_in(folder):
        try:  # a new one may be just about to listen
            if os.path.getmtime(path) < time.time() - _STALE_AFTER and not is_alive(path):
                os.unlink(path)
        except OSError:
            continue
