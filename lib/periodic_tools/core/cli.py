"""What every command does first and last: read its command line, print, exit."""

from __future__ import annotations

import os
import sys

from periodic_tools import __version__
from periodic_tools.core import errors
from periodic_tools.core.errors import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    Arguments = dict[str, Any]

# docopt takes quadratic time, and a wrapper's own words all come first.
_PARSED_WORDS = 200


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
        errors.warn(errors.cannot("use", str(error.filename or "a system resource"), error))
        status = 1
    except (MemoryError, ImportError) as error:  # a library fails to map when memory is short
        errors.warn(f"cannot continue: {str(error) or 'out of memory'}")
        status = 1
    if status < 0:  # a calling shell stops its loop only if we die of the signal too
        import _signal

        _signal.signal(-status, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)  # nothing is buffered, and teardown takes 2 ms


def emit(text: str) -> None:
    try:
        errors.write_all(1, os.fsencode(text))
    except BrokenPipeError:
        raise
    except OSError as error:
        raise errors.cannot("write", "standard output", error) from error


def emit_json(value: object) -> None:
    import json

    emit(json.dumps(value) + "\n")


def parse(usage: str, argv: list[str], options_first: bool = False) -> Arguments:
    """Match argv to a docopt text. With options_first, the command's arguments are `ARG`."""
    import warnings

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # docopt 0.6.2 warns when it is compiled on Python 3.12+
        import docopt

    head = argv[:_PARSED_WORDS] if options_first else argv
    try:
        arguments: Arguments = docopt.docopt(usage, head, help=False, options_first=options_first)
    except docopt.DocoptExit as refusal:
        reason = str(refusal).partition("Usage:")[0].strip()
        if not reason:
            known = docopt.parse_defaults(usage)
            given = docopt.parse_argv(docopt.TokenStream(head, docopt.DocoptExit), list(known), options_first)
            names = [word.name for word in given if word.name]
            _answer_help(usage, names)
            forms = [line.strip() for line in str(refusal).splitlines()[1:]]
            reason = _explain_refusal(names, {option.name for option in known}, forms)
        raise Failure(f"{reason}; see '{errors.program} --help'") from None
    _answer_help(usage, [name for name in ("--help", "--version") if arguments[name]])
    if options_first:
        arguments["ARG"] = arguments["ARG"] + argv[_PARSED_WORDS:]
    return arguments


def _answer_help(usage: str, options: list[str]) -> None:
    if "--help" in options or "--version" in options:
        emit(usage if "--help" in options else f"{errors.program} (periodic-tools) {__version__}\n")
        os._exit(0)


def _explain_refusal(given: list[str], known: set[str], forms: list[str]) -> str:
    for name in given:
        if name not in known:
            return f"unknown option {name}"
    for name in given:
        if given.count(name) > 1:
            return f"{name} is given twice"
    return "missing or misplaced arguments; write " + " or ".join(forms)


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
