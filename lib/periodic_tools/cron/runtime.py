"""The owner-only folder for a user's daemons: their sockets, and their jobs' locks."""

import os
import stat

from periodic_tools.core.errors import Failure
from periodic_tools.core.files import make_folder


def runtime_folders() -> list[str]:
    """Those that exist. A container with a read-only root still has /dev/shm."""
    return [folder for folder in _candidates() if _is_private(folder)]


def runtime_folder() -> str | None:
    """The first that can be had."""
    for folder in _candidates():
        try:
            make_folder(folder, 0o700)
        except Failure:
            continue
        if _is_private(folder) and os.access(folder, os.W_OK):
            return folder
    return None


def _candidates() -> list[str]:
    parents = [os.environ.get("XDG_RUNTIME_DIR"), os.environ.get("TMPDIR") or "/tmp", "/dev/shm"]
    return [f"{parent}/pp_cron-{os.geteuid()}" for parent in parents if parent and os.path.isdir(parent)]


def _is_private(folder: str) -> bool:
    if not os.path.lexists(folder):
        return False
    info = os.lstat(folder)
    return stat.S_ISDIR(info.st_mode) and info.st_uid == os.geteuid() and not info.st_mode & 0o077
