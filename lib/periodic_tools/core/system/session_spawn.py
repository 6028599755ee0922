"""The C library's posix_spawn, for a Python whose own cannot give the child a session.

The subprocess module could, but it takes 11 ms to import and makes a short job a quarter slower.
"""

import _ctypes
import os
lazy from collections.abc import Iterable, Sequence

from periodic_tools.core.system.libc import call, look_up

_SPAWN_SETSIGDEF = 0x04
_SPAWN_SETSIGMASK = 0x08
_SPAWN_SETSID = 0x80
_STRUCTURE_SIZE = 1024  # of any that we let the library fill; the largest has 336 bytes
_POINTER_SIZE = 8  # at most


class _Long(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "l"


class _Int(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "i"


def _call_spawn(name: str, *arguments: object) -> None:
    """The posix_spawn family returns the number of its error."""
    if number := look_up(name)(*arguments):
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
        look_up("argz_extract")(self._text, _Long(len(self._text)), self.pointers)  # a batch has many words


class SessionSpawner:
    """posix_spawn with a new session. It raises OSError as it is made if the library has no such thing."""

    def __init__(self, default_signals: Iterable[int]) -> None:
        look_up("argz_extract")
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
