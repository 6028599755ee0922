"""One PostgreSQL session, and the certainty that it is still ours.

Locks are the session's, so we must stop before the server drops it. With T as the limit
(PP_STORE_TIMEOUT, 30 s), counted from the last query that the server answered:

    T/30    we ping, and notice at once if the server hangs up
    T/3     we call the session lost, and the command ends its jobs
    2T/3    the guard kills them, if we could not (see guard.py)
    T       the server drops the session, and another host may take its locks
"""

from __future__ import annotations

import os
import select
import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from periodic_tools.core import errors
from periodic_tools.core.calendar.duration import format_duration, parse_duration
from periodic_tools.core.errors import Failure
from periodic_tools.core.guard import Guard
from periodic_tools.core.writer import start_thread

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
except ImportError:
    raise Failure(
        "a PostgreSQL store needs psycopg; install periodic-tools with the extra [postgres], "
        "or run: pip install 'psycopg[binary]'"
    ) from None

Rows = list[tuple[Any, ...]]
_SETUP = """
SET statement_timeout = 0; SET lock_timeout = 0; SET default_transaction_isolation = 'read committed';
SET idle_session_timeout = {0}; SET idle_in_transaction_session_timeout = {0}; SET tcp_user_timeout = {0};
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
SELECT pg_backend_pid(), pg_is_in_recovery()
"""


def check_url(url: str) -> dict[str, Any]:
    """No message repeats the URL or libpq's opinion of it, since either may show a password."""
    try:
        settings = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        settings = None
    # A bare @ or / in a password spills the rest of it into another field.
    spilled = any("@" in str((settings or {}).get(key, "")) for key in ("host", "port", "dbname"))
    if settings is None or spilled or not url:
        raise Failure("cannot read the store's URL; write postgresql://USER@HOST/DB, and %-encode special characters")
    return settings


class Connection:
    def __init__(self, url: str) -> None:
        settings = check_url(url)
        self.limit = parse_duration(os.environ.get("PP_STORE_TIMEOUT") or "30", "PP_STORE_TIMEOUT")
        if not 3 <= self.limit <= 86400:
            raise Failure("PP_STORE_TIMEOUT must be from 3s to 1d")
        if "PGCONNECT_TIMEOUT" not in os.environ:
            settings.setdefault("connect_timeout", max(2, int(self.limit / 3)))
        self.lost: str | None = None
        self.on_loss: list[Callable[[], object]] = []
        self._guard: Guard | None = None
        self._closed, self._turn, self._changing = threading.Event(), threading.Lock(), threading.RLock()
        try:
            self._session = psycopg.connect(autocommit=True, fallback_application_name=errors.program, **settings)
        except psycopg.Error as error:
            raise Failure(f"cannot reach the database: {_first_line(error)}") from None
        self._socket = socket.socket(fileno=os.dup(self._session.fileno()))
        self._answered = time.monotonic()
        start_thread(self._watch_clock)
        try:
            if self._session.info.server_version < 140000:
                raise Failure("the store needs PostgreSQL 14 or newer")
            ((self.backend, is_standby),) = self.query(_SETUP.format(int(self.limit * 1000)))
            if is_standby:
                raise Failure("the database is a standby, whose locks exclude no one; connect to the primary")
        except Failure:
            self.close()
            raise
        start_thread(self._keep_alive)

    def query(self, sql: str, values: Sequence[object] | None = None) -> Rows:
        """The rows of the last statement."""
        with self._turn:
            if self._closed.is_set():
                raise Failure(self.lost or "the database connection is closed")
            sent = time.monotonic()
            try:
                if not self.lost:
                    cursor = self._session.execute(sql.encode(), values)
                    while cursor.nextset():
                        pass
                    rows = cursor.fetchall() if cursor.rownumber is not None else []
                    self._answered = sent
            except psycopg.errors.LockNotAvailable:
                self._answered = sent
                raise TimeoutError from None
            except psycopg.Error as error:
                if not self._session.closed and not self.lost:
                    raise Failure(f"the database refused: {_first_line(error)}") from None
                self._lose(_first_line(error))
        if self.lost:
            raise Failure(self.lost)
        return rows

    def guard_jobs(self) -> None:
        """Call before the first lock."""
        with self._changing:
            self._guard = self._guard or Guard(self._socket.fileno(), self.limit * 2 / 3)

    def close(self) -> None:
        with self._turn, self._changing:
            if not self._closed.is_set():
                self._closed.set()
                if self._guard:
                    self._guard.dismiss()
                self._session.close()
                self._socket.close()

    def _keep_alive(self) -> None:
        hangups = select.poll()
        hangups.register(self._socket, select.POLLRDHUP)
        while True:
            hangups.poll(self.limit / 30 * 1000)
            try:
                if self.query("SELECT pg_backend_pid()") != [(self.backend,)]:
                    self._lose("a pooling proxy gave us another session; connect directly, or in session mode")
            except Failure as failure:
                self._lose(str(failure))
                return

    def _watch_clock(self) -> None:
        beaten = 0.0
        while not self._closed.wait(self.limit / 30) and not self.lost:
            silence = time.monotonic() - self._answered
            if silence > self.limit / 3:
                self._lose(f"no answer for {format_duration(silence)}")
            with self._changing:
                if self._guard and self._answered > beaten and not self._closed.is_set():
                    beaten = self._answered
                    self._guard.beat(beaten)

    def _lose(self, reason: str) -> None:
        with self._changing:
            if self.lost or self._closed.is_set():
                return
            self.lost = f"lost the database connection ({reason})"
            try:  # wakes a query that hangs. The server must not see a close while our jobs still run.
                self._socket.shutdown(socket.SHUT_RD)
            except OSError:
                pass
        for callback in self.on_loss:
            callback()


def _first_line(error: Exception) -> str:
    return " ".join(str(error).partition("\n")[0].split()).removeprefix("connection failed: ")
