"""Where each part stands, from its markers, its history and its lock. It writes nothing."""

from periodic_tools.core.errors import Failure
from periodic_tools.core.history.entries import MARKED, RUNNING, STRIP_LENGTH, Entry, History, as_dead
from periodic_tools.core.jobs.result import FAILED, LATER, MISSED, OK, SKIPPED
from periodic_tools.core.store.holders import left_over
from periodic_tools.periodic.parts import NOT_EXECUTABLE, Part
from periodic_tools.periodic.settings import STOPS_FOLDER, STOPS_NOTHING
lazy from periodic_tools.periodic.plan import Plan

# A part's state is one of these, or RUNNING, FAILED or LATER.
DONE = "done"
DUE = "due"
OVERDUE = "overdue"  # a whole period has gone by without it
BLOCKED = "blocked"  # by an earlier part's failure
DISABLED = "disabled"  # it has run before, and is not executable

ALARMING_STATES = (FAILED, OVERDUE)


class PartStanding:
    def __init__(self, part: Part, history: History, plan: Plan) -> None:
        self.part = part
        self.strip = history.strip()
        self.last = history.last_run()
        if self.last and self.last.outcome == RUNNING:
            history = self._settle(self.last, history, plan)
        success = self.last if self.last and self.last.outcome == OK else history.last(OK, MARKED)
        self.last_success = success.start + success.duration if success else None
        if not success and part.done_keys:
            self.last_success = plan.names.marked_at(part)
        self.state = self._state(history, plan)

    def _settle(self, started: Entry, history: History, plan: Plan) -> History:
        """Its last run has no result. It is running, has died, or has ended since we read its history."""
        part = self.part
        if is_running(part, plan):
            started.duration = max(0, plan.now - started.start)
            return history
        history = History(plan.histories([part])[0])
        self.strip = history.strip()
        self.last = history.last_run() or started
        if plan.store.is_done(part.marker, part.key):
            part.done_keys = [*part.done_keys, part.key]
            if self.last.outcome == RUNNING:  # we died between its marker and its history
                self.last.outcome = OK
        elif self.last.outcome == RUNNING:
            as_dead(self.last, "periodic")
            self.strip = f"{self.strip}x"[-STRIP_LENGTH:]
        return history

    def _state(self, history: History, plan: Plan) -> str:
        part = self.part
        if part.skip == NOT_EXECUTABLE:
            return DISABLED
        if self.last and self.last.outcome == RUNNING:
            return OVERDUE if self.last.start < plan.periods(part.folder).previous_start else RUNNING
        was_put_off = bool(self.last and self.last.outcome == LATER)
        if was_put_off:  # "later" does not mend a failure
            before = next((run for run in history.newest_first() if run.outcome not in (LATER, SKIPPED, MISSED)), None)
            if before and before.alarming:
                self.last = before
        if self.last and self.last.alarming:
            return FAILED
        if part.done:
            return DONE
        if plan.lacks_previous(part) and (self.last_success or 0) < plan.periods(part.folder).previous_start:
            return OVERDUE
        return LATER if was_put_off else DUE


def is_running(part: Part, plan: Plan) -> bool:
    """A lock that this user may not look at counts as held. A part that outlives periodic and its timeout fails."""
    try:
        holders = plan.store.holders(plan.names.part_lock(part))
    except Failure as failure:
        if isinstance(failure.__cause__, PermissionError):
            return True
        raise
    if orphan := left_over(holders):
        timeout = plan.settings.rules_for(part.name, part.path).timeout
        return not timeout or orphan.age <= timeout
    return holders is not None


def survey(plan: Plan, parts: list[Part]) -> list[PartStanding]:
    """`parts` are in running order. A disabled one is left out unless it has run before."""
    stops = plan.settings.failure_stops
    standings = []
    failed: Part | None = None
    for part, note in zip(parts, plan.histories(parts), strict=True):
        standing = PartStanding(part, History(note), plan)
        if failed and (stops == STOPS_NOTHING or (stops == STOPS_FOLDER and failed.folder is not part.folder)):
            failed = None
        if standing.state == FAILED:
            failed = part
        elif standing.state == DUE and failed:
            standing.state = BLOCKED
        if standing.state != DISABLED or note or part.done_keys:
            standings.append(standing)
    return standings
