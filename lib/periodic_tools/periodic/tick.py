"""One call of periodic that may change things: take the run lock, run or mark parts, let go, and tell.

Locks are taken from the outside in, and never waited for: the config's run lock, any other run
lock, and then each part's own while it runs. They are released in the opposite order. The last
alerts are awaited only after that, so a slow monitor does not keep the next tick out.

A tick with nothing to run or tell has no workshop, and a signal simply kills it. Once there is
one, only the loop hears signals, so every call to the store goes through its clerk.

The exit status is the first of these that applies: death by the signal that stopped us; 1 if a
part failed or the run was cut short; BUSY if someone else had a lock; 0.
"""

import os
import time

from periodic_tools.core.errors import BUSY, Failure, as_failure, tell, warn
from periodic_tools.core.store import open_store
from periodic_tools.periodic.log import TickLog, prune_logs
from periodic_tools.periodic.parts import BROKEN_LINK, NOT_EXECUTABLE
from periodic_tools.periodic.plan import NoSuchPart, Plan
from periodic_tools.periodic.screen import Screen
from periodic_tools.periodic.tally import Tally
lazy from periodic_tools.core.history.entries import MARKED, Entry, History
lazy from periodic_tools.core.jobs.result import LATER, OK, SKIPPED
lazy from periodic_tools.core.jobs.tail import last_lines
lazy from periodic_tools.core.store.base import Lock, Store
lazy from periodic_tools.core.store.holders import describe
lazy from periodic_tools.core.system.loop import Callback, Loop
lazy from periodic_tools.periodic.alerts import PeriodicAlerts
lazy from periodic_tools.periodic.metrics import write_metrics
lazy from periodic_tools.periodic.sequence import PartSequence
lazy from periodic_tools.periodic.settings import PeriodicSettings
lazy from periodic_tools.periodic.task import Bench
lazy from periodic_tools.periodic.workshop import PeriodicWorkshop

_SUSPICIOUS_AGE = 86400
_TAIL_LINES = 20


