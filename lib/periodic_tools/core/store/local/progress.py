"""Claims and progress for a daemon that has its jobs to itself.

An ordinary job's time is served, and its run counted, as soon as it is claimed, so no crash
repeats it. For a catch_up job both wait until its run is settled, so that a crash does. Until
then, the claim is remembered here.
"""

import time
from abc import ABC, abstractmethod

from periodic_tools.core.files import replace_file
from periodic_tools.core.shortcuts import thread
from periodic_tools.core.store.local.markers import marker_text, present_key
from periodic_tools.core.store.progress import CUT_SHORT, LARGEST_LEAD, RAN, Claim, Progress, believable


class LocalProgress(ABC):
    def __init__(self) -> None:
        self._unsettled: dict[str, list[Claim]] = {}
        self._changing = thread.allocate_lock()

    @abstractmethod
    def _read(self, job: str) -> Progress | None: ...

    @abstractmethod
    def _write(self, job: str, progress: Progress, sync: bool) -> None: ...

    def of(self, job: str) -> Progress | None:
        return believable(self._read(job), time.time())

    def take_on(self, job: str, other: Progress) -> None:
        with self._changing:
            ours = self._valid(job)
            if other.served > ours.served or other.runs > ours.runs:
                further = Progress(max(ours.served, other.served), max(ours.runs, other.runs))
                self._write(job, further, sync=further.runs > 0)

    def claim(self, claim: Claim) -> None:
        if claim.won:
            return
        with self._changing:
            ours = self._valid(claim.job)
            horizon = time.time() + LARGEST_LEAD
            is_taken = any(claim.time <= each.through <= horizon for each in self._unsettled.get(claim.job, ()))
            claim.earlier_runs = ours.runs
            if is_taken or claim.time <= ours.served:
                return
            if claim.catch_up:
                self._unsettled.setdefault(claim.job, []).append(claim)
            else:
                runs = ours.runs + 1 if claim.counted else ours.runs
                self._write(claim.job, Progress(claim.through, runs), sync=claim.counted)
            claim.won = True

    def settle(self, claim: Claim, ending: str) -> None:
        serves = claim.catch_up and ending != CUT_SHORT
        is_counted = claim.counted and claim.won and not claim.catch_up
        correction = int(claim.counted and ending == RAN) - int(is_counted)
        with self._changing:
            if serves or correction:
                ours = self._valid(claim.job)
                runs = max(0, ours.runs + correction)
                self._write(claim.job, Progress(max(ours.served, claim.through), runs), sync=True)
            others = [each for each in self._unsettled.pop(claim.job, ()) if each is not claim]
            if others:
                self._unsettled[claim.job] = others

    def _valid(self, job: str) -> Progress:
        saved = self._read(job) or Progress(0, 0)
        return saved if saved.served <= time.time() + LARGEST_LEAD else Progress(0, saved.runs)


class FileProgress(LocalProgress):
    """JOB.last is a marker whose key is `SERVED:RUNS`."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def _read(self, job: str) -> Progress | None:
        served, _, runs = (present_key(f"{self._prefix}{job}.last") or "").partition(":")
        if served.isdecimal() and runs.isdecimal() and len(served) < 12:
            return Progress(int(served), int(runs))
        return None

    def _write(self, job: str, progress: Progress, sync: bool) -> None:
        replace_file(f"{self._prefix}{job}.last", marker_text(f"{progress.served}:{progress.runs}"), sync)
