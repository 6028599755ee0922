"""A destination that keeps the ends of an attempt's output in memory, for alerts and history."""

from periodic_tools.core.jobs.capture import Destination


def cut_middle(head: bytes, left_out: int, tail: bytes) -> bytes:
    return b"%s\n[... %d bytes left out ...]\n%s" % (head, left_out, tail) if left_out else head + tail


def last_lines(text: bytes, count: int) -> list[bytes]:
    return text.splitlines()[-count:] if count else []


class Tail(Destination):
    keeps_streams_apart = False

    def __init__(self, tail_size: int, head_size: int = 0) -> None:
        self.size = 0
        self._head_size = head_size
        self._tail_size = tail_size
        self._head = b""
        self._tail = bytearray()

    def begin_attempt(self, number: int) -> None:
        self.size = 0
        self._head = b""
        self._tail.clear()

    def write(self, stream: int, data: bytes) -> None:
        room = self._head_size - len(self._head)
        self.size += len(data)
        self._head += data[:room]
        self._tail += memoryview(data)[room:][-self._tail_size :]
        del self._tail[: -self._tail_size]

    def text(self) -> bytes:
        """It says where something is left out."""
        return cut_middle(self._head, self.size - len(self._head) - len(self._tail), bytes(self._tail))

    def end(self, size: int) -> bytes:
        """The last bytes, at most `tail_size` of them."""
        return (self._head + self._tail)[-min(size, self._tail_size) :]
