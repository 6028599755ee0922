"""The program that channels.py runs to reach a server. The request is JSON on stdin.

On failure it prints the cause and exits 1. The URL is a secret, and libraries repeat it in
their messages, so the cause is made of numbers and fixed names alone.
"""

import base64
import json
import os
import signal
import sys
from urllib.parse import unquote_to_bytes, urlsplit
lazy import socket
lazy import ssl
lazy from urllib.error import HTTPError
lazy from urllib.request import Request, urlopen

lazy import apprise

_TIMEOUT = 5
_LONGEST_VERIFY = 30


def _ping() -> str:
    request = json.loads(sys.stdin.buffer.readline())
    url = urlsplit(request["url"])
    login, _, host = url.netloc.rpartition("@")
    path = f"{url.path.rstrip('/')}/{request['event']}"
    query = "&".join(filter(None, [url.query, f"rid={request['rid']}"]))
    address = url._replace(netloc=host, path=path, query=query, fragment="").geturl()
    post = Request(address, sys.stdin.buffer.read(), {"Content-Type": "text/plain", "User-Agent": "periodic-tools"})
    if login:
        post.add_unredirected_header("Authorization", f"Basic {base64.b64encode(unquote_to_bytes(login)).decode()}")
    try:
        with urlopen(post, timeout=_TIMEOUT) as answer:
            status = answer.status
    except HTTPError as refusal:
        status = refusal.code
    return "" if status in (200, 201) else f"it answered with HTTP status {status}"


def _notify() -> str:
    request = json.load(sys.stdin)
    services = apprise.Apprise()
    if not services.add(request["url"]):
        return "apprise does not understand it"
    kind = apprise.NotifyType.FAILURE if request["alarming"] else apprise.NotifyType.SUCCESS
    sent = services.notify(request["body"], request["title"], kind, body_format=apprise.NotifyFormat.TEXT)
    return "" if sent else "the service cannot be reached, or refused the message"


def _verify() -> str:
    """A hang must not stop pp_cron's reloads. It ends in silence, since it is no reason to refuse the jobs."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.alarm(_LONGEST_VERIFY)
    for number, url in enumerate(json.load(sys.stdin), 1):
        if not apprise.Apprise().add(url):
            return f"apprise does not understand URL {number}"
    return ""


def _describe(error: BaseException) -> str:
    cause = getattr(error, "reason", error)
    if isinstance(cause, ssl.SSLError):
        return f"TLS failed ({cause.reason})"
    if isinstance(cause, socket.gaierror):
        return "its host's name cannot be resolved"
    if isinstance(cause, TimeoutError):
        return f"no answer within {_TIMEOUT}s"
    if isinstance(cause, OSError) and cause.errno:
        return os.strerror(cause.errno)
    return type(error).__name__


if __name__ == "__main__":
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    try:
        problem = {"ping": _ping, "notify": _notify, "verify": _verify}[sys.argv[1]]()
    except Exception as error:
        problem = _describe(error)
    print(problem, end="")
    sys.exit(1 if problem else 0)
