"""A way to have another process hold descriptors that are younger than it, without waking it.

A descriptor that is sent over a Unix socket stays open until it is received: see unix(7). The
other process only holds the receiving end. So do we, to take a message out again.

The kernel counts such descriptors by user. Once they exceed a program's own descriptor limit,
that program can send none. So a mailbox takes only a few.
"""

import os
import sys
lazy from collections.abc import Collection

from periodic_tools.core.shortcuts import socket

MOST_POSTED = 32
_INT_SIZE = 4


class Mailbox:
    def __init__(self) -> None:
        self._sender, receiver = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.receiver = receiver.detach()
        self._has_message = False

    def replace(self, fds: Collection[int]) -> None:
        """The new message comes before the old one goes, so what is in both is held throughout."""
        numbers = b"".join([fd.to_bytes(_INT_SIZE, sys.byteorder) for fd in fds])
        self._sender.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, numbers)])
        if self._has_message:
            os.read(self.receiver, 1)  # a plain read closes the descriptors that come with the byte
        self._has_message = True

    def close(self) -> None:
        self._sender.close()
        os.close(self.receiver)


def receive(receiver: int) -> list[int]:
    """For the other process, once the sender has gone: the newest message."""
    from socket import recv_fds, socket

    fds: list[int] = []
    with socket(fileno=receiver) as mailbox:
        while True:
            data, newer, _, _ = recv_fds(mailbox, 1, MOST_POSTED)
            if not data:
                return fds
            for fd in fds:
                os.close(fd)
            fds = newer
