"""How many IDs one command gets. Pure.

`--batch auto` starts with one ID, since it cannot know what an ID costs, and learns from each
command that succeeds. Three things then bound a batch:

    time      it should take about a second, so that little is lost or repeated if it fails
    growth    it is at most 16 times the last, in case the first IDs were unusually quick
    fairness  it takes half of a slot's share of what is waiting, so batches shrink near the end
              and the slots finish together. It stops shrinking where starts would cost more
"""

import os

_AIM = 1.0
_NOT_WORTH_SPLITTING = 0.02  # seconds
_GROWTH = 16
_LARGEST = 1 << 15  # beyond this a start costs nothing in comparison, and memory would grow
_OVERHEAD = 9  # for each argument: its NUL and the pointer to it
_HEADROOM = 8192  # for our variables, and for the interpreter that a #! line adds
_KERNEL_MOST = 6 << 20  # whatever the stack limit is


class FixedSize:
    def __init__(self, size: int) -> None:
        self.wanted = size  # a batch that has fewer IDs may wait a moment for more

    def size(self, waiting: int, slots: int) -> int:
        return self.wanted

    def learn(self, size: int, seconds: float) -> None:
        pass


class AutoSize(FixedSize):
    def __init__(self, job_timeout: float = 0) -> None:
        super().__init__(1)
        self._aim = min(_AIM, job_timeout / 4) if job_timeout else _AIM
        self._most = 1
        self._least = 1
        self._quickest = float("inf")  # of the commands so far: at most this is the cost of a start

    def size(self, waiting: int, slots: int) -> int:
        fair = max(-(-waiting // (2 * slots)), min(self._least, waiting))
        return max(1, min(self._most, fair))

    def learn(self, size: int, seconds: float) -> None:
        per_second = size / max(seconds, 1e-6)
        reach = max(self._most, size * _GROWTH)
        self._most = max(1, min(int(per_second * self._aim), reach, _LARGEST))
        self._quickest = min(self._quickest, seconds)
        self._least = int(per_second * max(self._quickest, _NOT_WORTH_SPLITTING))


def argument_room(environment: dict[bytes, bytes]) -> int:
    """The bytes that exec has left for arguments."""
    used = bytes_needed([*environment, *environment.values()])
    return min(os.sysconf("SC_ARG_MAX"), _KERNEL_MOST) - used - _HEADROOM


def bytes_needed(arguments: list[bytes]) -> int:
    return len(b"".join(arguments)) + _OVERHEAD * len(arguments)
