"""Names of this host, and those that we make up for files and records."""

import os

from periodic_tools.core.shortcuts import blake2b

HOST = os.uname().nodename


def digest(text: str | bytes, size: int = 10) -> str:
    return blake2b(os.fsencode(text), digest_size=size).hexdigest()


def is_run_id(text: str) -> bool:
    """As far as a history keeps it."""
    return len(text) == 8 and not text.strip("0123456789abcdef")


def new_run_id() -> str:
    """A random UUID. The uuid module takes longer to import than a run takes to start."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"
