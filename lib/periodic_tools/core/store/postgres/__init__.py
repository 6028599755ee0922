"""The PostgreSQL store: session advisory locks, and one table of records. table.py describes the table."""

import gc

from periodic_tools.core.errors import Failure

gc.disable()  # this import makes a great many objects and no garbage, and searching them takes a tenth of its time
try:
    import psycopg  # noqa: F401
except ImportError:
    raise Failure(
        "a PostgreSQL store needs psycopg; install periodic-tools with the extra [postgres], "
        "or run: pip install 'psycopg[binary]'"
    ) from None
finally:
    gc.freeze()
    gc.enable()
