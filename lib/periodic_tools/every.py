"""pp_every: remember what has been done this hour, day, week, month, quarter or year."""

import os
import time

from periodic_tools.core import cli
from periodic_tools.core.calendar.period import (
    frequency_named,
    iso_time,
    next_period_start,
    parse_frequency,
    period_key,
)
from periodic_tools.core.errors import BUSY, Failure, attempt
from periodic_tools.core.records import Store, open_store

USAGE = """Do something once per period.

Usage:
  pp_every [options] read FREQ KEYFILE
  pp_every [options] write KEY KEYFILE
  pp_every [options] run FREQ KEYFILE COMMAND [ARG...]
  pp_every [options] next FREQ KEYFILE

  read   prints "KEY ok" if the work is due, "KEY notyet" if it is done this period.
  write  records that the period KEY is done.
  run    runs COMMAND if it is due, under a lock, and records its success.
  next   prints when the work is next due.

FREQ is hour, day, week, month, quarter or year.

Options:
  --at DATE    Take this moment as now.
  --json       Print the answer of read or next as JSON.
  --store URL  Keep the record in PostgreSQL; KEYFILE is then any name.
  -h, --help   Show this text.
  --version    Show the version.
"""
_ACTIONS = ("read", "write", "run", "next")


def main(argv: list[str]) -> int:
    now, url, as_json = time.time(), None, False
    if len(argv) >= 3 and argv[0] in _ACTIONS and (argv[0] == "run") == (len(argv) > 3):
        action, word, name, *command = argv  # no options: docopt would double our time
    else:
        if argv[:1] == ["write"] and len(argv) == 4 and argv[2] in ("ok", "notyet"):
            _check_key(" ".join(argv[1:3]))
        if len(argv) == 2 and argv[0] in _ACTIONS and argv[1] in ("-h", "--help"):
            argv = argv[1:]
        options = cli.parse(USAGE, argv, options_first=True)
        action = next(each for each in _ACTIONS if options[each])
        word, name = options["KEY" if action == "write" else "FREQ"], options["KEYFILE"]
        command, url, as_json = [options["COMMAND"], *options["ARG"]], options["--store"], options["--json"]
        if options["--at"] is not None:
            from periodic_tools.core.calendar.dates import parse_date

            now = parse_date(options["--at"], now)
    for operand in (word, name):
        if operand.startswith("-"):
            raise Failure(f"options go before '{action}'; a name that starts with a dash needs ./ before it")
    if not name:
        raise Failure("the marker's name is empty")
    word = _check_key(word) if action == "write" else parse_frequency(word).name
    if url is None and action in ("write", "run"):
        _check_replaceable(name)
    store = open_store(url)
    try:
        if action == "run":
            return _run(store, name, period_key(word, now), command, in_files=url is None)
        if action == "write":
            store.mark_done(name, word)
        else:
            _answer(action, word, store.is_done(name, period_key(word, now)), now, as_json)
        return 0
    finally:
        store.close()


def _check_key(key: str) -> str:
    fix = "pass the first word that 'pp_every read' prints, such as " + period_key("day", time.time())
    if not key.strip():
        raise Failure(f"the key is empty; {fix}")
    if frequency_named(key):
        raise Failure(f"'{key}' is a frequency, not a key; {fix}")
    if key in ("ok", "notyet") or " " in key or "," in key or not key.isprintable() or len(key) > 200:
        raise Failure(f"'{key}' is not a key; {fix}")
    return key


def _check_replaceable(path: str) -> None:
    """A damaged marker may be replaced, but not a script or data that was named by mistake."""
    if os.path.isfile(path):
        with attempt("read", path), open(path, "rb") as file:
            text = file.read(8192).strip(b"\0").strip()
        is_other_text = b"\n" in text and text.isascii() and b"periodic_v" not in text
        if text.startswith(b"#!") or is_other_text or len(text) > 4096:
            raise Failure(f"{path} is not a marker, and would be overwritten; name a file that does not exist yet")


def _answer(action: str, frequency: str, done: bool, now: float, as_json: bool) -> None:
    key = period_key(frequency, now)
    if action == "read" and not as_json:
        cli.emit(f"{key} {'notyet' if done else 'ok'}\n")
        return
    due_at = iso_time(next_period_start(frequency, now) if done else now)
    if as_json:
        cli.emit_json({"key": key, "due": not done, "next": due_at})
    else:
        cli.emit(due_at + "\n")


def _run(store: Store, name: str, key: str, command: list[str], in_files: bool) -> int:
    if store.is_done(name, key):
        return 0
    from periodic_tools.core.durable import make_folder
    from periodic_tools.core.wrapper import run_wrapped

    if command[0] == "--" and command[1:]:
        command = command[1:]
    # The marker itself is replaced on each write, so it cannot carry the lock.
    lock_name = (os.path.realpath(name) if in_files and os.path.islink(name) else name) + ".lock"
    if in_files:
        folder = os.path.dirname(lock_name) or "."
        make_folder(folder)
        if not os.access(folder, os.W_OK):  # or the work would be repeated at every call
            raise Failure(f"cannot write {name}: its folder is not writable")
    lock = store.lock(lock_name)
    if lock is None:
        from periodic_tools.core.holders import describe

        holders = store.holders(lock_name)
        if store.is_done(name, key):
            return 0
        raise Failure(f"{name} is already being run by {describe(holders)}", BUSY)
    try:
        if store.is_done(name, key):  # another caller finished while we took the lock
            return 0
        status = run_wrapped(command, store, lock)
        if status == 0:
            store.mark_done(name, key)
        return status
    finally:
        lock.release()
