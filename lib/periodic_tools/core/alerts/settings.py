"""Who is told, and when. Each of ALERT_KEYS is a job key of pp_cron, and a PERIODIC_ variable."""

from __future__ import annotations

from periodic_tools.core.cli import one_of
from periodic_tools.core.errors import Failure

# channels.py has a function for each of these, which gets the setting's text.
CHANNEL_KEYS = ("mailto", "notify")
ALERT_KEYS = (*CHANNEL_KEYS, "mailfrom", "ping", "alert_on")


class AlertSettings:
    """Defaults are class attributes. `ping` and `notify` are secrets, so no message repeats them."""

    mailto = ""
    mailfrom = ""
    notify = ""
    ping = ""
    alert_on = "always"

    def set(self, key: str, text: str, called: str) -> None:
        text = text.strip()
        if key == "alert_on":
            text = one_of(text, called, ("always", "failure", "change"))
        elif key == "ping" and text:
            check_ping_url(text, called)
        elif key == "notify" and text:
            _check_notify_urls(text, called)
        setattr(self, key, text)

    def copy(self) -> AlertSettings:
        twin = AlertSettings()
        vars(twin).update(vars(self))
        return twin

    @property
    def has_channel(self) -> bool:
        return any(getattr(self, key, "") for key in CHANNEL_KEYS)


def check_ping_url(text: str, called: str) -> None:
    scheme, _, rest = text.partition("://")
    if scheme.lower() not in ("http", "https") or not rest or " " in text or not text.isprintable():
        raise Failure(f"{called} must be one URL that starts with https:// or http://")


def _check_notify_urls(text: str, called: str) -> None:
    from importlib.machinery import PathFinder

    if not PathFinder.find_spec("apprise"):  # importing it would take half a second
        raise Failure(
            f"{called} needs apprise; install periodic-tools with the extra [notify], or run: pip install apprise"
        )
    if not all("://" in word for word in text.split()):
        raise Failure(f"{called} must list apprise URLs, such as ntfys://ntfy.example/backups, with spaces between")
