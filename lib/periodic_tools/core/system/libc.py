"""Calling the C library, for the builds of Python that builds.py describes.

`ctypes` takes 3 ms to import, a quarter of a start. Its C half takes 1 ms and has all that we need.
A call keeps the GIL, as those of `os` do.
"""

import _ctypes
import os

_PROGRAM = _ctypes.dlopen(None)  # type: ignore[arg-type]


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_PYTHONAPI | _ctypes.FUNCFLAG_USE_ERRNO


_functions: dict[str, _Function] = {}


def look_up(name: str) -> _Function:
    if name not in _functions:
        _functions[name] = _Function(_ctypes.dlsym(_PROGRAM, name))
    return _functions[name]


def call(name: str, *arguments: object) -> int:
    """For a function that fails with -1 and errno."""
    result: int = look_up(name)(*arguments)
    if result < 0:
        raise OSError(_ctypes.get_errno(), os.strerror(_ctypes.get_errno()))
    return result
