"""pp_every: remember what has been done in this period."""

import os
import time

from periodic_tools.core import cli
from periodic_tools.core.calendar.period import Frequency, frequency_named, iso_time, parse_frequency
from periodic_tools.core.errors import BUSY, Failure
from periodic_tools.core.store import open_store, store_url
lazy from periodic_tools.core.calendar.dates import parse_date
lazy from periodic_tools.core.store.base import Store
lazy from periodic_tools.core.store.holders import describe
lazy from periodic_tools.core.usage import check_combinations, parse

USAGE = """Do something once per period.

Usage:
  pp_every [options] run FREQ KEYFILE COMMAND [ARG...]
  pp_every [options] (due | read | next | forget) FREQ KEYFILE
  pp_every [options] write KEY KEYFILE

  run     runs COMMAND if it is due, under a lock, and records its success.
  due     exits 0 if the work is due, and 2 if it is done this period.
  read    prints "KEY ok" if the work is due, "KEY notyet" if it is done.
  next    prints when the work is next due.
  forget  makes the work due again in this period.
  write   records that the period KEY is done.

FREQ is hour, day, week, month, quarter or year; an interval, such as 15m, 6h or
2d; or a cron schedule, such as '0 3 * * mon-fri'. An option may also stand just
after the action.

Options:
  --force           Take the work as due, even if it is done.
  --ok-status LIST  With run: these exit statuses, such as 1,24, are a success too.
  --at DATE         Take this moment as now.
  --json            Print the answer of due, read or next as JSON.
  --store URL       Keep the record in PostgreSQL; KEYFILE is then any name.
  -h, --help        Show this text.
  --version         Show the version.
"""
_ACTIONS = ("run", "due", "read", "next", "forget", "write")
_NOT_DUE = 2


class _EveryCall:
    """One command line. The defaults are those of a call without options."""

    force = False
    as_json = False
    ok_status: str | None = None
    store: str | None = None

    def __init__(self, argv: list[str]) -> None:
        self.now = time.time()
        # Without options we skip docopt, which would double our time.
        is_whole = len(argv) >= 3 and argv[0] in _ACTIONS and (argv[0] == "run") == (len(argv) > 3)
        is_plain = is_whole and not argv[1].startswith("-")
        words = argv if is_plain else self._read_options(argv)
        self.action = words[0]
        self.period = words[1]  # a frequency, or for `write` a key
        self.name = words[2]
        self.command = words[4:] if words[3:4] == ["--"] and words[4:] else words[3:]
        if self.period.startswith("-"):
            raise Failure(f"'{self.period}' is neither a frequency nor a key")
        if self.name.startswith("-"):
            raise Failure(f"options go before '{self.period}'; a name that starts with a dash needs ./ before it")
        if self.command[:1] in (["--force"], ["--ok-status"], ["--store"], ["--at"]):
            raise Failure(f"options go before '{self.period}'")
        if not self.name:
            raise Failure("the marker's name is empty")

    def _read_options(self, argv: list[str]) -> list[str]:
        _catch_slips(argv)
        options = parse(USAGE, argv, options_first=True, actions=_ACTIONS)
        self.force = options["--force"]
        self.as_json = options["--json"]
        self.ok_status = options["--ok-status"]
        self.store = options["--store"]
        check_combinations(options, excludes={}, needs={"--ok-status": "run"})
        if options["--at"] is not None:
            self.now = parse_date(options["--at"], self.now)
        action = next(each for each in _ACTIONS if options[each])
        command = [options["COMMAND"], *options["ARG"]] if action == "run" else []
        return [action, options["KEY" if action == "write" else "FREQ"], options["KEYFILE"], *command]


def main(argv: list[str]) -> int:
    call = _EveryCall(argv)
    frequency = None if call.action == "write" else parse_frequency(call.period)
    key = frequency.key(call.now) if frequency else _check_key(call.period)
    store = open_store(store_url(call.store))
    try:
        if call.action == "run":
            return _run(call, store, key)
        if call.action == "forget":
            store.check_markable(call.name)
            store.forget(call.name, key)
        elif frequency:
            return _answer(call, frequency, done=store.is_done(call.name, key) and not call.force)
        else:
            store.check_markable(call.name)
            store.mark_done(call.name, key)
        return 0
    finally:
        store.close()


def _catch_slips(argv: list[str]) -> None:
    if argv[:1] == ["write"] and len(argv) == 4 and argv[2] in ("ok", "notyet"):
        _check_key(" ".join(argv[1:3]))
    if len(argv) >= 2 and argv[0] not in _ACTIONS and not argv[0].startswith("-"):
        looks_like_frequency = frequency_named(argv[0]) or not argv[0][:1].isalpha()
        if not looks_like_frequency:
            raise Failure(f"unknown action '{argv[0]}'; use one of {', '.join(_ACTIONS)}")
        meant = "run" if len(argv) > 2 else "read"
        raise Failure(f"the action is missing; did you mean 'pp_every {meant}'?")


def _check_key(key: str) -> str:
    fix = f"pass the first word that 'pp_every read' prints, such as {time.strftime('%Y%m%d')}"
    if not key.strip():
        raise Failure(f"the key is empty; {fix}")
    if frequency_named(key):
        raise Failure(f"'{key}' is a frequency, not a key; {fix}")
    if key in ("ok", "notyet") or " " in key or "," in key or not key.isprintable() or len(key) > 200:
        raise Failure(f"'{key}' is not a key; {fix}")
    return key


def _answer(call: _EveryCall, frequency: Frequency, done: bool) -> int:
    now = call.now
    if call.as_json:
        due_at = frequency.next_start(now) if done else now
        cli.emit_json({"key": frequency.key(now), "due": not done, "next": iso_time(due_at)})
    elif call.action == "read":
        cli.emit(f"{frequency.key(now)} {'notyet' if done else 'ok'}\n")
    elif call.action == "next":
        cli.emit(iso_time(frequency.next_start(now) if done else now) + "\n")
    return _NOT_DUE if done and call.action == "due" else 0


def _run(call: _EveryCall, store: Store, key: str) -> int:
    def is_done() -> bool:
        return not call.force and store.is_done(name, key)

    name = call.name
    if is_done():
        return 0
    # Loaded before we take the lock, so that others wait less.
    from periodic_tools.core.jobs.result import OK
    from periodic_tools.core.jobs.spec import JobSpec, Rules
    from periodic_tools.core.jobs.wrapper import Wrapper
    from periodic_tools.core.system.spawn import caller_environment

    rules = Rules()
    if call.ok_status is not None:
        rules.set("ok_status", call.ok_status, "--ok-status")
    variables = {b"PP_PERIOD": os.fsencode(key), b"PP_ATTEMPT": b"1"}
    spec = JobSpec(call.command[0], call.command, caller_environment(), rules, variables=variables)
    store.check_markable(name)
    lock = store.lock(store.marker_lock(name))
    if lock is None:
        holders = store.holders(store.marker_lock(name))
        if is_done():
            return 0
        raise Failure(f"{name} is already being run by {describe(holders)}", BUSY)
    try:
        if is_done():  # another caller finished while we took the lock
            return 0
        if call.force:  # so that the next call tries again if this one fails
            store.forget(name, key)
        wrapper = Wrapper(spec, store, lock.fds)
        wrapper.start()
        mark = store.prepare_mark(name, key)
        result = wrapper.wait()
        if result.outcome == OK:
            mark.commit()
        else:
            mark.discard()
        return wrapper.exit_status(result)
    finally:
        lock.release()
