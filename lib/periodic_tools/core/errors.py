"""One error format for the suite: `program: cannot action object: cause`."""

import os
lazy import select

BUSY = 75
TIMED_OUT = 124

program = "periodic-tools"


class Failure(Exception):
    """Something that a user or the system caused. It is shown as one line."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def cannot(action: str, subject: str, error: OSError, status: int = 1) -> Failure:
    return Failure(f"cannot {action} {subject}: {error.strerror or error}", status)


def as_failure(error: Failure | OSError) -> Failure:
    """For an OSError that no one has put into words."""
    return error if isinstance(error, Failure) else cannot("use", str(error.filename or "a system resource"), error)


class attempt:
    """A context in which an OSError becomes a Failure that names the action and its object."""

    def __init__(self, action: str, subject: str) -> None:
        self.action = action
        self.subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, OSError):
            raise cannot(self.action, self.subject, error) from error


def printable(text: str) -> str:
    """The text on one line, with control characters and stray bytes escaped."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(os.fsencode(c))[2:-1] for c in text)


def without_passwords(text: str) -> str:
    return " ".join(map(without_password, text.split(" ")))


def without_password(word: str) -> str:
    """For a word that may be a database's URL or connection string."""
    scheme, separator, rest = word.partition("://")
    if separator and ":" in rest.rpartition("@")[0]:
        word = f"{scheme}://***@{rest.rpartition('@')[2]}"
    at = word.lower().find("password")
    return word if at < 0 or "=" not in word[at:] else word[:at] + "password=***"


def error_line(message: object) -> bytes:
    return os.fsencode(f"{program}: {printable(without_passwords(str(message)))}\n")


def write_all(fd: int, data: bytes | bytearray | memoryview) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:  # another process made our shared output non-blocking
            select.select([], [fd], [])


def tell(data: bytes) -> None:
    """Write to stderr. A broken stderr must not stop the work."""
    try:
        write_all(2, data)
    except OSError:
        pass


def warn(message: object) -> None:
    tell(error_line(message))
