"""Running the due parts in order. The caller holds the run lock.

A stage is one part, or with PERIODIC_JOBS the parts of one folder that share a numeric prefix.
Each stage has a runner of its own, and the next begins when all of its parts are recorded.
"""

import os
import time

from periodic_tools.core.history.entries import MARKED, Entry, History
from periodic_tools.core.jobs.result import ALARMING, LATER, MISSED, OK, SKIPPED
from periodic_tools.core.jobs.runner import Runner
from periodic_tools.core.system.limits import affordable_slots
from periodic_tools.core.system.signals import shell_status
from periodic_tools.core.terminal import short_time
from periodic_tools.periodic.settings import STOPS_NOTHING, STOPS_RUN
from periodic_tools.periodic.task import Bench, PartTask
lazy from periodic_tools.core.errors import Failure
lazy from periodic_tools.periodic.folders import Folder
lazy from periodic_tools.periodic.parts import Part
lazy from periodic_tools.periodic.tally import PartEnding

_DESCRIPTORS_PER_PART = 7  # its lock, side file and pending marker, two pipes, and its share of spares and lifelines


class PartSequence:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._plan = bench.plan
        self._settings = bench.plan.settings
        self._workshop = bench.workshop
        self._tally = bench.tally
        self._runner: Runner | None = None
        self._slots = affordable_slots(self._settings.jobs, _DESCRIPTORS_PER_PART) if self._settings.jobs > 1 else 1
        bench.workshop.on_stop.append(self._stop)

    def run(self) -> None:
        self._lower_priority()
        self._note_missed_periods()
        try:
            self._run_folders()
        finally:
            if self._runner:
                self._runner.end_leftovers()
            self._bench.pipes.abandon_strays()

    @property
    def _is_halted(self) -> bool:
        return bool(self._workshop.stop or self._tally.trouble or self._tally.is_busy)

    def _run_folders(self) -> None:
        obstacle: PartEnding | None = None  # the part that those after it wait for
        for folder in self._settings.folders:
            if self._settings.failure_stops != STOPS_RUN:
                obstacle = None
            for stage in self._stages(folder):
                obstacle = obstacle or self._run_stage(stage)
                if self._is_halted:
                    return
                if obstacle:
                    self._note_skipped(stage, obstacle)
            self._bench.alerts.after_folder(folder)

    def _stages(self, folder: Folder) -> list[list[Part]]:
        files = [file for file in self._plan.inventory.files if file.folder is folder]
        if self._settings.jobs == 1:
            return [[file] for file in files]
        stages: list[list[Part]] = []
        last_prefix = ""
        locks: set[str] = set()  # links to one script share its lock, so they must take turns
        for file in files:
            prefix = file.name.removesuffix(file.name.lstrip("0123456789"))
            lock = self._plan.names.part_lock(file)
            if not prefix or prefix != last_prefix or lock in locks:
                stages.append([])
                locks.clear()
            stages[-1].append(file)
            locks.add(lock)
            last_prefix = prefix
        return stages

    def _run_stage(self, stage: list[Part]) -> PartEnding | None:
        """Returns a part that the later ones must wait for."""
        loop = self._workshop.loop
        due = [part for part in stage if not part.skip]
        for part in stage:
            if part.skip:
                self._workshop.screen.skipped(part)
        loop.wait(0)  # a stop signal may have come between two parts
        if not due or self._is_halted:
            return None
        earlier = len(self._tally.endings)
        self._runner = Runner(self._workshop.supervisor, self._bench.pipes, self._slots)
        for part in due:
            PartTask(part, self._bench, self._runner, has_company=len(due) > 1).submit()
        while self._runner.runs:
            loop.wait()
        return next(filter(self._is_obstacle, self._tally.endings[earlier:]), None)

    def _is_obstacle(self, ending: PartEnding) -> bool:
        if ending.result.alarming:
            return self._settings.failure_stops != STOPS_NOTHING
        return ending.result.outcome == LATER

    def _stop(self, why: Failure, grace: float) -> None:
        if self._runner:
            self._runner.stop(str(why), shell_status(why.status), grace)

    def _lower_priority(self) -> None:
        try:
            os.nice(self._settings.nice)
        except PermissionError:
            self._workshop.screen.warn(f"cannot set the nice level {self._settings.nice}: only root may raise priority")

    def _note_missed_periods(self) -> None:
        """A period in which a part failed, or waited for a failure, has had its alarm already."""
        plan = self._plan
        late = [part for part in plan.parts if not part.skip and plan.lacks_previous(part)]
        if not late:
            return
        notes = self._workshop.ask(lambda: plan.histories(late))
        for part, note in zip(late, notes, strict=True):
            previous_start = plan.periods(part.folder).previous_start
            history = History(note)
            last = history.last(OK, MARKED, SKIPPED, *ALARMING)
            seen_at = (last.scheduled or last.start) if last else plan.names.marked_at(part)
            if seen_at:
                has_missed = seen_at < previous_start
            else:  # it has never run, but may have been put off from the first
                put_off = history.last(LATER)
                has_missed = put_off is not None and (put_off.scheduled or put_off.start) <= previous_start
            if has_missed:
                reason = f"missed its period of {short_time(previous_start, plan.now)}"
                self._tally.missed.append((part, reason))
                self._workshop.log.say(f"{part.path} {reason}")
                self._add_entry(part, MISSED, previous_start, reason)

    def _note_skipped(self, stage: list[Part], obstacle: PartEnding) -> None:
        reached = {ending.part for ending in self._tally.endings[-len(stage) :]}
        for part in stage:
            if not part.skip and part not in reached:
                self._add_entry(part, SKIPPED, self._plan.periods(part.folder).start, f"waits for {obstacle.part.name}")

    def _add_entry(self, part: Part, outcome: str, scheduled: float, reason: str) -> None:
        entry = Entry(outcome, time.time(), scheduled)
        entry.reason = reason
        self._workshop.ask(lambda: self._plan.add_to_history(part, entry))
