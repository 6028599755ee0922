"""The ways to deliver news. Each turns it into jobs: what to run, and what that reads on stdin.

A delivery is a process of its own, so that a server that hangs can be timed out, and so that a
daemon does not grow by an HTTP library. Secrets travel on stdin, never as arguments.
"""

from __future__ import annotations

import os
import sys

from periodic_tools.core.errors import Failure, printable
from periodic_tools.core.jobs.spec import JobSpec, Rules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.alerts.settings import AlertSettings
    from periodic_tools.core.system.spawn import Environment

LARGEST_MAIL = 512 << 10
PING_BODY = 10_000
_NOTIFY_BODY = 3000  # chat services refuse much more
_DELIVER = [sys.executable, "-P", "-m", "periodic_tools.core.alerts.deliver"]


class News:
    def __init__(self, subject: str, *, alarming: bool, body: bytes, tail: bytes, routine: bool = False) -> None:
        self.subject = printable(subject)
        self.alarming = alarming
        self.body = body  # up to LARGEST_MAIL
        self.tail = tail  # the end of the output, for a channel that takes little
        self.routine = routine  # a success that even `alert_on=always` does not tell


def _mail(settings: AlertSettings, news: News, environment: Environment) -> list[JobSpec]:
    addresses = settings.mailto.replace(",", " ").split()
    if any(address.startswith(("-", "|")) for address in addresses):
        raise Failure(f"cannot mail {settings.mailto}: an address must not start with - or |")
    # Some mail programs obey a line that starts with ~, stop at a lone dot, or refuse a NUL.
    # s-nail also refuses bytes that are not text in its locale.
    lines = _as_text(news.body).encode().splitlines()
    text = b"".join(b" " + line + b"\n" if line[:1] == b"~" or line == b"." else line + b"\n" for line in lines)
    sender = ["-r", settings.mailfrom] if settings.mailfrom else []
    argv = ["mail", "-s", news.subject, *sender, *addresses]
    rules = Rules().but(timeout=60)
    return [JobSpec(f"mail {settings.mailto}", argv, environment, rules, variables={b"LC_ALL": b"C.UTF-8"}, stdin=text)]


def _notify(settings: AlertSettings, news: News, environment: Environment) -> list[JobSpec]:
    """A job for each URL, so that a retry does not repeat what the others have delivered."""
    body = _as_text(news.tail[-_NOTIFY_BODY:]).strip() or news.subject
    rules = Rules().but(timeout=30, retries=2, retry_delay=1)
    jobs = []
    for number, url in enumerate(settings.notify.split(), 1):
        request = _json({"url": url, "title": news.subject, "body": body, "alarming": news.alarming})
        jobs.append(JobSpec(f"notify URL {number}", [*_DELIVER, "notify"], environment, rules, stdin=request))
    return jobs


CHANNELS: dict[str, Callable[[AlertSettings, News, Environment], list[JobSpec]]] = {"mailto": _mail, "notify": _notify}


def ping_job(url: str, status: int | None, run_id: str, output: bytes, environment: Environment) -> JobSpec:
    """A Healthchecks ping: of a start if there is no status."""
    event = "start" if status is None else str(min(status, 255))
    request = _json({"url": url, "event": event, "rid": run_id}) + b"\n" + output[-PING_BODY:]
    rules = Rules().but(timeout=10, retries=1 if status is None else 2, retry_delay=1)
    return JobSpec("ping the monitor", [*_DELIVER, "ping"], environment, rules, stdin=request)


def verify_notify_urls(urls: str, called: str) -> None:
    """Ask apprise whether it knows them, and send nothing. It takes half a second."""
    import subprocess

    answer = subprocess.run([*_DELIVER, "verify"], input=_json(urls.split()), capture_output=True)
    if answer.stdout:
        raise Failure(f"{called}: {os.fsdecode(answer.stdout).strip()}")


def _json(value: object) -> bytes:
    import json  # it takes 7 ms, which a run without these alerts is spared

    return json.dumps(value).encode()


def _as_text(data: bytes) -> str:
    return data.replace(b"\0", b"").decode(errors="replace")
