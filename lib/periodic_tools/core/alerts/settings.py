"""Who is told, and when. Each of ALERT_KEYS is a job key of pp_cron, and a PERIODIC_ variable."""

from periodic_tools.core.alerts.channels import CHANNELS, Channel
from periodic_tools.core.errors import Failure
from periodic_tools.core.values import one_of

ALERT_KEYS = (*CHANNELS, *(key for channel in CHANNELS.values() for key in channel.other_keys), "ping", "alert_on")


class AlertSettings:
    """`ping` is a secret, so no message repeats it."""

    def __init__(self) -> None:
        self.ping = ""
        self.alert_on = "always"
        self.texts: dict[str, str] = {}  # the channels' settings, by key

    def set(self, key: str, text: str, called: str) -> None:
        text = text.strip()
        if key == "alert_on":
            self.alert_on = one_of(text, called, ("always", "failure", "change"))
        elif key == "ping":
            if text:
                check_ping_url(text, called)
            self.ping = text
        else:
            if text and key in CHANNELS:
                CHANNELS[key].check(text, called)
            self.texts = self.texts | {key: text}  # a copy may share the old one

    def copy(self) -> AlertSettings:
        twin = AlertSettings()
        twin.ping = self.ping
        twin.alert_on = self.alert_on
        twin.texts = self.texts
        return twin

    @property
    def channels(self) -> list[Channel]:
        """Those that are turned on."""
        return [channel for key, channel in CHANNELS.items() if self.texts.get(key)]

    @property
    def wants_body(self) -> bool:
        return any(channel.takes_body for channel in self.channels)


def check_ping_url(text: str, called: str) -> None:
    scheme, _, rest = text.partition("://")
    if scheme.lower() not in ("http", "https") or not rest or " " in text or not text.isprintable():
        raise Failure(f"{called} must be one URL that starts with https:// or http://")
