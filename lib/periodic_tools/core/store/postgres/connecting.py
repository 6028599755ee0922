"""Reaching the server: the URL, a connection, and a second one for questions about the first."""

import select
import time
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from periodic_tools.core import errors
from periodic_tools.core.errors import Failure

Settings = dict[str, Any]


def read_url(url: str) -> Settings:
    """No message repeats the URL or libpq's opinion of it, since either may show a password."""
    try:
        settings = conninfo_to_dict(url)
    except psycopg.Error, UnicodeError:
        settings = None
    # A bare @ or / in a password spills the rest of it into another field.
    spilled = any("@" in str((settings or {}).get(key, "")) for key in ("host", "port", "dbname"))
    if settings is None or spilled or not url:
        raise Failure("cannot read the store's URL; write postgresql://USER@HOST/DB, and %-encode special characters")
    return settings


def connect(settings: Settings) -> psycopg.Connection[tuple[Any, ...]]:
    """No statement is prepared: a plan that was made for a small table would be kept for a large one."""
    settings = {"fallback_application_name": errors.program, **settings, "client_encoding": "UTF8"}
    try:
        return psycopg.connect(autocommit=True, prepare_threshold=None, **settings)
    except psycopg.Error as error:
        raise Failure(f"cannot reach the database: {first_line(error)}") from None


def first_line(error: Exception) -> str:
    return " ".join(str(error).partition("\n")[0].split()).removeprefix("connection failed: ")


class SideConnection:
    """It never waits for an answer longer than it is told to, since a full pool may give none."""

    def __init__(self, settings: Settings) -> None:
        self._connection = connect(settings)
        self._asked = False

    def __enter__(self) -> SideConnection:
        return self

    def __exit__(self, *details: object) -> None:
        self._connection.close()

    def ask(self, sql: str, seconds: float) -> bytes | None:
        """The one value that the query gives, or None if it has not come. A later call then waits on for it."""
        link = self._connection.pgconn
        deadline = time.monotonic() + seconds
        try:
            if not self._asked:
                link.send_query(sql.encode())
                self._asked = True
            readable = select.poll()
            readable.register(link.socket, select.POLLIN)
            while link.is_busy():
                if not readable.poll(max(0, deadline - time.monotonic()) * 1000):
                    return None
                link.consume_input()
            result, *_ = iter(link.get_result, None)
        except psycopg.Error as error:
            raise Failure(f"cannot reach the database: {first_line(error)}") from None
        self._asked = False
        if result.status != psycopg.pq.ExecStatus.TUPLES_OK:
            raise Failure(f"the database refused: {result.get_error_message()}")
        return (result.get_value(0, 0) or b"") if result.ntuples else b""
