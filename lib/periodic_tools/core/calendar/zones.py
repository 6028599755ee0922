"""Time zones by name. None stands for the local zone, as it does in datetime."""

import os
lazy import zoneinfo
lazy from datetime import UTC, tzinfo

from periodic_tools.core.errors import Failure

_found: dict[str, tzinfo | None] = {}


def find_zone(name: str) -> tzinfo | None:
    if name not in _found:
        _found[name] = _look_up(name)
    return _found[name]


def _look_up(name: str) -> tzinfo | None:
    if name.upper() == "LOCAL":
        return None
    if name.upper() == "UTC":
        return UTC
    try:
        return zoneinfo.ZoneInfo(name)
    except KeyError, ValueError, OSError:
        for known in zoneinfo.available_timezones():
            if known.lower() == name.lower() and known != name:
                return zoneinfo.ZoneInfo(known)
    raise Failure(f"unknown time zone '{name}'; use a name such as Europe/Berlin")


def check_tz_variable(value: str) -> None:
    """The C library takes a zone that it does not know for UTC, in silence."""
    name = value.removeprefix(":")
    if name in ("", "UTC", "Etc/UTC", "GMT") or _is_posix_rule(name) or _is_zone_file(name):
        return
    raise Failure(f"unknown time zone in TZ={value}; use a name such as Europe/Berlin, and install tzdata")


def _is_posix_rule(text: str) -> bool:
    """A name and then an offset, as in CET-1CEST or <+03>-3."""
    if text.startswith("<"):
        offset = text.partition(">")[2]
    else:
        offset = text.lstrip("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz")
    has_name = len(text) - len(offset) >= 3
    return has_name and offset.lstrip("+-")[:1].isdigit()


def _is_zone_file(name: str) -> bool:
    path = os.path.join(os.environ.get("TZDIR") or "/usr/share/zoneinfo", name)
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(4) == b"TZif"
    except OSError:
        return False
