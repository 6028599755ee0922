"""What every command does first and last: check its options' values, print, exit."""

from __future__ import annotations

import gc
import os
import sys

from periodic_tools.core import errors
from periodic_tools.core.errors import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    Arguments = dict[str, Any]

# Every launcher imports this first. Imports make no garbage, and by default they would set off a search for it.
gc.set_threshold(10_000)


def run(program: str, main: Callable[[list[str]], int]) -> NoReturn:
    """Run main and exit with its status. A status of -N means: die by signal N."""
    errors.program = program
    try:
        for stream in (sys.stdin, sys.stdout, sys.stderr):
            if stream is None:  # closed by the caller: keep our own files off that number
                os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
        status = main(sys.argv[1:])
    except Failure as failure:
        errors.warn(failure)
        status = failure.status
    except BrokenPipeError:
        status = -13
    except KeyboardInterrupt:
        status = -2
    except OSError as error:
        errors.warn(errors.as_failure(error))
        status = 1
    except (MemoryError, ImportError) as error:  # a library fails to map when memory is short
        errors.warn(f"cannot continue: {str(error) or 'out of memory'}")
        status = 1
    if status < 0:  # a calling shell stops its loop only if we die of the signal too
        _prepare_to_die(-status)
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)  # nothing is buffered, and teardown takes 2 ms


def _prepare_to_die(number: int) -> None:
    import resource

    from periodic_tools.core.shortcuts import signal

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # QUIT would dump our core, which is of no use
    signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])


def emit(text: str) -> None:
    emit_bytes(os.fsencode(text))


def emit_bytes(data: bytes) -> None:
    try:
        errors.write_all(1, data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise errors.cannot("write", "standard output", error) from error


def emit_json(value: object) -> None:
    import json

    emit(json.dumps(value) + "\n")


def is_given(options: Arguments, name: str) -> bool:
    return options.get(name) not in (None, False, [])


def at_most_one(options: Arguments, *names: str) -> str:
    """The one of these options that is given, if any."""
    given = [name for name in names if is_given(options, name)]
    if len(given) > 1:
        raise Failure(f"{given[0]} and {given[1]} exclude each other")
    return given[0] if given else ""


def check_combinations(options: Arguments, excludes: dict[str, str], needs: dict[str, str]) -> None:
    """Each table gives, for an option, some others: all that it excludes, or those of which it needs one."""
    for name, others in excludes.items():
        for other in others.split():
            at_most_one(options, name, other)
    for name, others in needs.items():
        if is_given(options, name) and not any(is_given(options, other) for other in others.split()):
            raise Failure(f"{name} needs {' or '.join(others.split())}")


def one_of(text: str, name: str, choices: tuple[str, ...]) -> str:
    word = text.strip().lower()
    if word not in choices:
        raise Failure(f"{name} must be {', '.join(choices[:-1])} or {choices[-1]}, not '{text}'")
    return word


def whole_number(text: str, name: str, least: int = 1, most: int = 10**9) -> int:
    digits = text.strip()
    if not (digits.isascii() and digits.isdigit() and len(digits) < 30 and least <= int(digits) <= most):
        raise Failure(f"{name} must be a whole number from {least} to {most}, not '{text}'")
    return int(digits)


def yes_or_no(text: str, name: str) -> bool:
    word = text.strip().lower()
    if word not in ("1", "yes", "true", "on", "0", "no", "false", "off", ""):
        raise Failure(f"{name} must be yes or no, not '{text}'")
    return word in ("1", "yes", "true", "on")
