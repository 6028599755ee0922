"""pp_lock: run a command under a lock."""

import os
import time

from periodic_tools.core import cli
from periodic_tools.core.errors import BUSY, Failure, printable, warn
from periodic_tools.core.jobs.spec import JobSpec, Rules
from periodic_tools.core.store import open_store, store_url
lazy from periodic_tools.core.calendar.duration import parse_duration
lazy from periodic_tools.core.cli import Arguments
lazy from periodic_tools.core.store.base import Store
lazy from periodic_tools.core.store.holders import describe
lazy from periodic_tools.core.store.local.locks import lock_descriptor, unlock_descriptor
lazy from periodic_tools.core.usage import check_combinations, parse
lazy from periodic_tools.core.values import whole_number

USAGE = """Run a command under a lock. Exit 75 if the lock is held.

Usage:
  pp_lock --status [--json] [--store URL] [--] LOCKFILE
  pp_lock [options] [--store URL] [--] LOCKFILE [COMMAND [ARG...]]

Without a COMMAND, LOCKFILE is the number of an open descriptor, as for flock(1):
(pp_lock -n 9 && work) 9>LOCKFILE

Options:
  -w, --wait DURATION    Wait this long for the lock, as in 90, 1h30m or forever.
  -n, --nonblock         Do not wait. With a COMMAND this is the default.
  -s, --shared           Share the lock with other shared holders.
  -x, --exclusive        Do not share it. This is the default.
  -e                     The same as -x.
  --slots N              Allow up to N holders at once.
  -u, --unlock           Unlock the descriptor.
  -o, --close            Do not let the command inherit the lock.
  -E, --conflict-exit N  Exit with N, not 75, if the lock is held.
  -q, --quiet            Say nothing if the lock is held.
  --verbose              Say how long it took to get the lock.
  --max-time DURATION    End the command and all it started after this long; exit 124.
  --status               Exit 0 if the lock is free, else name the holder and exit 75.
  --json                 Print the status as JSON.
  --store URL            Keep the lock in PostgreSQL; LOCKFILE is then any name.
  -h, --help             Show this text.
  -V, --version          Show the version.
"""
_NO_FORK = "pp_lock stays beside the command to free the lock when it ends, so leave this out"
_HINTS = {
    "--timeout": "use --wait to wait for the lock, or --max-time to limit the command",
    "--conflict-exit-code": "use -E or --conflict-exit",
    "--nonblocking": "use -n",
    "--nb": "use -n",
    "-F": _NO_FORK,
    "--no-fork": _NO_FORK,
    "--fcntl": "pp_lock has only flock(2) locks",
    "-c": "write -c CODE after the lock's name",
    "--command": "write -c CODE after the lock's name",
}
_FOREVER = float("inf")


class _LockCall:
    """What the options ask for. The defaults are those of a call without any."""

    shared = False
    slots = 0
    wait = 0.0
    inherited = True
    busy_status = BUSY
    quiet = False
    verbose = False
    rules = Rules()

    def read(self, options: Arguments) -> None:
        check_combinations(options, excludes={"--shared": "--slots --exclusive -e"}, needs={})
        self.shared = options["--shared"]
        self.inherited = not options["--close"]
        self.quiet = options["--quiet"]
        self.verbose = options["--verbose"]
        # Scripts that are written for flock(1) count on the descriptor form to wait, and never look at its status.
        wait = options["--wait"] or ("forever" if options["COMMAND"] is None else "0")
        self.wait = _FOREVER if wait.lower() == "forever" else parse_duration(wait, "--wait")
        if options["--nonblock"]:
            self.wait = 0
        if options["--slots"] is not None:
            self.slots = whole_number(options["--slots"], "--slots", most=10_000)
        if options["--conflict-exit"] is not None:
            self.busy_status = whole_number(options["--conflict-exit"], "--conflict-exit", 0, 255)
        if options["--max-time"] is not None:
            self.rules = Rules()
            self.rules.set("timeout", options["--max-time"], "--max-time")


