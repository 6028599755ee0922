"""Mail through mail(1)."""

from __future__ import annotations

import os

from periodic_tools.core.errors import Failure, printable, write_all
from periodic_tools.core.process import describe_exit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.process import Environment
    from periodic_tools.core.supervisor import Supervisor

LARGEST_BODY = 512 << 10
_TIMEOUT = 60


def cut_middle(head: bytes, left_out: int, tail: bytes) -> bytes:
    return b"%s\n[... %d bytes left out ...]\n%s" % (head, left_out, tail) if left_out else head + tail


def excerpt(fd: int, start: int) -> bytes:
    """A file from `start` on, without its middle if it is huge."""
    size, half = os.fstat(fd).st_size, LARGEST_BODY // 2
    tail_start = max(start + half, size - half)
    return cut_middle(os.pread(fd, half, start), tail_start - start - half, os.pread(fd, half, tail_start))


def send_mail(
    supervisor: Supervisor,
    environment: Environment,
    recipients: str,
    subject: str,
    body: bytes,
    on_done: Callable[[str | None], object],
) -> None:
    """Call back with None once the mail is handed over, or with what went wrong."""
    addresses = recipients.replace(",", " ").split()
    # Some mail programs obey a line that starts with ~, stop at a lone dot, or refuse a NUL.
    lines = body.replace(b"\0", b"").splitlines()
    text = b"".join(b" " * (line[:1] == b"~" or line == b".") + line + b"\n" for line in lines)
    message, complaints = os.memfd_create("mail"), os.memfd_create("mail-errors")

    def finish(problem: str | None) -> None:
        os.close(message)
        os.close(complaints)
        on_done(problem and f"cannot mail {recipients}: {problem}")

    def exited(code: int) -> None:
        said = os.fsdecode(os.pread(complaints, 300, 0)).strip()
        finish(f"mail ended with {describe_exit(code)}{said and ': '}{said}" if code else None)

    try:
        if any(address.startswith(("-", "|")) for address in addresses):
            raise Failure("an address must not start with - or |")
        write_all(message, text)
        os.lseek(message, 0, os.SEEK_SET)
        argv = ["mail", "-s", printable(subject), *addresses]
        supervisor.start(argv, environment, {0: message, 1: complaints, 2: complaints}, exited, timeout=_TIMEOUT)
    except (Failure, OSError) as problem:
        finish(str(problem))
