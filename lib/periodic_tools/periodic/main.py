"""periodic: run each script in some folders once a day, week or month, and resume after a failure."""

from __future__ import annotations

import os
import sys
import time

from periodic_tools.core import cli
from periodic_tools.core.calendar.period import frequency_named
from periodic_tools.core.errors import Failure, warn
from periodic_tools.core.loop import Loop
from periodic_tools.core.names import xdg_folder
from periodic_tools.core.process import caller_environment
from periodic_tools.periodic.bridge import Config, SourcedConfig
from periodic_tools.periodic.settings import Settings, absolute, default_paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.periodic.plan import Plan

USAGE = """Run each script in some folders once per period, and resume after a failure.

Usage:
  periodic [options] [--force GLOB]... [--only GLOB]... [--mark-done GLOB]... [-a ARG]... [--] [SOURCE...]

SOURCE is one config file, or folders written as DIR or DIR:FREQ. FREQ is hour,
day (the default), week, month, quarter or year. Without a SOURCE, periodic.conf
is sought beside this program, in ~/.config and in /etc.

Options:
  --status          Show each part's state. Exit 1 after a failure or missing folder.
  -n, --dry-run     List what would run; with -v, also why other files would not.
  --json            Print the status or the dry run as JSON.
  --force GLOB      Run matching parts even if they are done.
  --only GLOB       Run only matching parts.
  --mark-done GLOB  Record matching parts as done, and run nothing.
  -k, --keep-going  Run the later parts after a failure.
  -j, --jobs N      Run up to N parts that share a numeric prefix together.
  -h, --help        Show this text.
  --version         Show the version.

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
_REPORTS = ("--status", "--dry-run", "--test", "--list")


def main(argv: list[str]) -> int:
    # An hourly tick has no options, and docopt would double its time.
    options = cli.parse(USAGE, argv) if any(word.startswith("-") for word in argv) else {"SOURCE": argv}
    reports = [name for name in _REPORTS if options.get(name)]
    if len(reports) > 1 or (options.get("--mark-done") and (reports or options["--force"] or options["--only"])):
        raise Failure(
            "give only one of --status, --dry-run, --test, --list and --mark-done (which takes no --force or --only)"
        )
    if options.get("--json") and reports not in (["--status"], ["--dry-run"]):
        raise Failure("--json goes with --status or --dry-run")
    now, loop = time.time(), Loop()
    path, folders = _interpret(options["SOURCE"])
    config = _start_config(path, now, loop, stdout=2 if reports else 1)
    from periodic_tools.core.records import open_store  # these load while bash works
    from periodic_tools.periodic.plan import Plan
    from periodic_tools.periodic.tick import tick

    if isinstance(config, SourcedConfig) and not config.load():
        return 0
    try:
        _follow_zone(config)
        settings = Settings(config, folders, options)
        store = open_store(settings.store)
        try:
            plan = Plan(settings, store, now)
            if not reports:
                return tick(plan, loop)
            plan.decide(record=False)
            return _report(plan, reports[0], bool(options["--json"]))
        finally:
            store.close()
    finally:
        config.close()


def _interpret(sources: list[str]) -> tuple[str | None, list[str]]:
    """The config's path, if there is one, and the folder operands."""
    if not sources:
        own = xdg_folder("XDG_CONFIG_HOME", "~/.config")
        places = [
            f"{folder}/periodic.conf"
            for folder in (os.path.dirname(sys.argv[0]) or ".", own, f"{own}/periodic", "/etc")
        ]
        found = next(filter(os.path.lexists, places), None)
        if found is None and not os.environ.get("PERIODIC_DIRS"):
            raise Failure(f"no config in {', '.join(places)}; name one, or a folder of scripts")
        return found, []
    files = [source for source in sources if os.path.exists(source) and not os.path.isdir(source)]
    if len(sources) == 1 and (files or not (os.path.isdir(sources[0]) or ":" in sources[0])):
        return sources[0], []
    for source in sources:
        if not ("/" in source or ":" in source or os.path.exists(source)):
            hint = f"DIR:{source}" if frequency_named(source) else f"--{source}" if f" --{source} " in USAGE else ""
            raise Failure(f"there is no folder '{source}'" + f"; did you mean {hint}?" * bool(hint))
    if files:
        raise Failure(f"{files[0]} is not a folder; give one config, or only folders")
    return None, sources


def _start_config(path: str | None, now: float, loop: Loop, stdout: int) -> Config:
    environment = caller_environment()
    for name in ("LOGDIR", "TIMEDIR"):
        variable = f"PERIODIC_{name}".encode()
        environment[variable] = environment.get(variable) or os.fsencode(default_paths()[name])
    if path is not None:
        return SourcedConfig(absolute(path, ""), sys.argv[0], environment, now, loop, stdout)
    for variable, layout in ((b"PP_DATE", "%Y%m%d"), (b"PP_DATETIME", "%Y%m%d_%H%M%S"), (b"PERIODIC_DAY", "%a")):
        environment[variable] = time.strftime(layout, time.localtime(now)).encode()
    return Config(environment)


def _follow_zone(config: Config) -> None:
    if (zone := config.environment.get(b"TZ")) is None:
        os.environb.pop(b"TZ", None)
    else:
        os.environb[b"TZ"] = zone
    time.tzset()


def _report(plan: Plan, kind: str, as_json: bool) -> int:
    if kind == "--status":
        from periodic_tools.periodic.status import show_status

        return show_status(plan, as_json)
    listing = plan.listing
    for folder in listing.missing:
        warn(f"skip {folder.path}: the folder is missing")
    due = [part for part in listing.files if not part.skip]
    if as_json:
        cli.emit_json([{"part": p.path, "due": not p.skip, "reason": p.skip} for p in listing.files + listing.others])
    elif kind != "--dry-run":
        cli.emit("".join(f"{p.folder.written}/{p.name}\n" for p in (due if kind == "--test" else listing.files)))
    elif plan.settings.verbose:
        files = listing.files + listing.others
        cli.emit("".join(f"skip {p.path} ({p.skip})\n" if p.skip else f"run  {p.path}\n" for p in files))
    else:
        cli.emit("".join(f"{part.path}\n" for part in due))
    return 0
