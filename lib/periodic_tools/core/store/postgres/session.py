"""One PostgreSQL session, and the certainty that it is still ours.

Locks are the session's, so we must stop before the server drops it. With T as the limit
(PP_STORE_TIMEOUT, 30 s), counted from the last sign that the session is alive:

    T/30    we ping, and notice at once if the server hangs up
    T/3     we call the session lost, and the command ends its jobs
    2T/3    the guard kills them, if we could not (see system/guard.py)
    T       the server drops the session, and another host may take its locks

A query that is blocked, by LOCK TABLE or an absent standby, leaves no room for a ping. Yet the
session is in no danger, since the server drops only an idle one. So we ask on a side
connection whether our backend is busy, and each yes is a sign of life. After T the query is
cancelled, and fails with what it waited for. If the side connection brings no sign by T/4, it
is cancelled then: a cancellation needs no free connection, and its answer is a sign too.

Threads: any may call `query`, in turns. One pings. One watches the clock and never blocks, so
it starts another for each side connection and each cancellation.
"""

import os
import select
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import psycopg

from periodic_tools.core.calendar.duration import format_duration, parse_duration
from periodic_tools.core.errors import Failure
from periodic_tools.core.store.base import UnfitStore
from periodic_tools.core.store.postgres.connecting import SideConnection, connect, first_line, read_url
from periodic_tools.core.system.guard import Guard
from periodic_tools.core.system.threads import start_thread

Rows = list[tuple[Any, ...]]
Values = Sequence[object] | Mapping[str, object]

_BACKEND = "SELECT pg_backend_pid()"
# Every query of ours is meant to use the index, also on a table that has grown since it was last analysed.
_SETUP = """
SET statement_timeout = 0; SET lock_timeout = 0; SET default_transaction_isolation = 'read committed';
SET idle_session_timeout = %(limit)s; SET idle_in_transaction_session_timeout = %(limit)s;
SET tcp_user_timeout = %(limit)s; SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
SELECT set_config('client_connection_check_interval', '1s', false) WHERE version() ~ 'linux';
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
SELECT pg_is_in_recovery(), extract(epoch FROM pg_postmaster_start_time())::text"""
_WHY_BUSY = """SELECT CASE
    WHEN wait_event = 'SyncRep' THEN 'it waits for a synchronous standby'
    WHEN wait_event_type = 'Lock' THEN
        'it waits for a lock that is held by server process ' || array_to_string(pg_blocking_pids(pid), ', ')
    ELSE 'it is busy' END
FROM pg_stat_activity WHERE pid = {backend} AND extract(epoch FROM pg_postmaster_start_time()) = {server_start}
AND state NOT LIKE 'idle%' AND wait_event_type IS DISTINCT FROM 'Client'"""
_POOLED = "a proxy pools its connections by transaction, so no lock would hold; connect directly, or in session mode"
_POOL_ROUNDS = 5
_POOL_PATIENCE = 0.03
_CLOSING_PATIENCE = 1


class LockTimeout(Failure):
    """A query's own lock_timeout ran out."""


class _Query:
    def __init__(self) -> None:
        self.sent = time.monotonic()
        self.cause = ""  # of its slowness
        self.is_watched = False
        self.cancelled: float | None = None
        self.is_unconfirmed = False  # it was committed, but the wait for a standby was cut short


