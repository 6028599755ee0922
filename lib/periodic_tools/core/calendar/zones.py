"""Time zones by name. None stands for the local zone, as it does in datetime."""

import os
import re
from datetime import UTC, tzinfo
from functools import cache

from periodic_tools.core.errors import Failure


@cache
def find_zone(name: str) -> tzinfo | None:
    if name.upper() in ("UTC", "LOCAL"):
        return UTC if name.upper() == "UTC" else None
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        for known in zoneinfo.available_timezones():
            if known.lower() == name.lower() and known != name:
                return zoneinfo.ZoneInfo(known)
    raise Failure(f"unknown time zone '{name}'; use a name such as Europe/Berlin")


def check_tz_variable(value: str) -> None:
    """The C library takes a zone that it does not know for UTC, in silence."""
    name = value.removeprefix(":")
    is_posix_rule = re.match(r"(<[^>]+>|[A-Za-z]{3,})[+-]?\d", name)
    if name in ("", "UTC") or is_posix_rule:
        return
    if not os.path.isfile(os.path.join(os.environ.get("TZDIR") or "/usr/share/zoneinfo", name)):
        raise Failure(f"unknown time zone in TZ={value}; use a name such as Europe/Berlin, and install tzdata")
