"""The flags of other cron daemons: each becomes ours, or gets a line that says what to do instead.

Programs in Go, such as supercronic, write long flags with one dash. Left alone, `-overlapping`
would be read as `-o verlapping`.
"""

from periodic_tools.core.errors import Failure
from periodic_tools.core.values import yes_or_no

_SWITCHES = {
    "debug": ["--verbose"],
    "help": ["--help"],
    "json": ["--json"],
    "overlapping": ["--overlapping"],
    "passthrough-logs": ["--passthrough-logs"],
    "test": ["--test"],
    "verbose": ["--verbose"],
    "version": ["--version"],
    # We always watch the files, collect orphans without a second process, and stay in the foreground.
    "inotify": [],
    "no-reap": [],
    "f": [],
}
_WITH_VALUE = {
    "c": "--config",
    "config": "--config",
    "o": "--output",
    "output": "--output",
    "p": "--port",
    "port": "--port",
}
_SENTRY = "Sentry is not supported; to hear of failures, use the job keys notify, ping or on_failure"
_LOG = "the log goes to stderr, and --verbose adds each start and success"
_ADVICE = {
    "quiet": "starts and successes are logged only under --verbose; to drop a job's output, end it with >/dev/null",
    "split-logs": "the log goes to stderr; --passthrough-logs leaves each job's stdout and stderr apart",
    "sentry-dsn": _SENTRY,
    "sentry-environment": _SENTRY,
    "sentry-release": _SENTRY,
    "sentryDsn": _SENTRY,
    # busybox crond and Debian's cron
    "b": "pp_cron stays in the foreground; start it from a service manager, or with &",
    "d": _LOG,
    "l": _LOG,
    "L": _LOG,
    "S": _LOG,
}
_METRICS_PORT = 9746  # supercronic's, where its address has none


def translate(argv: list[str]) -> list[str]:
    ours: list[str] = []
    words = iter(argv)
    for word in words:
        if word == "--":
            return [*ours, word, *words]
        flag, equals, value = word.partition("=")
        name = flag.lstrip("-") if flag.startswith("-") else ""
        if name in _ADVICE:
            raise Failure(f"unknown option {flag}; {_ADVICE[name]}")
        if name in _SWITCHES:
            if not equals or yes_or_no(value, flag):
                ours += _SWITCHES[name]
        elif name in _WITH_VALUE:
            ours.append(f"{_WITH_VALUE[name]}{equals}{value}")
        elif name == "prometheus-listen-address":
            ours += ["--listen", _with_port(value if equals else next(words, ""))]
        else:
            ours.append(word)
    return ours


def _with_port(address: str) -> str:
    has_port = ":" in address.rpartition("]")[2]
    return address if has_port else f"{address}:{_METRICS_PORT}"