def main(argv: list[str]) -> int:
    call = _LockCall()
    if len(argv) >= 2 and not argv[0].startswith("-"):  # no options: docopt would double our time
        return _run(call, None, argv[0], argv[1:])
    options = parse(USAGE, argv, options_first=True, hints=_HINTS)
    if options["--status"]:
        return _report(options["--store"], options["LOCKFILE"], options["--json"])
    call.read(options)
    if options["COMMAND"] is None:
        return _lock_descriptor(call, options)
    if options["--unlock"]:
        raise Failure("--unlock takes a descriptor's number, and no command")
    return _run(call, options["--store"], options["LOCKFILE"], [options["COMMAND"], *options["ARG"]])


def _run(call: _LockCall, store_option: str | None, name: str, words: list[str]) -> int:
    # Loaded before we take the lock, so that others wait less.
    from periodic_tools.core.jobs.wrapper import Wrapper
    from periodic_tools.core.system.spawn import caller_environment

    command = _command(words)
    spec = JobSpec(command[0], command, caller_environment(), call.rules)
    began = time.monotonic()
    store = open_store(store_url(store_option))
    try:
        lock = store.lock(name, call.shared, call.slots, call.wait, public=True)
        if lock is None:
            return _turn_away(call, store, name)
        try:
            _tell_wait(call, began)
            wrapper = Wrapper(spec, store, lock.fds if call.inherited else ())
            wrapper.start()
            return wrapper.exit_status(wrapper.wait())
        finally:
            lock.release()
    finally:
        store.close()


def _command(words: list[str]) -> list[str]:
    if words[0] == "--" and words[1:]:
        return words[1:]
    if words[0] in ("-c", "--command"):  # as flock(1) has it
        if len(words) != 2:
            raise Failure(f"{words[0]} takes exactly one argument; quote the code")
        return [os.environ.get("SHELL") or "/bin/sh", "-c", words[1]]
    if words[0].startswith("-"):
        raise Failure(f"'{words[0]}' is not a command; options go before the lock's name")
    return words


def _lock_descriptor(call: _LockCall, options: Arguments) -> int:
    """The lock belongs to the caller's open file, and so outlasts us."""
    number = options["LOCKFILE"]
    if not (number.isascii() and number.isdigit() and len(number) < 9):
        raise Failure("missing arguments; write pp_lock LOCKFILE COMMAND, or pp_lock NUMBER for an open descriptor")
    if call.slots or call.rules.timeout:
        raise Failure("--slots and --max-time need a command")
    if store_url(options["--store"]):
        raise Failure(
            "a descriptor's lock cannot be kept in a store; give a command, or --store '' for this host alone"
        )
    began = time.monotonic()
    if options["--unlock"]:
        unlock_descriptor(int(number))
    elif not lock_descriptor(int(number), call.shared, call.wait):
        return _turn_away(call, open_store(None), os.path.realpath(f"/proc/self/fd/{number}"))
    _tell_wait(call, began)
    return 0


def _turn_away(call: _LockCall, store: Store, name: str) -> int:
    if not call.quiet:
        warn(f"{name} is held by {describe(store.holders(name))}")
    return call.busy_status


def _tell_wait(call: _LockCall, began: float) -> None:
    if call.verbose:
        warn(f"getting the lock took {time.monotonic() - began:.3f} seconds")


def _report(store_option: str | None, name: str, as_json: bool) -> int:
    store = open_store(store_url(store_option))
    try:
        holders = store.holders(name)
    finally:
        store.close()
    if as_json:
        cli.emit_json({"lock": name, "held": holders is not None, "holders": [vars(each) for each in holders or []]})
    else:
        state = "free" if holders is None else f"held by {describe(holders)}"
        cli.emit(printable(f"{name} is {state}") + "\n")
    return 0 if holders is None else BUSY
