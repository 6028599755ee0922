"""What a run has to tell."""

lazy from periodic_tools.core.errors import Failure
lazy from periodic_tools.core.jobs.result import Result
lazy from periodic_tools.periodic.parts import Part


class PartEnding:
    """A part that was started, or that we failed to start."""

    def __init__(self, part: Part, result: Result, tail: bytes) -> None:
        self.part = part
        self.result = result
        self.tail = tail  # the end of its output, if it failed


class Tally:
    def __init__(self) -> None:
        self.endings: list[PartEnding] = []
        self.missed: list[tuple[Part, str]] = []  # each with what it missed
        self.missing: list[str] = []  # folders
        self.disabled: list[Part] = []  # they have run before, and this tick is the first to find them so
        self.trouble: Failure | None = None  # what cut the run short, other than a part's own failure
        self.is_busy = False  # a part of an earlier run still holds its lock

    @property
    def failures(self) -> list[PartEnding]:
        return [ending for ending in self.endings if ending.result.alarming]
