"""Matching a command line to its usage text, with docopt. Calls without options never load this."""

import os
lazy from difflib import get_close_matches

lazy from docopt import Option

from periodic_tools import __version__
from periodic_tools.core import errors
from periodic_tools.core.cli import Arguments, emit
from periodic_tools.core.errors import Failure

# docopt takes quadratic time, and a wrapper's own words all come first.
_PARSED_WORDS = 200
_PASSED_ON = ("-a", "--arg")  # their value is for a part, and may well be an option


def parse(
    usage: str,
    argv: list[str],
    options_first: bool = False,
    hints: dict[str, str] | None = None,
    actions: tuple[str, ...] = (),
) -> Arguments:
    """Match argv to a docopt text. With options_first, the command's arguments are `ARG`.

    `hints` says, for options that other tools have, what to write here instead.
    `actions` are first words, such as `run`, that may stand among the options.
    """
    import warnings

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # docopt 0.6.2 warns when it is compiled
        import docopt

    head = argv[:_PARSED_WORDS] if options_first else argv
    options = docopt.parse_defaults(usage)
    takes_value = {name: bool(each.argcount) for each in options for name in (each.short, each.long) if name}
    given, rest = _check_options(head, takes_value, options_first, hints or {})
    if rest and rest[0] in actions:
        action = rest[0]
        head.pop(-len(rest))
        given, rest = _check_options(head, takes_value, options_first, hints or {})
        if rest:
            head.insert(-len(rest), action)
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


def _is_given(options: Arguments, name: str) -> bool:
    return options.get(name) not in (None, False, [])


def at_most_one(options: Arguments, *names: str) -> str:
    """The one of these options that is given, if any."""
    given = [name for name in names if _is_given(options, name)]
    if len(given) > 1:
        raise Failure(f"{given[0]} and {given[1]} exclude each other")
    return given[0] if given else ""


def check_combinations(options: Arguments, excludes: dict[str, str], needs: dict[str, str]) -> None:
    """Each table gives, for an option, some others: all that it excludes, or those of which it needs one."""
    for name, others in excludes.items():
        for other in others.split():
            at_most_one(options, name, other)
    for name, others in needs.items():
        if _is_given(options, name) and not any(_is_given(options, other) for other in others.split()):
            raise Failure(f"{name} needs {' or '.join(others.split())}")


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


def _check_options(
    argv: list[str], takes_value: dict[str, bool], first: bool, hints: dict[str, str]
) -> tuple[list[str], list[str]]:
    """The options that are given, and the words from where options end.

    docopt alone would take an abbreviation, such as --retry, for another option.
    """
    given: list[str] = []
    words = iter(argv)
    for word in words:
        is_option = word.startswith("-") and word != "-"
        if word == "--" or (first and not is_option):
            return given, [word, *words]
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
        value = next(words, "") if value_follows else ""
        if value.startswith("--") and value in takes_value and given[-1] not in _PASSED_ON:
            raise Failure(f"{given[-1]} needs its value right after it, before {value}")
    return given, []


def _known(option: str, known: dict[str, bool], hints: dict[str, str]) -> str:
    if option in known:
        return option
    if option in hints:
        raise Failure(f"unknown option {option}; {hints[option]}")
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
