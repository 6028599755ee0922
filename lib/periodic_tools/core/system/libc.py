"""Calling the C library, for the builds of Python that builds.py describes.

`ctypes` takes 3 ms to import, a quarter of a start. Its C half takes 1 ms and has all that we need.
A call keeps the GIL, as those of `os` do.
"""

import _ctypes
import os
lazy from collections.abc import Iterable, Sequence

_SPAWN_SETSIGDEF = 0x04
_SPAWN_SETSIGMASK = 0x08
_SPAWN_SETSID = 0x80
_STRUCTURE_SIZE = 1024  # of any that we let the library fill; the largest has 336 bytes
_POINTER_SIZE = 8  # at most
_PROGRAM = _ctypes.dlopen(None)  # type: ignore[arg-type]


class _Long(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "l"


class _Int(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "i"


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_PYTHONAPI | _ctypes.FUNCFLAG_USE_ERRNO


_functions: dict[str, _Function] = {}


def _look_up(name: str) -> _Function:
    if name not in _functions:
        _functions[name] = _Function(_ctypes.dlsym(_PROGRAM, name))
    return _functions[name]


def call(name: str, *arguments: object) -> int:
    """For a function that fails with -1 and errno."""
    result: int = _look_up(name)(*arguments)
    if result < 0:
        raise OSError(_ctypes.get_errno(), os.strerror(_ctypes.get_errno()))
    return result


def _call_spawn(name: str, *arguments: object) -> None:
    """The posix_spawn family returns the number of its error."""
    if number := _look_up(name)(*arguments):
        raise OSError(number, os.strerror(number))


def _allocate(size: int) -> object:
    memory = _Int()
    _ctypes.resize(memory, size)
    return _ctypes.byref(memory)


def _signal_set(numbers: Iterable[int]) -> object:
    signals = _allocate(_STRUCTURE_SIZE)
    call("sigemptyset", signals)
    for number in numbers:
        call("sigaddset", signals, number)
    return signals


class _Vector:
    """A C array of these words, which ends with NULL."""

    def __init__(self, words: list[bytes]) -> None:
        self._text = b"\0".join([*words, b""])  # the pointers lead into it
        if self._text.count(0) != len(words):
            raise ValueError("embedded null byte")
        self.pointers = _allocate(_POINTER_SIZE * (len(words) + 1))
        _look_up("argz_extract")(self._text, _Long(len(self._text)), self.pointers)  # a batch has many words


class SessionSpawner:
    """posix_spawn with a new session. It raises OSError as it is made if the library has no such thing."""

    def __init__(self, default_signals: Iterable[int]) -> None:
        _look_up("argz_extract")
        self._attributes = _allocate(_STRUCTURE_SIZE)
        flags = _SPAWN_SETSID | _SPAWN_SETSIGDEF | _SPAWN_SETSIGMASK
        _call_spawn("posix_spawnattr_init", self._attributes)
        _call_spawn("posix_spawnattr_setflags", self._attributes, flags)
        _call_spawn("posix_spawnattr_setsigdefault", self._attributes, _signal_set(default_signals))
        _call_spawn("posix_spawnattr_setsigmask", self._attributes, _signal_set(()))

    def spawn(
        self, program: str, argv: Sequence[str | bytes], environment: dict[bytes, bytes], fds: dict[int, int]
    ) -> int:
        words = _Vector([os.fsencode(word) if isinstance(word, str) else word for word in argv])
        variables = _Vector(list(map(b"=".join, environment.items())))
        path = os.fsencode(program)
        pid = _Int()
        actions = _allocate(_STRUCTURE_SIZE)
        _call_spawn("posix_spawn_file_actions_init", actions)
        try:
            for theirs, ours in fds.items():
                _call_spawn("posix_spawn_file_actions_adddup2", actions, ours, theirs)
            _call_spawn(
                "posix_spawn", _ctypes.byref(pid), path, actions, self._attributes, words.pointers, variables.pointers
            )
        finally:
            _call_spawn("posix_spawn_file_actions_destroy", actions)
        return int(pid.value)
