"""What every command does first and last: start, print, exit."""

import gc
import os
import sys
lazy import json
lazy import resource
lazy from collections.abc import Callable
lazy from typing import Any, NoReturn

from periodic_tools.core import errors
from periodic_tools.core.errors import Failure
lazy from periodic_tools.core.shortcuts import signal

type Arguments = dict[str, Any]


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
    emit(json.dumps(value) + "\n")
