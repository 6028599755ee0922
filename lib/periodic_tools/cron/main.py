"""pp_cron: a small cron daemon, fit to be PID 1."""

from __future__ import annotations

import os
import time
from datetime import datetime

from periodic_tools.core import cli
from periodic_tools.core.calendar.duration import format_duration, parse_duration
from periodic_tools.core.calendar.zones import check_tz_variable
from periodic_tools.core.errors import Failure, warn
from periodic_tools.cron.foreign_flags import translate
from periodic_tools.cron.jobfile import Reading
from periodic_tools.cron.sources import Loaded, Sources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.cli import Arguments

USAGE = """Run the jobs of crontabs, YAML task files and .rr.yaml, in the foreground.

Usage:
  pp_cron [options] [--] [PATH...]

A folder is searched for .yml and .yaml files. Any other file is a crontab.

The daemon:
  -c, --config DIR    The same as a PATH.
  --system            Crontabs have a user column, and folders hold crontabs.
  -o, --output DIR    Keep each run's stdout under this spool folder.
  --state DIR         Remember runs here, for catch_up and repeat.
  --store URL         Share the jobs with other hosts through PostgreSQL.
  -p, --port PORT     Serve /healthz, /metrics and /status on all interfaces.
  --listen HOST:PORT  Serve them on this address.
  --socket PATH       The socket for --status and --run, if there are several daemons.
  --grace DURATION    How long jobs get to end at shutdown; by default 30s.
  --overlapping       Let a job start while its last run goes on.
  --until-done        Exit when no job will run again; with 1 if any failed.
  --passthrough-logs  Pass on jobs' output as it is, without tags.
  --json              Write the log, or a report, as JSON.
  -v, --verbose       Log each start and success too.

Instead of running:
  --test              Check the files, and exit 0 or 1.
  --next N            Print the next N runs.
  --from DATE         With --next: count from this moment.
  --schedule EXPR     With --next or --test: use this schedule, and no files.
  --status            Show the jobs of the running daemon.
  --run NAME          Have the running daemon start this job now.
  -h, --help          Show this text.
  --version           Show the version.
"""


def main(argv: list[str]) -> int:
    options = cli.parse(USAGE, translate(argv))
    paths = [*filter(None, [options["--config"]]), *options["PATH"]]
    modes = [name for name in ("--test", "--next", "--status", "--run") if options[name] not in (None, False)]
    if len(modes) > 1:
        raise Failure(f"{modes[0]} and {modes[1]} exclude each other")
    if options["--from"] is not None and modes != ["--next"]:
        raise Failure("--from needs --next")
    if options["--schedule"] is not None and (paths or modes not in (["--next"], ["--test"])):
        raise Failure("--schedule needs --next or --test, and no PATH")
    if modes in (["--status"], ["--run"]):
        if paths:
            raise Failure(f"{modes[0]} takes no PATH; to choose a daemon, use --socket")
        return _ask_daemon(options)
    check_tz_variable(os.environ.get("TZ", ""))
    if not paths and options["--schedule"] is None:
        raise Failure("no PATH; name a crontab, a YAML file or a folder")
    reading = Reading(
        system=options["--system"],
        has_state=bool(options["--state"]) or options["--store"] is not None,
        shared=options["--store"] is not None,
        checking=bool(modes),
        defaults={"allow_overlap": "yes"} if options["--overlapping"] else {},
    )
    sources = Sources(paths, reading)
    loaded = sources.load(first=True)
    if modes:
        from periodic_tools.cron.preview import preview

        return preview(loaded, options)
    for message in loaded.errors:
        warn(message)
    return 1 if loaded.errors else _serve(sources, loaded, options)


def _serve(sources: Sources, loaded: Loaded, options: Arguments) -> int:
    from periodic_tools.core.loop import Loop
    from periodic_tools.cron.control import ControlServer
    from periodic_tools.cron.daemon import Daemon
    from periodic_tools.cron.log import Log
    from periodic_tools.cron.run import Runner
    from periodic_tools.cron.state import State

    loop = Loop()
    runner = Runner(loop, Log(loop, options["--json"], options["--passthrough-logs"]), options["--output"])
    state = State(options["--state"], runner.disk) if options["--state"] else None
    grace = None if options["--grace"] is None else parse_duration(options["--grace"], "--grace")
    daemon = Daemon(sources, runner, state, grace, options["--verbose"])
    if options["--store"] is not None:
        from periodic_tools.cron.fleet import Fleet

        daemon.fleet = Fleet(options["--store"], daemon)
    addresses = [options["--listen"], options["--port"] and f":{options['--port']}", *(f.address for f in loaded.files)]
    if address := next(filter(None, addresses), None):
        from periodic_tools.cron.web import serve_http

        prefix = "roadrunner_cron_" if any(file.is_roadrunner for file in loaded.files) else "pp_cron_"
        runner.log.say("info", f"serving HTTP on port {serve_http(address, daemon, prefix)}")
    control = ControlServer(daemon, options["--socket"])
    try:
        return daemon.run(loaded, options["--until-done"])
    finally:
        runner.supervisor.drain()
        control.close()


def _ask_daemon(options: Arguments) -> int:
    from periodic_tools.core.terminal import format_table, short_time
    from periodic_tools.cron.control import ask

    if options["--run"] is not None:
        ask(f"run {options['--run']}", options["--socket"])
        return 0
    status, now = ask("status", options["--socket"]), time.time()
    if options["--json"]:
        cli.emit_json(status)
        return 0

    def when(text: str | None) -> str:
        if not text:
            return "-"
        moment = datetime.fromisoformat(text).timestamp()
        return (
            time.strftime("%H:%M:%S", time.localtime(moment)) if abs(moment - now) < 3600 else short_time(moment, now)
        )

    rows = [["JOB", "LAST RESULT", "LAST START", "TOOK", "NEXT RUN", "RUNNING"]]
    for job in status["jobs"]:
        took = format_duration(job["last_duration"]) if job["last_duration"] else "-"
        next_run = when(job["next_run"]) if job["enabled"] else "disabled"
        result = (job["last_result"] or "-")[:20]
        file, _, line = os.path.basename(job["source"]).rpartition(":")
        name = job["name"] + f" (line {line})" * job["name"].startswith(f"{file}-")
        rows.append([name, result, when(job["last_start"]), took, next_run, str(job["running"] or "-")])
    cli.emit(format_table(rows, {row[1]: "green" if row[1] == "ok" else "red" for row in rows[1:] if row[1] != "-"}))
    if status["bad_files"]:
        cli.emit("\nA changed file was refused, and its last good version runs. See the log, or pp_cron --test.\n")
    return 0
