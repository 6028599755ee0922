"""The read-only HTTP server. It has threads of its own, so it can say that the loop is stuck."""

import io
import json
import socket
import socketserver
import threading
import time
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest

from periodic_tools.core.errors import Failure, attempt
from periodic_tools.core.system.threads import start_thread
from periodic_tools.core.values import whole_number
from periodic_tools.cron.daemon import Daemon
from periodic_tools.cron.metrics import Metrics
from periodic_tools.cron.service import Service

_STUCK_AFTER = 10
_LARGEST_REQUEST = 8192
_MOST_CLIENTS = 64
_PATIENCE = 5


def serve_http(address: str, daemon: Daemon, service: Service, prefix: str) -> int:
    """Listen on HOST:PORT, and return the port. An empty host means every interface."""
    host, colon, port = address.rpartition(":")
    if not colon:
        raise Failure(f"cannot listen on '{address}': write HOST:PORT")
    with attempt("listen on", address):
        server = _Server((host.strip("[]"), whole_number(port, "the port", 0, 65535)), daemon, service, prefix)
    start_thread(lambda: server.serve_forever(poll_interval=3600))
    return int(server.socket.getsockname()[1])


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, address: tuple[str, int], daemon: Daemon, service: Service, prefix: str) -> None:
        everywhere = not address[0] and socket.has_dualstack_ipv6()
        self.address_family = socket.AF_INET6 if everywhere or ":" in address[0] else socket.AF_INET
        super().__init__(address, _Handler)
        self.cron = daemon
        self.service = service
        self.registry = CollectorRegistry()
        self.registry.register(Metrics(daemon, prefix))
        self.reporting = threading.Lock()  # one busy thread at a time competes with the loop
        self._clients: list[socket.socket] = []

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """The oldest client makes room, so idle connections cannot starve a probe."""
        self._clients = [*(client for client in self._clients if client.fileno() >= 0), request]
        if len(self._clients) > _MOST_CLIENTS:
            try:
                self._clients[-_MOST_CLIENTS - 1].shutdown(socket.SHUT_RDWR)
            except OSError:
                pass
        return len(self._clients) <= 2 * _MOST_CLIENTS

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up is no news."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = _PATIENCE
    server_version = "pp_cron"
    sys_version = ""

    def handle(self) -> None:
        head = b""
        while not head.endswith((b"\n\r\n", b"\n\n")):
            if not (line := self.rfile.readline(_LARGEST_REQUEST + 1 - len(head))):
                if head:
                    self.wfile.write(b"HTTP/1.0 %d Refused\r\n\r\n" % (431 if len(head) > _LARGEST_REQUEST else 400))
                return
            head += line
        self.rfile.close()
        self.rfile = io.BytesIO(head)
        self.handle_one_request()

    def do_GET(self) -> None:
        code, kind, body = self._answer(self.path.partition("?")[0])
        self.send_response(code)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _answer(self, path: str) -> tuple[int, str, bytes]:
        daemon = self.server.cron
        if path in ("/healthz", "/healhtz", "/health"):
            stuck = time.monotonic() - daemon.heartbeat > _STUCK_AFTER
            return (503, "text/plain", b"the loop is stuck\n") if stuck else (200, "text/plain", b"ok\n")
        with self.server.reporting:
            if path == "/metrics":
                return 200, "text/plain; version=0.0.4; charset=utf-8", generate_latest(self.server.registry)
            if path == "/status":
                return 200, "application/json", json.dumps(self.server.service.status(private=False)).encode() + b"\n"
        return 404, "text/plain", b"try /healthz, /metrics or /status\n"
