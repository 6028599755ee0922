"""The one table: what its rows mean, and finding or making it.

kind     name             key              value
version  (empty)          (empty)          the table's format, 1
done     marker's name    period key
note     note's name      (empty)          the text
session  (empty)          server's pid     host, pid and command, NUL-separated
job      batch, period    ID               the status of its last final attempt
id       batch, period    a shortened ID   the whole ID
claim    cron job's name  time, 12 digits  the claimant's token
served   cron job's name  (empty)          a time, 12 digits, up to which nothing is owed
runs     cron job's name  time, or empty   how many runs count for that time, or for earlier ones

A release ignores the kinds that it does not know. Locks and claims must agree with those of
every release that has the same format, so the way that names become numbers and keys is fixed.
"""

import os
from collections.abc import Iterable

from periodic_tools.core.errors import Failure
from periodic_tools.core.names import digest
from periodic_tools.core.store.postgres.session import Session

LONGEST_KEY = 500
# For rows that a power cut may lose. Their commit waits for no disk and no standby.
UNSYNCED = "set_config('synchronous_commit', 'off', true)"

_VERSION = b"1"
# Locks are the whole database's. So its records must be too, whatever schema each role would look in.
_TABLES = """FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relname = 'periodic_tools' AND c.relkind IN ('r', 'p', 'v') AND c.relpersistence <> 't'
AND (c.oid IS NOT DISTINCT FROM to_regclass('periodic_tools')
    OR (SELECT source <> 'client' FROM pg_settings WHERE name = 'search_path'))"""
_FIND = f"""SELECT quote_ident(n.nspname), quote_ident(current_user),
has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') {_TABLES} ORDER BY 1"""
_CREATE = f"""SELECT pg_advisory_xact_lock(1886413669, 0);
DO $$ BEGIN IF NOT EXISTS (SELECT {_TABLES}) THEN
    CREATE TABLE periodic_tools (
        kind text, name bytea, key bytea, value bytea NOT NULL DEFAULT '', at timestamptz NOT NULL DEFAULT now(),
        PRIMARY KEY (kind, name, key));
    INSERT INTO periodic_tools VALUES ('version', '', '', '{_VERSION.decode()}');
END IF; END $$"""
_ENTER = "SELECT set_config('search_path', %s, false); SELECT value FROM periodic_tools WHERE kind = 'version'"


def open_table(session: Session) -> None:
    """Afterwards the bare name periodic_tools means the table that all hosts share."""
    tables = session.query(_FIND)
    if not tables:
        tables = session.script(f"{_CREATE}; {_FIND}")
    if len(tables) > 1:
        schemas = " and ".join(row[0] for row in tables)
        raise Failure(
            f"the schemas {schemas} each have a table periodic_tools, so work could repeat; "
            "drop all but one, or choose one with ?options=-csearch_path%3DSCHEMA in the URL"
        )
    ((schema, role, may_read),) = tables
    if not may_read:
        raise Failure(
            f"the role {role} may not use the table {schema}.periodic_tools; give all hosts one role, or run: "
            f"GRANT USAGE ON SCHEMA {schema} TO {role}; GRANT ALL ON {schema}.periodic_tools TO {role}"
        )
    if session.script(_ENTER, [schema]) not in ([], [(_VERSION,)]):
        raise Failure("the table periodic_tools was made by a newer release; upgrade this host")


def record_key(text: str | bytes, longest: int = LONGEST_KEY) -> bytes:
    """An index entry must be short."""
    data = os.fsencode(text)
    return data if len(data) <= longest else data[: longest - 21] + b"\0" + digest(data).encode()


def plain_array(values: Iterable[int]) -> str:
    """Of numbers or truth values. psycopg writes arrays several times more slowly."""
    return "{" + ",".join(map(str, values)) + "}"


def bytes_array(items: Iterable[bytes]) -> str:
    return "{" + ",".join(["\\\\x" + item.hex() for item in items]) + "}"


def deletion(rows: str) -> str:
    """SQL to tidy away the rows that `FROM periodic_tools old ...` selects, without waiting for another host."""
    chosen = f"SELECT ctid FROM periodic_tools old {rows} FOR UPDATE SKIP LOCKED"
    return f"DELETE FROM periodic_tools WHERE ctid = ANY (ARRAY ({chosen}))"