class Tick:
    """Any step may fail, and the alerts then make do with what there is so far."""

    def __init__(self, settings: PeriodicSettings, now: float, loop: Loop) -> None:
        self._settings = settings
        self._now = now
        self._loop = loop
        self._log = TickLog(settings.logdir, os.fsdecode(settings.config.environment.get(b"PP_DATETIME", b"")))
        self._tally = Tally()
        self._locks: list[Lock] = []
        self._store: Store | None = None
        self._plan: Plan | None = None
        self._crew: tuple[PeriodicWorkshop, PeriodicAlerts] | None = None  # most ticks need none

    def run(self) -> int:
        """Returns periodic's exit status."""
        try:
            try:
                self._work()
            except (Failure, OSError) as error:
                if isinstance(error, NoSuchPart) or self._settings.mark_done:
                    raise
                self._note_trouble(error)
            finally:
                self._use_store(self._release_locks)
            return self._conclude()
        finally:
            if self._crew:
                workshop, _ = self._crew
                workshop.supervisor.drain()
            if self._store:
                self._store.close()

    def _use_store(self, task: Callback) -> None:
        if self._crew:
            workshop, _ = self._crew
            workshop.ask(task)
        else:
            task()

    def _release_locks(self) -> None:
        for lock in reversed(self._locks):
            lock.release()

    def _work(self) -> None:
        self._store = open_store(self._settings.store)
        plan = Plan(self._settings, self._store, self._now)
        self._plan = plan
        plan.names.prepare()
        for name in plan.names.run_locks():
            lock = plan.store.lock(name)
            if lock is None:
                _explain_busy(plan, name, same_config=not self._locks)
                self._tally.is_busy = True
                return
            self._locks.append(lock)
        plan.decide(record=True)
        is_idle = all(part.skip for part in plan.parts)
        if plan.to_mark:
            _mark_done(plan)
        else:
            self._run_parts(plan, is_idle)
        metrics_file = self._settings.metrics_file
        if metrics_file and (plan.to_mark or not is_idle or plan.store.shared or not os.path.exists(metrics_file)):
            self._use_store(lambda: write_metrics(plan))

    def _run_parts(self, plan: Plan, is_idle: bool) -> None:
        self._log.open()
        screen = Screen(self._log, tell)
        self._name_oddities(plan, screen)
        if is_idle:
            for file in plan.inventory.files:
                screen.skipped(file)
            screen.summarise({"skipped": len(plan.inventory.files)})
        else:
            workshop, alerts = self._call_crew()
            if plan.redone:
                workshop.ask(plan.make_redone_due)
            PartSequence(Bench(workshop, plan, alerts, self._tally)).run()
            while workshop.clerk.unanswered:  # the parts' locks go before the run's
                self._loop.wait()
        if not self._tally.trouble:
            self._log.flush()
        if self._settings.log_days:
            prune_logs(self._settings.logdir, self._settings.log_days)

    def _name_oddities(self, plan: Plan, screen: Screen) -> None:
        inventory = plan.inventory
        for folder in inventory.missing:
            screen.warn(f"skip {folder.path}: the folder is missing")
            self._tally.missing.append(folder.path)
        for file in inventory.files:
            if file.skip == BROKEN_LINK:
                warn(f"skip {file.path}: it is {BROKEN_LINK}")
        for file in inventory.passed_over():
            screen.skipped(file)
        if inventory.disabled:
            self._name_newly_disabled(plan, screen)

    def _name_newly_disabled(self, plan: Plan, screen: Screen) -> None:
        """An editor or a copy may have dropped the execute bit. The history remembers that we have said so."""
        parts = plan.inventory.disabled
        for part, note in zip(parts, plan.histories(parts), strict=True):
            last = History(note).last()
            if (last or part.done_keys) and not (last and last.reason == NOT_EXECUTABLE):
                screen.warn(f"{part.path} has run before, but is no longer executable")
                self._tally.disabled.append(part)
                entry = Entry(SKIPPED, time.time(), plan.periods(part.folder).start)
                entry.reason = NOT_EXECUTABLE
                plan.add_to_history(part, entry)

    def _note_trouble(self, error: Failure | OSError) -> None:
        self._tally.trouble = self._tally.trouble or as_failure(error)
        try:
            self._log.open()
        except Failure:  # the first trouble is the one to tell
            pass

    def _call_crew(self) -> tuple[PeriodicWorkshop, PeriodicAlerts]:
        if not self._crew:
            workshop = PeriodicWorkshop(self._settings, self._store, self._log, self._loop)
            self._crew = (workshop, PeriodicAlerts(workshop, self._plan, self._tally))
        return self._crew

    def _conclude(self) -> int:
        tally = self._tally
        has_news = tally.trouble or tally.disabled or (tally.missing and self._settings.alerts.channels)
        if not (self._crew or has_news):
            self._log.close()
            return BUSY if tally.is_busy else 0
        workshop, alerts = self._call_crew()
        was_cut_short = workshop.stop or tally.trouble
        try:
            self._show_outcome(workshop, was_cut_short)
            alerts.finish()
        finally:
            workshop.drain()
        try:
            self._log.close()
        except Failure:  # only a complaint about an alert is lost, and stderr has that too
            pass
        if workshop.stop and workshop.stop.status < 0:
            return workshop.stop.status
        if tally.failures or was_cut_short:
            return 1
        return BUSY if tally.is_busy else 0

    def _show_outcome(self, workshop: PeriodicWorkshop, trouble: Failure | None) -> None:
        screen = workshop.screen
        failures = self._tally.failures
        if trouble and all(ending.result.reason != str(trouble) for ending in failures):
            screen.warn(str(trouble))
        if failures and not screen.attended:
            listed = "; ".join(f"FAIL {ending.part.path} ({ending.result.reason})" for ending in failures)
            workshop.console.warn(f"{listed}; see {self._log.path}")
        for ending in failures:
            screen.show_tail(ending.part, last_lines(ending.tail, min(_TAIL_LINES, self._settings.fail_tail)))
        if self._plan and self._tally.endings:
            files = self._plan.inventory.files
            outcomes = [ending.result.outcome for ending in self._tally.endings]
            counts = {"ran": outcomes.count(OK), "failed": len(failures), "put off": outcomes.count(LATER)}
            counts["skipped"] = sum(1 for file in files if file.skip)
            counts["not reached"] = len(files) - sum(counts.values())
            screen.summarise(counts)


def _explain_busy(plan: Plan, name: str, same_config: bool) -> None:
    """An hourly tick often meets its own earlier run. Anything else could stop the work for good."""
    holders = plan.store.holders(name)
    settings = plan.settings
    by_hand = os.isatty(2) or settings.force or settings.force_from or settings.only or settings.mark_done
    if not same_config:
        warn(f"{name} is held by another config or program: {describe(holders)}")
    elif by_hand or any(holder.leftover or holder.age > _SUSPICIOUS_AGE for holder in holders or []):
        warn(f"already running: {describe(holders)}")


def _mark_done(plan: Plan) -> None:
    for part in plan.to_mark:
        lock = plan.store.lock(plan.names.part_lock(part))
        if lock is None:
            raise Failure(f"cannot mark {part.path} as done: it is running", BUSY)
        try:
            plan.store.mark_done(part.marker, part.key)
            entry = Entry(MARKED, time.time(), plan.periods(part.folder).start)
            plan.add_to_history(part, entry)
        finally:
            lock.release()
        if os.isatty(2) or plan.settings.verbose:
            warn(f"marked {part.path} as done for {part.key}")
    plan.store.replace_note(plan.names.alert_note(), b"")  # the failure has been seen to, so the next one is news
