"""pp_lock: run a command under a lock."""

from periodic_tools.core import cli
from periodic_tools.core.errors import BUSY, Failure, printable, warn
from periodic_tools.core.records import Store, open_store

USAGE = """Run a command under a lock. Exit 75 if the lock is held.

Usage:
  pp_lock --status [--json] [--store URL] [--] LOCKFILE
  pp_lock [options] [--store URL] [--] LOCKFILE COMMAND [ARG...]

Options:
  -w, --wait DURATION    Wait this long for the lock, as in 90, 30s or 1h30m.
  -n, --nonblock         Do not wait. This is the default.
  -s, --shared           Share the lock with other shared holders.
  --slots N              Allow up to N holders at once.
  -E, --conflict-exit N  Exit with N, not 75, if the lock is held.
  -q, --quiet            Say nothing if the lock is held.
  --max-time DURATION    End the command and all it started after this long; exit 124.
  --status               Exit 0 if the lock is free, else name the holder and exit 75.
  --json                 Print the status as JSON.
  --store URL            Keep the lock in PostgreSQL; LOCKFILE is then any name.
  -h, --help             Show this text.
  --version              Show the version.
"""


def main(argv: list[str]) -> int:
    if len(argv) >= 2 and not argv[0].startswith("-"):  # no options: docopt would double our time
        return _run(Store(), argv[0], argv[1:])
    from periodic_tools.core.calendar.duration import parse_duration

    if argv and argv[0].partition("=")[0] == "--timeout":
        raise Failure("unknown option --timeout; use --wait to wait for the lock, or --max-time to limit the command")
    options = cli.parse(USAGE, argv, options_first=True)
    if options["--status"]:
        return _report(open_store(options["--store"]), options["LOCKFILE"], options["--json"])
    if options["--shared"] and options["--slots"]:
        raise Failure("--shared and --slots exclude each other")
    wait = parse_duration(options["--wait"] or "0", "--wait")
    slots = 0 if options["--slots"] is None else cli.whole_number(options["--slots"], "--slots", most=10_000)
    busy_status = cli.whole_number(options["--conflict-exit"] or str(BUSY), "--conflict-exit", 0, 255)
    max_time = parse_duration(options["--max-time"] or "0", "--max-time")
    return _run(
        open_store(options["--store"]),
        options["LOCKFILE"],
        [options["COMMAND"], *options["ARG"]],
        shared=options["--shared"],
        slots=slots,
        wait=0 if options["--nonblock"] else wait,
        max_time=max_time,
        busy_status=busy_status,
        quiet=options["--quiet"],
    )


def _run(
    store: Store,
    name: str,
    command: list[str],
    *,
    shared: bool = False,
    slots: int = 0,
    wait: float = 0,
    max_time: float = 0,
    busy_status: int = BUSY,
    quiet: bool = False,
) -> int:
    from periodic_tools.core.wrapper import run_wrapped

    if command[0] == "--" and command[1:]:
        command = command[1:]
    elif command[0] == "-c" and len(command) == 2:  # as flock(1) has it
        command = ["/bin/sh", *command]
    elif command[0].startswith("-"):
        raise Failure(f"'{command[0]}' is not a command; options go before the lock's name")
    try:
        lock = store.lock(name, shared, slots, wait)
        if lock is None:
            if not quiet:
                from periodic_tools.core.holders import describe

                warn(f"{name} is held by {describe(store.holders(name))}")
            return busy_status
        try:
            return run_wrapped(command, store, lock, max_time)
        finally:
            lock.release()
    finally:
        store.close()


def _report(store: Store, name: str, as_json: bool) -> int:
    from periodic_tools.core.holders import describe

    holders = store.holders(name)
    store.close()
    if as_json:
        cli.emit_json({"lock": name, "held": holders is not None, "holders": [vars(each) for each in holders or []]})
    else:
        cli.emit(printable(f"{name} is " + ("free" if holders is None else f"held by {describe(holders)}")) + "\n")
    return 0 if holders is None else BUSY
