"""One call of periodic that may change things: take the run lock, then run or mark parts."""

from __future__ import annotations

import os
import time

from periodic_tools.core.errors import BUSY, Failure, warn
from periodic_tools.periodic.log import Log, prune_logs
from periodic_tools.periodic.parts import BROKEN_LINK
from periodic_tools.periodic.screen import Screen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.lock import Lock
    from periodic_tools.core.loop import Loop
    from periodic_tools.periodic.plan import Plan

_SUSPICIOUS_AGE = 86400


def tick(plan: Plan, loop: Loop) -> int:
    plan.ledger.prepare()
    locks: list[Lock] = []
    try:
        for name in plan.ledger.run_locks():
            if (lock := plan.store.lock(name)) is None:
                _explain_busy(plan, name, same_config=not locks)
                return BUSY
            locks.append(lock)
        plan.decide(record=True)
        status = _mark_done(plan) if plan.to_mark else _run(plan, loop)
        metrics_file = plan.settings.metrics_file
        changed = plan.to_mark or not all(part.skip for part in plan.parts)
        if metrics_file and (changed or plan.settings.store or not os.path.exists(metrics_file)):
            from periodic_tools.periodic.metrics import write_metrics

            write_metrics(plan)
        return status
    finally:
        for lock in reversed(locks):
            lock.release()


def _explain_busy(plan: Plan, name: str, same_config: bool) -> None:
    """An hourly tick often meets its own earlier run. Anything else could stop the work for good."""
    from periodic_tools.core.holders import describe

    holders = plan.store.holders(name)
    settings = plan.settings
    by_hand = os.isatty(2) or settings.force or settings.only or settings.mark_done
    if not same_config:
        warn(f"{name} is held by another config or program: {describe(holders)}")
    elif by_hand or any(holder.leftover or holder.age > _SUSPICIOUS_AGE for holder in holders or []):
        warn(f"already running: {describe(holders)}")


def _run(plan: Plan, loop: Loop) -> int:
    settings, listing = plan.settings, plan.listing
    log = Log(settings.logdir, os.fsdecode(settings.config.environment.get(b"PP_DATETIME", b"")))
    screen = Screen(loop, log)
    for folder in listing.missing:
        screen.warn(f"skip {folder.path}: the folder is missing")
    for file in listing.files:
        if file.skip == BROKEN_LINK:
            warn(f"skip {file.path}: it is {BROKEN_LINK}")
    for file in listing.passed_over():
        screen.skipped(file)
    if all(part.skip for part in plan.parts):  # most ticks: spare them the machinery
        for file in listing.files:
            screen.skipped(file)
        screen.summarise([], 0, len(listing.files), 0)
        status = 0
    else:
        from periodic_tools.periodic.run import Run

        status = Run(plan, log, screen, loop).execute()
    if settings.log_days:
        prune_logs(settings.logdir, settings.log_days)
    log.close()
    return status


def _mark_done(plan: Plan) -> int:
    from periodic_tools.periodic import history

    for part in plan.to_mark:
        if (lock := plan.store.lock(plan.ledger.part_lock(part))) is None:
            raise Failure(f"cannot mark {part.path} as done: it is running", BUSY)
        try:
            plan.store.mark_done(part.marker, part.key)
            history.add_record(plan.store, plan.ledger.history(part), history.Record(history.MARKED, time.time()))
        finally:
            lock.release()
        if os.isatty(2) or plan.settings.verbose:
            warn(f"marked {part.path} as done for {part.key}")
    return 0
