"""pp_cron: a small cron daemon, fit to be PID 1. This reads the command line, and chooses what to do."""

import os

from periodic_tools.core.errors import Failure, warn
from periodic_tools.core.usage import at_most_one, check_combinations, parse
from periodic_tools.core.values import one_of
from periodic_tools.cron.foreign_flags import translate
lazy from periodic_tools.core.calendar.zones import check_tz_variable
lazy from periodic_tools.core.cli import Arguments
lazy from periodic_tools.core.history.check import or_unknown
lazy from periodic_tools.core.jobs.spec import ON_STOP_CHOICES
lazy from periodic_tools.core.store import store_url
lazy from periodic_tools.cron.foreground import run_in_foreground
lazy from periodic_tools.cron.jobfile import Reading
lazy from periodic_tools.cron.preview import preview
lazy from periodic_tools.cron.reports import report
lazy from periodic_tools.cron.serve import serve
lazy from periodic_tools.cron.sources import Sources

USAGE = """Run the jobs of crontabs and YAML files, in the foreground.

Usage:
  pp_cron [options] [--] [PATH...]

A folder is searched for .yml and .yaml files. Any other file is a crontab.

The daemon:
  -c, --config DIR    The same as a PATH.
  --system            Crontabs have a user column, and folders hold crontabs.
  --state DIR         Keep history and progress here, so that they outlast a restart.
  --store URL         Keep them in a database, and share the jobs with other hosts.
  -o, --output DIR    Keep each run's stdout under this spool folder.
  -p, --port PORT     Serve /healthz, /metrics and /status on all interfaces.
  --listen HOST:PORT  Serve them on this address.
  --socket PATH       The daemon's socket, if you run several daemons.
  --grace DURATION    How long jobs get to end at shutdown; by default 30s.
  --on-stop HOW       finish: at shutdown, let jobs run for that long before TERM.
  --overlapping       Let a job start while its last run goes on.
  --until-done        Exit when no job will run again; with 1 if any failed.
  --passthrough-logs  Pass on jobs' output as it is, without tags.
  --json              Write the log, or a report, as JSON.
  -v, --verbose       Log each start and success too.

Before running:
  --test              Check the files, and exit 0 or 1.
  --next N            Print the next N runs.
  --from DATE         With --next: count from this moment.
  --schedule EXPR     With --next or --test: use this schedule, and no files.

Did it run? These ask the daemon, or with --state or --store read what it left:
  --status            Show each job's last result and next run.
  --check             Print one line; exit 2 if a job failed or is overdue.
  --history           List the recent runs. The operand, if any, is a job's name.
  --last N            With --history: this many runs; by default 1000.
  --logs NAME         Print the output of this job's last run.
  --failed            With --logs: of its last failed run.
  --follow            With --logs: show a running job's output as it comes.

Acting:
  --run NAME          Start this job now. With a PATH, run it here, with no daemon.
  --wait              With --run: show its output, and exit with its status.
  --stop NAME         End this job's run.
  --pause NAME        Skip this job's runs.
  --unpause NAME      Run it again.
  -h, --help          Show this text.
  --version           Show the version.
"""
_FILE_MODES = ("--test", "--next")
_CLIENT_MODES = ("--status", "--check", "--history", "--logs", "--run", "--stop", "--pause", "--unpause")
_EXCLUDES = {"--failed": "--follow", "--json": "--logs"}
_NEEDS = {"--from": "--next", "--last": "--history", "--failed": "--logs", "--follow": "--logs", "--wait": "--run"}


def main(argv: list[str]) -> int:
    if "--check" in argv:
        return or_unknown(lambda: _main(argv), argv)
    return _main(argv)


def _main(argv: list[str]) -> int:
    options = parse(USAGE, translate(argv), hints={"--resume": "to end a pause, write --unpause NAME"})
    paths = [*filter(None, [options["--config"]]), *options["PATH"]]
    mode = _mode(options, paths)
    if mode in _CLIENT_MODES and not (mode == "--run" and paths):
        return report(mode, options)
    return _use_files(mode, paths, options)


def _mode(options: Arguments, paths: list[str]) -> str:
    """Empty for the daemon."""
    mode = at_most_one(options, *_FILE_MODES, *_CLIENT_MODES)
    check_combinations(options, _EXCLUDES, _NEEDS)
    if options["--schedule"] is not None and (paths or mode not in _FILE_MODES):
        raise Failure("--schedule needs --next or --test, and no PATH")
    if mode == "--history" and len(paths) > 1:
        raise Failure("--history takes one job's name at most")
    if mode in _CLIENT_MODES and mode not in ("--run", "--history") and paths:
        raise Failure(f"{mode} takes no PATH; to choose a daemon, use --socket")
    return mode


def _use_files(mode: str, paths: list[str], options: Arguments) -> int:
    check_tz_variable(os.environ.get("TZ", ""))
    if not paths and options["--schedule"] is None:
        raise Failure("no PATH; name a crontab, a YAML file or a folder")
    shared = bool(store_url(options["--store"]))
    reading = Reading(
        system=options["--system"],
        has_state=bool(options["--state"] or shared or mode),
        shared=shared,
        checking=mode in _FILE_MODES,
        defaults=_job_defaults(options),
    )
    sources = Sources(paths, reading)
    loaded = sources.load(first=True)
    if mode in _FILE_MODES:
        return preview(loaded, options)
    for message in loaded.errors:
        warn(message)
    if loaded.errors:
        return 1
    if mode == "--run":
        if options["--run"] not in loaded.jobs:
            raise Failure(f"there is no job called '{options['--run']}'; --next shows the names")
        return run_in_foreground(loaded.jobs[options["--run"]], paths, options)
    return serve(sources, loaded, options)


def _job_defaults(options: Arguments) -> dict[str, str]:
    defaults = {}
    if options["--overlapping"]:
        defaults["allow_overlap"] = "yes"
    if options["--on-stop"] is not None:
        defaults["on_stop"] = one_of(options["--on-stop"], "--on-stop", ON_STOP_CHOICES)
    return defaults
