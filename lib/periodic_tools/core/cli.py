"""What every command does first and last: read its command line, print, exit."""

from __future__ import annotations

import gc
import os
import sys

from periodic_tools import __version__
from periodic_tools.core import errors
from periodic_tools.core.errors import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from docopt import Option

    Arguments = dict[str, Any]

# docopt takes quadratic time, and a wrapper's own words all come first.
_PARSED_WORDS = 200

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


def parse(usage: str, argv: list[str], options_first: bool = False, hints: dict[str, str] | None = None) -> Arguments:
    """Match argv to a docopt text. With options_first, the command's arguments are `ARG`.

    `hints` says, for options that other tools have, what to write here instead.
    """
    import warnings

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # docopt 0.6.2 warns when it is compiled on Python 3.12+
        import docopt

    head = argv[:_PARSED_WORDS] if options_first else argv
    options = docopt.parse_defaults(usage)
    takes_value = {name: bool(each.argcount) for each in options for name in (each.short, each.long) if name}
    given = _check_options(head, takes_value, options_first, hints or {})
    _answer_help(usage, given)
    arguments: Arguments = {each.long or each.short or "": each.value for each in options}
    try:
        narrowed = _narrow(docopt.printable_usage(usage), options, given)
        arguments |= docopt.docopt(narrowed, head, help=False, options_first=options_first)
    except docopt.DocoptExit as refusal:
        reason, _, forms = str(refusal).partition("Usage:")
        long_names = {each.short: each.long for each in options}
        reason = reason.strip() or _explain_refusal([long_names.get(name) or name for name in given], forms)
        raise Failure(f"{reason}; see '{errors.program} --help'") from None
    if options_first:
        arguments["ARG"] = arguments["ARG"] + argv[_PARSED_WORDS:]
    return arguments


def _narrow(forms: str, options: list[Option], given: list[str]) -> str:
    """A usage text without the options that play no part, since docopt compares each option with every other."""
    lines = [forms, ""]
    for option in options:
        names = [name for name in (option.short, option.long) if name]
        if any(name in given or name in forms for name in names):
            operand = " VALUE" if option.argcount else ""
            default = f"[default: {option.value}]" if isinstance(option.value, str) else ""
            lines.append(f"  {' '.join(names)}{operand}  {default}")
    return "\n".join(lines)


def _check_options(argv: list[str], takes_value: dict[str, bool], first: bool, hints: dict[str, str]) -> list[str]:
    """The options that are given. docopt alone would take an abbreviation, such as --retry, for another option."""
    given = []
    words = iter(argv)
    for word in words:
        is_option = word.startswith("-") and word != "-"
        if word == "--" or (first and not is_option):
            break
        if word.startswith("--"):
            given.append(_known(word.partition("=")[0], takes_value, hints))
            value_follows = takes_value[given[-1]] and "=" not in word
        else:
            letters = word[1:] if is_option else ""
            value_follows = False
            for position, letter in enumerate(letters, 1):
                given.append(_known(f"-{letter}", takes_value, hints))
                if takes_value[given[-1]]:
                    value_follows = position == len(letters)
                    break
        if value_follows:
            next(words, None)
    return given


def _known(option: str, known: dict[str, bool], hints: dict[str, str]) -> str:
    if option in known:
        return option
    if option in hints:
        raise Failure(f"unknown option {option}; {hints[option]}")
    from difflib import get_close_matches

    close = get_close_matches(option, known, 1, 0.7) if option.startswith("--") else []
    meant = sorted({*close, *(name for name in known if name.startswith(option))})
    advice = f"did you mean {' or '.join(meant)}?" if meant else f"see '{errors.program} --help'"
    raise Failure(f"unknown option {option}; {advice}")


def _answer_help(usage: str, given: list[str]) -> None:
    if "--help" in given or "-h" in given:
        emit(usage)
        os._exit(0)
    if "--version" in given or "-V" in given:
        emit(f"{errors.program} (periodic-tools) {__version__}\n")
        os._exit(0)


def _explain_refusal(given: list[str], forms: str) -> str:
    for name in given:
        if given.count(name) > 1:
            return f"{name} is given twice"
    return "missing or misplaced arguments; write " + " or ".join(line.strip() for line in forms.strip().splitlines())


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