class Session:
    def __init__(self, url: str) -> None:
        self._settings = read_url(url)
        self._limit = parse_duration(os.environ.get("PP_STORE_TIMEOUT") or "30", "PP_STORE_TIMEOUT")
        if not 3 <= self._limit <= 86400:
            raise Failure("PP_STORE_TIMEOUT must be from 3s to 1d")
        if "PGCONNECT_TIMEOUT" not in os.environ:
            self._settings.setdefault("connect_timeout", max(2, int(self._limit / 3)))
        self.beat = self._limit / 30
        self.backend = 0
        self.lost: str | None = None
        self._on_loss: list[Callable[[], object]] = []
        self._guard: Guard | None = None
        self._query: _Query | None = None
        self._why_busy = ""
        self._closed = threading.Event()
        self._turn = threading.Lock()
        self._cancelling = threading.Lock()
        self._changing = threading.RLock()
        self._connection = connect(self._settings)
        self._connection.add_notice_handler(self._note_warning)
        self._socket = socket.socket(fileno=os.dup(self._connection.fileno()))
        self._alive_at = time.monotonic()
        try:
            start_thread(self._watch_clock)
            self._set_up()
            start_thread(self._keep_alive)
        except Failure:
            self.close()
            raise

    def query(self, sql: str, values: Values | None = None) -> Rows:
        """One statement. Its values travel apart from it, so the server shows and logs none of them."""
        return self._execute(psycopg.Cursor, sql, values)

    def script(self, sql: str, values: Values | None = None) -> Rows:
        """Several statements, in one round trip and one transaction. Returns the last one's rows."""
        return self._execute(psycopg.ClientCursor, sql, values)

    def on_loss(self, callback: Callable[[], object]) -> None:
        with self._changing:
            if not self.lost:
                self._on_loss.append(callback)
                return
        callback()

    def guard_jobs(self) -> None:
        """Call before the first lock."""
        with self._changing:
            if not self._guard and not self._closed.is_set():
                self._guard = Guard(self._socket.fileno(), self._limit * 2 / 3)

    def close(self) -> None:
        with self._changing:
            if self._closed.is_set():
                return
            self._closed.set()
            if self._guard:
                self._guard.dismiss()
        deadline = time.monotonic() + _CLOSING_PATIENCE
        while not self._turn.acquire(timeout=0.05):
            if time.monotonic() > deadline:
                self._wake_query()
            elif query := self._query:  # or its backend would stay, with our locks
                self._cancel(query, _CLOSING_PATIENCE)
        self._connection.close()
        self._socket.close()
        self._turn.release()

    def _set_up(self) -> None:
        if self._connection.info.server_version < 140000:
            raise Failure("the store needs PostgreSQL 14 or newer")
        self.backend = self.query(_BACKEND)[0][0]
        if self.backend != self._connection.info.backend_pid:  # a pooling proxy makes one up
            self._refuse_shared_session()
        ((is_standby, server_start),) = self.script(_SETUP, {"limit": int(self._limit * 1000)})
        if is_standby:
            raise Failure("the database is a standby, whose locks exclude no one; connect to the primary")
        self._why_busy = _WHY_BUSY.format(backend=self.backend, server_start=server_start)

    def _refuse_shared_session(self) -> None:
        """Before any SET, which would reach the pool's other clients.

        In session mode each client keeps a backend of its own. Otherwise the side connection gets
        ours, or one of us gets a different one in time. If it gets no answer while we do, then we
        are not in the pool's queue, which also shows that the backend is ours. We ask twice in a row,
        since a pool that hands out two backends in turn would otherwise give each of us the same one.
        """
        theirs = set()
        with SideConnection(self._settings) as side:
            for _ in range(_POOL_ROUNDS):
                if answer := side.ask(_BACKEND, _POOL_PATIENCE):
                    theirs.add(int(answer))
                ours = {self.query(_BACKEND)[0][0] for _ in range(2)}
                if self.backend in theirs or len(theirs) > 1 or ours != {self.backend}:
                    raise UnfitStore(f"cannot use the database: {_POOLED}")

    def _execute(self, cursor_class: type[psycopg.Cursor[Any]], sql: str, values: Values | None) -> Rows:
        with self._turn:
            while self._cancelling.locked() and not self.lost and not self._closed.wait(0.005):
                pass  # a cancellation that is still on its way would hit this query
            if self.lost or self._closed.is_set():
                raise Failure(self.lost or "the database connection is closed")
            query = _Query()
            self._query = query
            try:
                rows = self._fetch(cursor_class(self._connection), sql, values)
            except psycopg.Error as error:
                raise self._failure(query, error) from None
            finally:
                self._query = None
            self._note_life(query.sent)
        if self.lost:
            raise Failure(self.lost)
        if query.is_unconfirmed:
            query.cause = "it waits for a synchronous standby"
            raise self._given_up(query)
        return rows

    def _fetch(self, cursor: psycopg.Cursor[Any], sql: str, values: Values | None) -> Rows:
        try:
            cursor.execute(sql.encode(), values)
        except psycopg.Error:
            if self._connection.info.transaction_status == psycopg.pq.TransactionStatus.INERROR:
                self._connection.rollback()
            raise
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.rownumber is not None else []

    def _failure(self, query: _Query, error: psycopg.Error) -> Failure:
        if self._connection.closed or self.lost:
            self._lose(first_line(error))
            return Failure(self.lost or "the database connection is closed")
        self._note_life(query.sent)
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return LockTimeout(f"the database refused: {first_line(error)}")
        if isinstance(error, psycopg.errors.QueryCanceled) and query.cancelled:
            return self._given_up(query)
        return Failure(f"the database refused: {first_line(error)}")

    def _given_up(self, query: _Query) -> Failure:
        self._note_life(query.cancelled or query.sent)
        waited = format_duration(time.monotonic() - query.sent)
        return Failure(f"gave up on the database after {waited}: {query.cause or 'a query is blocked'}")

    def _note_warning(self, warning: psycopg.errors.Diagnostic) -> None:
        if self._query and warning.source_function == "SyncRepWaitForLSN":
            self._query.is_unconfirmed = True

    def _note_life(self, moment: float) -> None:
        self._alive_at = max(self._alive_at, moment)

    def _keep_alive(self) -> None:
        hangups = select.poll()
        with self._changing:
            if self._closed.is_set():
                return
            hangups.register(self._socket, select.POLLRDHUP)
        while not self.lost and not self._closed.is_set():
            hangups.poll(self.beat * 1000)
            try:
                if self.query(_BACKEND) != [(self.backend,)]:
                    self._lose(_POOLED)
            except Failure:  # if the session has gone, `lost` says so
                continue

    def _watch_clock(self) -> None:
        told_guard = 0.0
        while not self._closed.wait(self.beat) and not self.lost:
            silence = time.monotonic() - self._alive_at
            if silence > self._limit / 3:
                self._lose(f"no answer for {format_duration(silence)}")
            elif query := self._query:
                self._attend(query, silence)
            with self._changing:
                if self._guard and self._alive_at > told_guard and not self._closed.is_set():
                    told_guard = self._alive_at
                    self._guard.beat(told_guard)

    def _attend(self, query: _Query, silence: float) -> None:
        age = time.monotonic() - query.sent
        try:
            if age > 1.5 * self.beat and not query.is_watched and self._why_busy:
                start_thread(partial(self._watch_from_side, query))
                query.is_watched = True
            elif query.is_watched and (age > self._limit or silence > self._limit / 4):
                start_thread(partial(self._cancel, query, self._limit / 3))
        except Failure:  # no thread now: try again at the next beat
            return

    def _watch_from_side(self, query: _Query) -> None:
        try:
            with SideConnection(self._settings) as side:
                while self._query is query and not self.lost:
                    asked = time.monotonic()
                    answer = side.ask(self._why_busy, self._limit / 3)
                    if answer is None:
                        return
                    if answer:
                        query.cause = answer.decode()
                        self._note_life(asked)
                    self._closed.wait(self.beat)
        except Failure:
            return

    def _cancel(self, query: _Query, seconds: float) -> None:
        if not self._cancelling.acquire(blocking=False):
            return
        try:
            if self._query is query:
                query.cancelled = query.cancelled or time.monotonic()
                self._connection.cancel_safe(timeout=seconds)
        except psycopg.Error:  # the server is out of reach, and the clock will say so
            return
        finally:
            self._cancelling.release()

    def _lose(self, reason: str) -> None:
        with self._changing:
            if self.lost or self._closed.is_set():
                return
            self.lost = f"lost the database connection ({reason})"
            self._wake_query()
        for callback in self._on_loss:
            callback()

    def _wake_query(self) -> None:
        """Without a word to the server, which must not see a close while our jobs still run."""
        try:
            self._socket.shutdown(socket.SHUT_RD)
        except OSError:
            pass
