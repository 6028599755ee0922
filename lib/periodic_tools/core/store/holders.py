"""Who holds a lock."""

from periodic_tools.core.calendar.duration import format_duration

_LONGEST_COMMAND = 200


class Holder:
    def __init__(self, pid: int, command: str, age: float, host: str = "", leftover: bool = False) -> None:
        self.pid = pid
        self.command = command
        self.age = age
        self.host = host
        self.leftover = leftover  # it inherited the lock from a process that has died

    def __str__(self) -> str:
        command = self.command
        if len(command) > _LONGEST_COMMAND:
            command = command[: _LONGEST_COMMAND - 3] + "..."
        place = f" on {self.host}" if self.host else ""
        origin = ", left by a process that died" if self.leftover else ""
        return f"pid {self.pid}{place} ({command}) for {format_duration(self.age)}{origin}"


def left_over(holders: list[Holder] | None) -> Holder | None:
    """The job that has the lock, if the command that started it has died."""
    return holders[0] if holders and holders[0].leftover else None


def describe(holders: list[Holder] | None) -> str:
    return "; ".join(map(str, holders or [])) or "a process that cannot be seen from here"
