"""--check: one line and an exit status, as a Nagios plugin gives them."""

lazy from collections.abc import Callable

from periodic_tools.core import errors
from periodic_tools.core.cli import emit, emit_json
from periodic_tools.core.errors import Failure, printable, without_passwords

ALL_WELL = 0
CRITICAL = 2
UNKNOWN = 3
_WORDS = {ALL_WELL: "OK", CRITICAL: "CRITICAL", UNKNOWN: "UNKNOWN"}
_NAMED = 5


def report_check(total: int, noun: str, problems: dict[str, list[str]], as_json: bool) -> int:
    """`problems` has the names in each bad state, such as failed or overdue."""
    parts = []
    for state, names in problems.items():
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        if names:
            parts.append(f"{len(names)} {state}: {', '.join(names[:_NAMED])}{more}")
    if parts:
        return _say(CRITICAL, "; ".join(parts), as_json)
    return _say(ALL_WELL, f"{total} {noun}{'' if total == 1 else 's'}, none failed or overdue", as_json)


def or_unknown(check: Callable[[], int], argv: list[str]) -> int:
    """Run the whole of a --check, from its command line on. Any error means that we cannot tell."""
    try:
        return check()
    except (Failure, OSError, ImportError, MemoryError) as error:
        return _say(UNKNOWN, without_passwords(str(error)), as_json="--json" in argv)


def _say(status: int, text: str, as_json: bool) -> int:
    if as_json:
        emit_json({"state": _WORDS[status], "status": status, "message": text})
    else:  # a plugin's | starts its performance data
        emit(f"{_WORDS[status]}: {errors.program}: {printable(text).replace('|', '/')}\n")
    return status
