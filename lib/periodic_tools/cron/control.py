"""The owner-only Unix socket behind --status and --run.

The client sends `status` or `run NAME` and shuts down its side. The answer is one JSON value.
"""

from __future__ import annotations

import os
import socket
import stat
import time
from _queue import SimpleQueue

from periodic_tools.core.errors import Failure, attempt
from periodic_tools.core.writer import start_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from periodic_tools.cron.daemon import Daemon

_PATIENCE = 10


class ControlServer:
    def __init__(self, daemon: Daemon, path: str | None) -> None:
        self._daemon = daemon
        self.path: str | None = None
        if path:
            self._listen(path)
            return
        for folder in _folders():
            try:
                os.makedirs(folder, 0o700, exist_ok=True)
                if _is_private(folder):
                    _remove_stale(folder)
                    self._listen(f"{folder}/{os.getpid()}-{os.urandom(2).hex()}")
                    return
            except (OSError, Failure):
                continue
        daemon.log.say("warn", "--status and --run will not work: no folder can hold the socket; see --socket")

    def close(self) -> None:
        if self.path and os.path.lexists(self.path):
            os.unlink(self.path)

    def _listen(self, path: str) -> None:
        with attempt("listen on", path):
            if os.path.exists(path) and stat.S_ISSOCK(os.stat(path).st_mode) and not _is_alive(path):
                os.unlink(path)
            listener = socket.socket(socket.AF_UNIX)
            os.fchmod(listener.fileno(), 0o600)  # Linux gives the file this mode from the start
            listener.bind(path)
            listener.listen()
        self.path = os.path.abspath(path)
        start_thread(lambda: self._serve(listener))

    def _serve(self, listener: socket.socket) -> None:
        while True:
            try:
                with listener.accept()[0] as client:
                    client.settimeout(_PATIENCE / 5)
                    with client.makefile("rb") as stream:
                        request = os.fsdecode(stream.read(1024))
                    if request:
                        import json

                        client.sendall(json.dumps(self._answer(request)).encode())
            except OSError:
                time.sleep(0.1)  # out of descriptors, perhaps

    def _answer(self, request: str) -> dict[str, object]:
        from periodic_tools.cron.report import status

        if not request.startswith("run "):
            return status(self._daemon) | {"paths": self._daemon.sources.paths}
        answers: SimpleQueue[Failure | None] = SimpleQueue()
        self._daemon.runner.loop.post(lambda: self._daemon.run_now(request.removeprefix("run "), answers.put))
        failure = answers.get()
        return {"error": str(failure), "status": failure.status} if failure else {}


def ask(request: str, path: str | None) -> dict[str, Any]:
    import json

    path = path or _find_daemon()
    with attempt("reach a daemon at", path), socket.socket(socket.AF_UNIX) as client:
        client.settimeout(3 * _PATIENCE)
        client.connect(path)
        client.sendall(os.fsencode(request))
        client.shutdown(socket.SHUT_WR)
        try:
            answer: dict[str, Any] = json.load(client.makefile("rb"))
        except ValueError:
            raise Failure(f"the daemon at {path} gave no answer") from None
    if "error" in answer:
        raise Failure(answer["error"], answer["status"])
    return answer


def _find_daemon() -> str:
    for folder in filter(_is_private, _folders()):
        alive = list(filter(_is_alive, _sockets(folder)))
        if len(alive) > 1:
            choices = (f"--socket {path} for {' '.join(ask('status', path)['paths'])}" for path in alive)
            raise Failure(f"several daemons are running; add {', or '.join(choices)}")
        if alive:
            return alive[0]
    raise Failure("no pp_cron of yours is running; if one was started with --socket, give that here too")


def _folders() -> list[str]:
    """A container with a read-only root still has /dev/shm."""
    parents = [os.environ.get("XDG_RUNTIME_DIR"), os.environ.get("TMPDIR") or "/tmp", "/dev/shm"]
    return [f"{parent}/pp_cron-{os.geteuid()}" for parent in parents if parent and os.path.isdir(parent)]


def _is_private(folder: str) -> bool:
    if not os.path.lexists(folder):
        return False
    info = os.lstat(folder)
    return stat.S_ISDIR(info.st_mode) and info.st_uid == os.geteuid() and not info.st_mode & 0o077


def _sockets(folder: str) -> list[str]:
    return sorted(f"{folder}/{name}" for name in os.listdir(folder) if not name.startswith("."))


def _remove_stale(folder: str) -> None:
    for path in _sockets(folder):
        try:  # a new one may be just about to listen
            if os.path.getmtime(path) < time.time() - _PATIENCE and not _is_alive(path):
                os.unlink(path)
        except FileNotFoundError:
            continue


def _is_alive(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as client:
        client.setblocking(False)
        try:
            client.connect(path)
        except (ConnectionRefusedError, FileNotFoundError):
            return False
        except BlockingIOError:  # it is busy, or stopped
            pass
    return True
