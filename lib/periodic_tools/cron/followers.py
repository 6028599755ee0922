"""A destination for those who watch a run through the socket: --run and --logs --follow."""

lazy from collections.abc import Callable

from periodic_tools.core.errors import BUSY, Failure
from periodic_tools.core.jobs.capture import Destination
from periodic_tools.core.jobs.result import OK, Result
lazy from periodic_tools.core.jobs.outlet import Outlet
lazy from periodic_tools.cron.control import Caller


class Followers(Destination):
    keeps_streams_apart = False

    def __init__(self) -> None:
        self.on_end: list[Callable[[], object]] = []
        self._until_start: list[Caller] = []
        self._until_end: list[Caller] = []

    def add(self, caller: Caller, to_the_end: bool) -> None:
        if to_the_end:
            self._until_end.append(caller)
            self.keeps_streams_apart = True
        else:
            self._until_start.append(caller)

    def started(self) -> None:
        while self._until_start:
            self._until_start.pop().answer({"status": 0})

    def write(self, stream: int, data: bytes) -> Outlet | None:
        crowded = None
        for caller in self._until_end:
            caller.send_output(stream, data)
            crowded = caller if caller.crowded else crowded
        return crowded

    def conclude(self, name: str, result: Result) -> None:
        for caller in self._until_start + self._until_end:
            if result.attempts:
                caller.answer({"status": status_by_hand(result), "remark": remark_by_hand(name, result)})
            elif result.status == BUSY:
                caller.refuse(Failure(f"{name} is running already", BUSY))
            else:
                caller.refuse(Failure(result.reason))
        self._until_start.clear()
        self._until_end.clear()
        for callback in self.on_end:
            callback()


def status_by_hand(result: Result) -> int:
    """What --run exits with. Unlike an alarm's status, it passes a "later" on."""
    return 0 if result.outcome == OK else result.status or 1


def remark_by_hand(name: str, result: Result) -> str:
    """What --run says at the end. A job that chose its own status has had its say."""
    return f"{name}: {result.reason}" if result.alarming and not result.is_own_exit else ""
