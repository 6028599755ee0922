"""Where jobs' pipes come from, and who reads them when we no longer do.

A writer whose pipe has no reader dies of SIGPIPE. Two kinds of writer outlive us:

    a daemon that a job left   Its pipe is a stray. We hand that to a cat before we exit
    a job, if we are killed    An heir holds each pipe too, and then hands it to a cat

An heir can hold only pipes that are older than it. So pipes are made a few at a time, as a
stock with one heir. Each is used once, since a job may leave a process behind that has it open
for reading. A stock is given up when it is spent, or when no job runs.

The work matters more than this care. For a while after a shortage, pipes have no heir.
"""

from __future__ import annotations

import os
import sys
import time

from periodic_tools.core.errors import Failure
from periodic_tools.core.system.heir import Heir, run_module
from periodic_tools.core.system.spawn import spawn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.core.system.loop import Callback, Loop, Timer

_SMALLEST_STOCK = 4
_LARGEST_STOCK = 32
_SHARE_OF_DESCRIPTORS = 32  # idle pipes take at most one in so many
_UNUSED_LIFE = 0.25
_THRIFTY_TIME = 60
_COPY_OR_DROP = ["sh", "-c", "cat || exec cat >/dev/null"]  # a full disk or a lost reader must not kill the writer


class _Stock:
    def __init__(self, size: int, duty: list[str], output: int) -> None:
        self.idle: list[int] = []  # readers
        self.lent = 0
        try:
            for _ in range(size):
                reader, writer = os.pipe()
                os.close(writer)
                self.idle.append(reader)
            self.heir = Heir([*duty, *map(str, self.idle)], self.idle, output)
        except (Failure, OSError):
            self.close_idle()
            raise

    def close_idle(self) -> None:
        while self.idle:
            os.close(self.idle.pop())


class Pipes:
    """One serves all the runners of a command."""

    def __init__(self, loop: Loop, stray_output: dict[int, int] | None = None) -> None:
        """`stray_output` says, by stream, where daemons write after we have gone; by default nowhere."""
        self.loop = loop
        self.strays: set[Callback] = set()  # for each, what makes it call `hand_over`
        # Not stdout, which may be data. An heir cannot keep lines whole, nor jobs apart.
        self._heirs_output = 2
        self._heirs_duty = run_module(__name__)
        self._stray_output = stray_output or {}
        self._stocks: list[_Stock] = []  # only the last has idle pipes
        self._stock_size = _SMALLEST_STOCK
        self._lenders: dict[int, _Stock] = {}  # by reader
        self._thrifty_until = 0.0
        self._next_look: Timer | None = None

    def make(self) -> tuple[int, int]:
        """A reader and a writer."""
        if time.monotonic() >= self._thrifty_until:
            try:
                return self._lend()
            except (Failure, OSError):
                self._be_thrifty()
        return os.pipe()

    def take_back(self, reader: int) -> None:
        """No writer is left."""
        os.close(reader)
        self._end_loan(reader)

    def hand_over(self, reader: int, stream: int) -> None:
        self._end_loan(reader)
        _leave_to_cat(reader, self._stray_output.get(stream))

    def relieve_shortage(self) -> None:
        self.close()
        self._be_thrifty()

    def close(self) -> None:
        """Let go of all that no running job needs. Pipes may still be made afterwards."""
        for abandon in list(self.strays):
            abandon()
        self._give_up([stock for stock in self._stocks if not stock.lent])

    def _lend(self) -> tuple[int, int]:
        stock = self._stocks[-1] if self._stocks and self._stocks[-1].idle else self._add_stock()
        writer = os.open(f"/proc/self/fd/{stock.idle[-1]}", os.O_WRONLY)
        reader = stock.idle.pop()
        stock.lent += 1
        self._lenders[reader] = stock
        return reader, writer

    def _end_loan(self, reader: int) -> None:
        if stock := self._lenders.pop(reader, None):
            stock.lent -= 1
            if not (stock.lent or stock.idle):
                self._give_up([stock])
            if not (self._lenders or self._next_look):
                self._next_look = self.loop.after(_UNUSED_LIFE, self._rest_if_unused)

    def _add_stock(self) -> _Stock:
        self._stocks.append(_Stock(self._stock_size, self._heirs_duty, self._heirs_output))
        if 2 * self._stock_size <= min(_LARGEST_STOCK, os.sysconf("SC_OPEN_MAX") // _SHARE_OF_DESCRIPTORS):
            self._stock_size *= 2
        return self._stocks[-1]

    def _rest_if_unused(self) -> None:
        self._next_look = None
        if not self._lenders:
            self._give_up(list(self._stocks))
            self._stock_size = _SMALLEST_STOCK

    def _be_thrifty(self) -> None:
        self._thrifty_until = time.monotonic() + _THRIFTY_TIME
        self._give_up([stock for stock in self._stocks if not stock.lent])
        for stock in self._stocks:
            stock.close_idle()

    def _give_up(self, stocks: list[_Stock]) -> None:
        for stock in stocks:
            self._stocks.remove(stock)
            stock.close_idle()
            stock.heir.dismiss()


def pass_on(numbers: list[str]) -> None:
    """The heir's duty, for the readers that it has held."""
    readers = list(map(int, numbers))
    for reader in readers:
        os.set_inheritable(reader, False)
    for reader in readers:
        _leave_to_cat(reader, 1)


def _leave_to_cat(reader: int, output: int | None) -> None:
    try:
        os.set_blocking(reader, True)
        with open(os.devnull, "wb") as null:
            fds = {0: reader, 1: null.fileno() if output is None else output, 2: null.fileno()}
            spawn(["cat"] if output is None else _COPY_OR_DROP, {}, fds, session=True)
    except (Failure, OSError):  # not even a cat can be had
        pass
    os.close(reader)


if __name__ == "__main__":
    pass_on(sys.argv[1:])
