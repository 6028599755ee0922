"""What every kind of FREQ answers. period.py has the parser."""


class Frequency:
    """A key starts with a digit and holds no space, comma or slash. No two frequencies share a key."""

    def __init__(self, name: str, label: str, follows_days: bool) -> None:
        self.name = name  # safe in a file name, and the same for equivalent spellings
        self.label = label  # as shown to people
        self.follows_days = follows_days  # each period is a whole number of local days

    def key(self, now: float) -> str:
        raise NotImplementedError

    def start(self, now: float) -> int:
        """The first second of the period that holds `now`."""
        raise NotImplementedError

    def next_start(self, now: float) -> int:
        raise NotImplementedError

    def previous_start(self, now: float) -> int:
        return self.start(self.start(now) - 1)
