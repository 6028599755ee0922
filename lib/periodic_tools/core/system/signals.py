"""Which signals mean stop, and how long a job may take over it."""

import time
lazy from collections.abc import Callable
lazy from signal import Signals

from periodic_tools.core.shortcuts import signal

GRACE = 5.0  # seconds between TERM and KILL
GRACE_AFTER_LOSS = 0.5  # of a database lock, which another host may be about to take
_ECHO = 0.1  # seconds

# What a person, a service manager, a watchdog or a time limit sends to stop a program.
STOP_REQUESTS = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGABRT,
    signal.SIGALRM,
    signal.SIGXCPU,
    signal.SIGPWR,
)

# Every signal that would kill us and so orphan our jobs, but for KILL and the processor's own faults.
FATAL_SIGNALS = (
    *STOP_REQUESTS,
    signal.SIGTRAP,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGSTKFLT,
    signal.SIGVTALRM,
    signal.SIGPROF,
    signal.SIGIO,
    signal.SIGSYS,
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
)


def signal_name(number: int) -> str:
    return next((known.name for known in Signals if known == number), f"signal {number}")


def shell_status(code: int) -> int:
    """An exit code as a shell reports it: death by signal N, which is the code -N, is 128+N."""
    return code if code >= 0 else 128 - code


def describe_exit(code: int) -> str:
    return f"exit status {code}" if code >= 0 else f"killed by {signal_name(-code)}"


def without_echo(on_stop: Callable[[int], object]) -> Callable[[int], None]:
    """timeout(1) and others signal us and then our process group. That is one request, not a second."""
    heard_at: dict[int, float] = {}

    def hear(number: int) -> None:
        is_echo = number in heard_at and time.monotonic() - heard_at[number] < _ECHO
        if not is_echo:
            heard_at[number] = time.monotonic()
            on_stop(number)

    return hear
