"""The PostgreSQL store: session advisory locks, and one table of records. table.py describes the table."""

from periodic_tools.core.errors import Failure

try:
    import psycopg  # noqa: F401
except ImportError:
    raise Failure(
        "a PostgreSQL store needs psycopg; install periodic-tools with the extra [postgres], "
        "or run: pip install 'psycopg[binary]'"
    ) from None
