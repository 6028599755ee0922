"""Finding a running daemon, and asking it. control.py has the protocol."""

import os
import socket
lazy import json
lazy from collections.abc import Iterator
lazy from typing import Any

from periodic_tools.core.cli import emit_bytes
from periodic_tools.core.errors import Failure, attempt, tell
from periodic_tools.cron.runtime import runtime_folders

ANSWER = 0
_PATIENCE = 30


def ask_daemon(path: str, request: dict[str, object]) -> dict[str, Any]:
    """A job's output is passed on to our own. If the request has `wait`, the answer may take any time."""
    for stream, data in _frames(path, json.dumps(request).encode(), None if request.get("wait") else _PATIENCE):
        if stream == 1:
            emit_bytes(data)
        elif stream != ANSWER:
            tell(data)
        else:
            answer: dict[str, Any] = json.loads(data)
            if "error" in answer:
                raise Failure(answer["error"], answer["status"])
            return answer
    raise Failure(f"the daemon at {path} gave no answer")


class RunningDaemon:
    """What a daemon says about itself."""

    def __init__(self, socket_path: str) -> None:
        answer = ask_daemon(socket_path, {"action": "introduce"})
        self.socket_path = socket_path
        self.operands: list[str] = answer["operands"]
        self.files: list[str] = answer["files"]  # real paths, like `state`
        self.state: str | None = answer["state"]
        self.store: str | None = answer["store"]
        self.is_serving: bool = answer["serving"]  # it is neither standing by nor stopping


def running_daemons(socket_path: str | None = None) -> list[RunningDaemon]:
    """Those that are serving come first."""
    paths = [socket_path] if socket_path else _live_sockets()
    daemons = []
    for path in paths:
        try:
            daemons.append(RunningDaemon(path))
        except Failure:
            if is_alive(path):  # otherwise it has just gone
                raise
    return sorted(daemons, key=lambda daemon: not daemon.is_serving)


def find_daemon() -> str | None:
    alive = _live_sockets()
    if len(alive) < 2:
        return next(iter(alive), None)
    daemons = running_daemons()
    serving = [daemon for daemon in daemons if daemon.is_serving] or daemons
    if len(serving) > 1:
        choices = (f"--socket {daemon.socket_path} for {' '.join(daemon.operands)}" for daemon in serving)
        raise Failure(f"several daemons are running; add {', or '.join(choices)}")
    return serving[0].socket_path if serving else None


def _live_sockets() -> list[str]:
    for folder in runtime_folders():
        alive = list(filter(is_alive, sockets_in(folder)))
        if alive:
            return alive
    return []


def sockets_in(folder: str) -> list[str]:
    return sorted(f"{folder}/{name}" for name in os.listdir(folder) if not name.startswith("."))


def is_alive(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as client:
        client.setblocking(False)
        try:
            client.connect(path)
        except ConnectionRefusedError, FileNotFoundError:
            return False
        except BlockingIOError:  # it is busy, or stopped
            pass
    return True


def _frames(path: str, request: bytes, patience: float | None) -> Iterator[tuple[int, bytes]]:
    with attempt("reach a daemon at", path), socket.socket(socket.AF_UNIX) as client:
        client.settimeout(patience)
        client.connect(path)
        client.sendall(request)
        client.shutdown(socket.SHUT_WR)
        frames = client.makefile("rb")
        while header := frames.readline(40).split():
            if len(header) != 2 or not all(map(bytes.isdigit, header)):
                raise Failure(f"the daemon at {path} is of another release; restart it")
            data = frames.read(int(header[1]))
            if len(data) == int(header[1]):
                yield int(header[0]), data
