"""The ways to deliver news. Each turns it into jobs: what to run, and what that reads on stdin.

A `Channel` in CHANNELS is all that a new way needs: both commands take their settings from that list.

A delivery is a process of its own, so that a server that hangs can be timed out, and so that a
daemon does not grow by an HTTP library. Secrets travel on stdin, never as arguments.
"""

import os
import sys
lazy import json  # it takes 7 ms, which a run without these alerts is spared
lazy import subprocess
lazy from collections.abc import Iterable
lazy from importlib.machinery import PathFinder

from periodic_tools.core.errors import Failure, printable
from periodic_tools.core.jobs.spec import JobSpec, Rules
from periodic_tools.core.names import HOST, digest
lazy from periodic_tools.core.system.spawn import Environment

LARGEST_MAIL = 512 << 10
PING_BODY = 10_000
_NOTIFY_BODY = 3000  # chat services refuse much more
_DELIVER = [sys.executable, "-P", "-m", "periodic_tools.core.alerts.deliver"]


class News:
    def __init__(
        self,
        subject: str,
        *,
        alarming: bool,
        body: bytes,
        tail: bytes,
        routine: bool = False,
        one_off: bool = False,
        culprits: Iterable[str] = (),
    ) -> None:
        self.culprits = {digest(name) for name in culprits}  # what is failing: a new one is a change
        self.subject = printable(subject)
        self.alarming = alarming
        self.body = body  # up to LARGEST_MAIL
        self.tail = tail  # the end of the output, for a channel that takes little
        self.routine = routine  # a success that even `alert_on=always` does not tell
        self.one_off = one_off  # it will not come again, so it is told whatever `alert_on` says


def subject_line(program: str, alarming: bool, detail: str) -> str:
    """People filter their mail by these, so the two forms must stay as they are."""
    if alarming:
        return f"FAIL {HOST} {program}: {detail}"
    return f"ok {program} {HOST}: {detail}" if detail else f"ok {program} {HOST}"


class Channel:
    key = ""  # the setting that lists its recipients, and turns it on
    other_keys: tuple[str, ...] = ()
    separator = " "  # between recipients
    takes_body = False  # and not only the tail
    program = ""  # that it needs on the PATH

    def check(self, recipients: str, called: str) -> None:
        """At each reading of the settings, so it must be quick. `called` is the key or variable."""

    def verify(self, recipients: str, called: str) -> None:
        """A slower check, which sends nothing."""

    def jobs(self, settings: dict[str, str], news: News, environment: Environment) -> list[JobSpec]:
        raise NotImplementedError

    def explain(self, reason: str, said: str) -> str:
        """Why a job failed, from how it ended and the last that it printed."""
        return said or reason


class _Mail(Channel):
    key = "mailto"
    other_keys = ("mailfrom",)
    separator = ","
    takes_body = True
    program = "mail"

    def jobs(self, settings: dict[str, str], news: News, environment: Environment) -> list[JobSpec]:
        recipients = settings[self.key]
        addresses = recipients.replace(",", " ").split()
        if any(address.startswith(("-", "|")) for address in addresses):
            raise Failure(f"cannot mail {recipients}: an address must not start with - or |")
        # Some mail programs obey a line that starts with ~, stop at a lone dot, or refuse a NUL.
        # s-nail also refuses bytes that are not text in its locale.
        lines = _as_text(news.body).encode().splitlines()
        text = b"".join(b" " + line + b"\n" if line[:1] == b"~" or line == b"." else line + b"\n" for line in lines)
        sender = ["-r", settings["mailfrom"]] if settings.get("mailfrom") else []
        argv = [self.program, "-s", news.subject, *sender, *addresses]
        rules = Rules().but(timeout=60)
        variables = {b"LC_ALL": b"C.UTF-8"}
        return [JobSpec(f"mail {recipients}", argv, environment, rules, variables=variables, stdin=text)]

    def explain(self, reason: str, said: str) -> str:
        return f"mail ended with {reason}: {said}" if said else reason


class _Notify(Channel):
    """Its URLs are secrets, so no message repeats them."""

    key = "notify"

    def check(self, recipients: str, called: str) -> None:
        if not PathFinder.find_spec("apprise"):  # importing it would take half a second
            raise Failure(
                f"{called} needs apprise; install periodic-tools with the extra [notify], or run: pip install apprise"
            )
        if not all("://" in word for word in recipients.split()):
            raise Failure(f"{called} must list apprise URLs, such as ntfys://ntfy.example/backups, with spaces between")

    def verify(self, recipients: str, called: str) -> None:
        answer = subprocess.run([*_DELIVER, "verify"], input=_json(recipients.split()), capture_output=True)
        if answer.stdout:
            raise Failure(f"{called}: {os.fsdecode(answer.stdout).strip()}")

    def jobs(self, settings: dict[str, str], news: News, environment: Environment) -> list[JobSpec]:
        """A job for each URL, so that a retry does not repeat what the others have delivered."""
        body = _as_text(news.tail[-_NOTIFY_BODY:]).strip() or news.subject
        rules = Rules().but(timeout=30, retries=2, retry_delay=1)
        jobs = []
        for number, url in enumerate(settings[self.key].split(), 1):
            request = _json({"url": url, "title": news.subject, "body": body, "alarming": news.alarming})
            jobs.append(JobSpec(f"notify URL {number}", [*_DELIVER, "notify"], environment, rules, stdin=request))
        return jobs


CHANNELS = {channel.key: channel for channel in (_Mail(), _Notify())}


def ping_job(url: str, status: int | None, run_id: str, output: bytes, environment: Environment) -> JobSpec:
    """A Healthchecks ping: of a start if there is no status."""
    event = "start" if status is None else str(min(status, 255))
    request = _json({"url": url, "event": event, "rid": run_id}) + b"\n" + output[-PING_BODY:]
    rules = Rules().but(timeout=10, retries=1 if status is None else 2, retry_delay=1)
    return JobSpec("ping the monitor", [*_DELIVER, "ping"], environment, rules, stdin=request)


def _json(value: object) -> bytes:
    return json.dumps(value).encode()


def _as_text(data: bytes) -> str:
    return data.replace(b"\0", b"").decode(errors="replace")
