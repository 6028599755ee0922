"""A way to have another process hold descriptors that are younger than it, without waking it.

A descriptor that is sent over a Unix socket stays open until it is received: see unix(7). The
other process only holds the receiving end. So do we, to take a message out again.

The kernel counts such descriptors by user. Once they exceed a program's own descriptor limit,
that program can send none. So keep few here.
"""

from __future__ import annotations

import os
import sys

from periodic_tools.core.shortcuts import socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_INT_SIZE = 4


class Mailbox:
    def __init__(self) -> None:
        self._sender, receiver = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.receiver = receiver.detach()
        self.count = 0

    def post(self, fd: int) -> None:
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, fd.to_bytes(_INT_SIZE, sys.byteorder))
        self._sender.sendmsg([b"."], [rights], socket.MSG_DONTWAIT)
        self.count += 1

    def discard_oldest(self, count: int) -> None:
        for _ in range(count):
            os.read(self.receiver, 1)  # a plain read closes the descriptor that comes with the byte
        self.count -= count

    def close(self) -> None:
        self._sender.close()
        os.close(self.receiver)


def receive_all(receiver: int) -> Iterator[int]:
    """For the other process, once the sender has gone."""
    from socket import recv_fds, socket

    with socket(fileno=receiver) as mailbox:
        while fds := recv_fds(mailbox, 1, 1)[1]:
            yield fds[0]
