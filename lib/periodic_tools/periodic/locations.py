"""Where things are: the config, and our own files."""

import os
import sys

from periodic_tools.core.errors import Failure


def absolute(path: str, base: str) -> str:
    """Symlinks stay as they are named, since marker names come from these paths."""
    joined = path if os.path.isabs(path) else os.path.join(base or os.getcwd(), path)
    return os.path.realpath(joined) if ".." in joined.split("/") else "/" + os.path.normpath(joined).lstrip("/")


def find_config() -> str | None:
    """None if there is none, but the environment lists the folders."""
    own = _xdg_folder("XDG_CONFIG_HOME", "~/.config")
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
    return _xdg_folder("XDG_STATE_HOME", "~/.local/state") + "/periodic"


def _xdg_folder(variable: str, default: str) -> str:
    folder = os.environ.get(variable, "")
    return folder if os.path.isabs(folder) else os.path.expanduser(default)
