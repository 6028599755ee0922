"""Where things are: the config, and our own files."""

from __future__ import annotations

import os
import sys

from periodic_tools.core.errors import Failure
from periodic_tools.core.names import xdg_folder


def absolute(path: str, base: str) -> str:
    """Symlinks stay as they are named, since marker names come from these paths."""
    joined = path if os.path.isabs(path) else os.path.join(base or os.getcwd(), path)
    return os.path.realpath(joined) if ".." in joined.split("/") else "/" + os.path.normpath(joined).lstrip("/")


def find_config() -> str | None:
    """None if there is none, but the environment lists the folders."""
    own = xdg_folder("XDG_CONFIG_HOME", "~/.config")
    folders = (os.path.dirname(sys.argv[0]) or ".", own, f"{own}/periodic", "/etc")
    candidates = [f"{folder}/periodic.conf" for folder in folders]
    found = next(filter(os.path.lexists, candidates), None)
    if found is None and not os.environ.get("PERIODIC_DIRS"):
        raise Failure(f"no config in {', '.join(candidates)}; name one, or a folder of scripts")
    return found


def default_folders() -> dict[str, str]:
    if os.geteuid() == 0:
        return {"PERIODIC_LOGDIR": "/var/log/periodic", "PERIODIC_TIMEDIR": "/var/lib/periodic/times"}
    return {"PERIODIC_LOGDIR": f"{users_state()}/log", "PERIODIC_TIMEDIR": f"{users_state()}/times"}


def users_state() -> str:
    return xdg_folder("XDG_STATE_HOME", "~/.local/state") + "/periodic"
