"""Names that we make up for files and records."""

import os
from _blake2 import blake2b  # hashlib would load OpenSSL, which takes 3 ms


def digest(text: str | bytes, size: int = 10) -> str:
    return blake2b(os.fsencode(text), digest_size=size).hexdigest()


def xdg_folder(variable: str, default: str) -> str:
    folder = os.environ.get(variable, "")
    return folder if os.path.isabs(folder) else os.path.expanduser(default)
