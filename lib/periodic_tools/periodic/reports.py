"""The calls of periodic that change nothing."""

from periodic_tools.core.cli import Arguments, emit, emit_json
from periodic_tools.core.errors import Failure, warn
from periodic_tools.core.store import open_store
from periodic_tools.core.system.spawn import find_program
from periodic_tools.periodic.plan import Plan
lazy from periodic_tools.core.history.listing import most_runs
lazy from periodic_tools.periodic.past import list_runs, show_logs
lazy from periodic_tools.periodic.settings import PeriodicSettings
lazy from periodic_tools.periodic.status import show_check, show_status


def report(kind: str, settings: PeriodicSettings, options: Arguments, now: float) -> int:
    """`kind` is the option that asks for it."""
    if kind in ("--dry-run", "--check"):
        _verify_channels(settings, may_warn=kind == "--dry-run")
    store = open_store(settings.store)
    try:
        plan = Plan(settings, store, now)
        plan.decide(record=False)
        return _show(kind, plan, options)
    finally:
        store.close()


def _verify_channels(settings: PeriodicSettings, may_warn: bool) -> None:
    """A mistake must not wait to be found by the first failure."""
    for channel in settings.alerts.channels:
        variable = f"PERIODIC_{channel.key.upper()}"
        channel.verify(settings.alerts.texts[channel.key], variable)
        try:
            if channel.program and may_warn:
                find_program(channel.program, settings.config.environment)
        except Failure as failure:
            warn(f"{variable}: {failure}")


def _show(kind: str, plan: Plan, options: Arguments) -> int:
    if kind in ("--status", "--check"):
        show = show_check if kind == "--check" else show_status
        return show(plan, options["--json"])
    if kind in ("--history", "--logs"):
        if kind == "--logs":
            return show_logs(plan, options["--logs"], options["--failed"], options["--follow"])
        return list_runs(plan, most_runs(options["--last"]), options["--json"])
    _list_files(kind, plan, options["--json"])
    return 0


def _list_files(kind: str, plan: Plan, as_json: bool) -> None:
    inventory = plan.inventory
    everything = inventory.files + inventory.others
    due = [part for part in plan.parts if not part.skip]
    for folder in inventory.missing:
        warn(f"skip {folder.path}: the folder is missing")
    for folder in plan.settings.folders:
        if folder.doubt and kind == "--dry-run":
            warn(folder.doubt)
    if kind == "--list":
        emit("".join(f"{file.as_written}\n" for file in inventory.files))
    elif kind == "--test":
        if not plan.settings.regex:
            for file in inventory.passed_over():
                warn(f"skip {file.as_written}: {file.skip}")
        emit("".join(f"{part.as_written}\n" for part in due))
    elif as_json:
        emit_json([{"part": file.path, "due": not file.skip, "reason": file.skip} for file in everything])
    elif plan.settings.verbose:
        emit("".join(f"skip {f.path} ({f.skip})\n" if f.skip else f"run  {f.path}\n" for f in everything))
    else:
        emit("".join(f"{part.path}\n" for part in due))
