"""periodic's command line."""

import gc
import os
import sys
import time

from periodic_tools.core import cli
from periodic_tools.core.errors import Failure
from periodic_tools.core.system.loop import Loop
from periodic_tools.core.system.spawn import caller_environment
from periodic_tools.periodic.bridge import Config, SourcedConfig, ToldByBash
from periodic_tools.periodic.locations import absolute, default_folders, find_config
lazy from periodic_tools.core.calendar.period import frequency_named
lazy from periodic_tools.core.history.check import or_unknown
lazy from periodic_tools.core.usage import at_most_one, check_combinations, parse

USAGE = """Run each script in some folders once per period, and resume after a failure.

Usage:
  periodic [options] [--force GLOB]... [--from GLOB]... [--only GLOB]...
           [--mark-done GLOB]... [-a ARG]... [--] [SOURCE...]

SOURCE is one config file, or folders written as DIR or DIR:FREQ. FREQ is hour,
day (the default), week, month, quarter, year, an interval such as 6h, or a cron
schedule. Without a SOURCE, periodic.conf is sought beside this program, in
~/.config and in /etc.

Options:
  --force GLOB      Run matching parts even if they are done.
  --from GLOB       Force a part and all that follow it in its folder.
  --only GLOB       Run or show only matching parts.
  --mark-done GLOB  Record matching parts as done, and run nothing.
  -k, --keep-going  Run the later parts after a failure.
  -j, --jobs N      Run up to N parts that share a numeric prefix together.
  --store URL       Keep locks, markers and history in a database.
  -h, --help        Show this text.
  --version         Show the version.

Looking, without running anything:
  --status          Show each part's state. Exit 1 if something is wrong.
  --check           Say in one line whether all is well. Exit 0, 2 or 3.
  --history         List the recent runs, newest last.
  --last N          List only this many runs.
  --logs GLOB       Print the output of a part's last run.
  --failed          Print that of its last failure instead.
  --follow          Go on printing while the part runs.
  -n, --dry-run     List what would run; with -v, also why other files would not.
  --json            Print the status, check, history or dry run as JSON.

As in run-parts:
  --test            Print the names of the parts that would run.
  --list            Print the names of all files whose names count.
  --report          Show the name and output of each part that prints something.
  -v, --verbose     Name each part on stderr before it runs.
  --regex RE        Count the names that match this extended regular expression.
  -a, --arg ARG     Pass ARG to each part.
  -u, --umask MASK  Set the umask of the parts.
  --reverse         Run each folder in reverse order.
  --exit-on-error   Stop at the first failure. This is the default.
"""
_REPORTS = ("--status", "--check", "--history", "--logs", "--dry-run", "--test", "--list")
_EXCLUDES = {"--mark-done": "--force --from --only"}
_NEEDS = {
    "--json": "--status --check --history --dry-run",
    "--last": "--history",
    "--failed": "--logs",
    "--follow": "--logs",
}
_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # an idle tick is over before the first
_DATES = {b"PP_DATE": "%Y%m%d", b"PP_DATETIME": "%Y%m%d_%H%M%S", b"PERIODIC_DAY": "%a"}


def main(argv: list[str]) -> int:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if _asks_for_check(argv):
        return or_unknown(lambda: _main(argv), argv)
    try:
        return _main(argv)
    except ToldByBash:
        return 1


def _asks_for_check(argv: list[str]) -> bool:
    """Even a command line that cannot be parsed must get a plugin's answer."""
    earlier = ["", *argv]
    return any(word == "--check" and earlier[position] not in ("-a", "--arg") for position, word in enumerate(argv))


def _main(argv: list[str]) -> int:
    options, kind = _read_options(argv)
    now = time.time()
    loop = Loop()
    path, folders = _interpret(options["SOURCE"])
    config = _start_config(path, now, loop, stdout=2 if kind else 1)
    # These load while bash works, and so does the store that most configs will ask for.
    from periodic_tools.core.store.local import markers, part_names, store  # noqa: F401
    from periodic_tools.periodic.settings import PeriodicSettings
    from periodic_tools.periodic.tick import Tick

    if isinstance(config, SourcedConfig) and not config.load():
        if kind == "--check":
            raise Failure(f"{config.path} ends the run with exit 0")
        return 0
    try:
        _follow_zone(config)
        settings = PeriodicSettings(config, folders, options)
        if not kind:
            return Tick(settings, now, loop).run()
        from periodic_tools.periodic.reports import report

        return report(kind, settings, options, now)
    finally:
        config.close()


def _read_options(argv: list[str]) -> tuple[cli.Arguments, str | None]:
    """All the options, and the one that asks for a report, if any does."""
    if not any(word.startswith("-") for word in argv):  # an hourly tick has none, and docopt would double its time
        return {"SOURCE": argv}, None
    options = parse(USAGE, argv)
    mode = at_most_one(options, *_REPORTS, "--mark-done")
    check_combinations(options, _EXCLUDES, _NEEDS)
    return options, mode if mode in _REPORTS else None


def _interpret(sources: list[str]) -> tuple[str | None, list[str]]:
    """The config's path, if there is one, and the folder operands."""
    if not sources:
        return find_config(), []
    files = [source for source in sources if os.path.exists(source) and not os.path.isdir(source)]
    if len(sources) == 1 and (files or not (os.path.isdir(sources[0]) or ":" in sources[0])):
        return sources[0], []
    for source in sources:
        if not ("/" in source or ":" in source or os.path.exists(source)):
            raise Failure(f"there is no folder '{source}'{_hint(source)}")
    if files:
        raise Failure(f"{files[0]} is not a folder; give one config, or only folders")
    return None, sources


def _hint(word: str) -> str:
    if frequency_named(word):
        return f"; did you mean DIR:{word}?"
    if word.endswith(".sh"):
        return f"; to choose a part, write --only {word}"
    return f"; did you mean --{word}?" if f" --{word} " in USAGE else ""


def _start_config(path: str | None, now: float, loop: Loop, stdout: int) -> Config:
    environment = caller_environment()
    for name, default in default_folders().items():
        if not environment.get(name.encode()):
            environment[name.encode()] = os.fsencode(default)
    if path is not None:
        return SourcedConfig(absolute(path, ""), sys.argv[0], environment, now, loop, stdout)
    for variable, layout in _DATES.items():
        environment[variable] = time.strftime(layout, time.localtime(now)).encode()
    return Config(environment)


def _follow_zone(config: Config) -> None:
    for name in (b"TZ", b"TZDIR"):
        if name in config.environment:
            os.environb[name] = config.environment[name]
        else:
            os.environb.pop(name, None)
    time.tzset()
