"""A job's env_file. Its values are secrets, so messages give only line numbers."""

import io
import os
import stat
from codecs import BOM_UTF8

from dotenv.parser import parse_stream

from periodic_tools.core.errors import Failure, attempt
from periodic_tools.core.files import open_file

_LARGEST = 1 << 20


def read_env_file(path: str) -> dict[str, str]:
    """Values are taken as written. Expanding ${NAME} would change a password, or show a job the daemon's secrets."""
    # open_file follows no other user's link, which could lead root to secrets that are not this job's.
    with attempt("read", path), open(open_file(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
        if not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            raise Failure(f"cannot read {path}: it is not a regular file")
        data = stream.read(_LARGEST + 1)
    if len(data) > _LARGEST or b"\0" in data:
        raise Failure(f"cannot read {path}: it must be UTF-8 text of 1 MiB at most")
    variables = {}
    for binding in parse_stream(io.StringIO(os.fsdecode(data.removeprefix(BOM_UTF8)), newline=None)):
        if binding.error or "=" in (binding.key or ""):
            text = binding.original.string
            blank_lines = text.removesuffix(text.lstrip()).count("\n")
            raise Failure(f"{path}: line {binding.original.line + blank_lines}: expected NAME=value")
        if binding.key and binding.value is not None:
            variables[binding.key] = binding.value
    return variables
