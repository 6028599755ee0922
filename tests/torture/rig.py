"""Shared by the fault campaign: its size, jobs that keep a diary, and the list of broken promises.

The campaign never trusts a command's own account. Each attempt of a job writes its start and its end to the file
`events`, under a token of its own, and prints that token first and last. The checks compare what a command later
treats as done with that diary.
"""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

SCALE = float(os.environ.get("SCALE") or 1)
SEED = int(os.environ.get("SEED") or 1)
BASIC_OPTIONS = bool(os.environ.get("BASIC_OPTIONS"))  # draw only what version 0.1 has too

JOB = """#!/bin/{shell}
cd "$SITE"
read -r token </proc/sys/kernel/random/uuid
note() {{ read -r now _ </proc/uptime; echo "$1 {name} $token $now ${{PP_SCHEDULED_AT:--}}" >>events; }}
exec 9>>busy.{name}
flock -n 9 || echo {name} >>overlaps
{before}
note start
echo "<first $token>" || exit 1
{work}
echo "<last $token>" || exit 1
note end
exit {status}
"""
FIRST_TIME = "[ ! -e tried.{name} ] && : >tried.{name}"
KINDS = {
    "quick": {},
    "slow": {"work": "sleep 0.1"},
    "long": {"work": "sleep 1.3"},
    "parent": {"work": "setsid -w sleep 0.3; :"},
    "polite": {"before": "trap 'exit 0' HUP INT QUIT TERM", "work": "sleep 0.1 || exit 0"},
    "loud": {"work": "seq -f %099.0f 1000"},
    "reopening": {"work": "echo warning >/dev/stderr"},
    "tee": {"shell": "bash", "before": "exec > >(exec tee /dev/null 9>&-)"},
    "flaky": {"work": f"if {FIRST_TIME}; then exit 3; fi"},
    "hanging": {"work": f"if {FIRST_TIME}; then setsid sleep 3 & wait; exit 3; fi"},
    "warning": {"status": 24},
}


def scaled(count):
    return max(2, round(count * SCALE))


def write_job(site, name, kind):
    fields = {"shell": "sh", "before": "", "work": "", "status": 0} | KINDS[kind]
    fields["work"] = fields["work"].replace("{name}", name)
    site.write(f"jobs/{name}", JOB.format(name=name, **fields))


def now():
    """The jobs' clock."""
    return float(Path("/proc/uptime").read_text().split()[0])


@dataclass
class Attempt:
    name: str
    token: str
    scheduled: str
    start: float
    start_line: int
    end: float | None = None
    end_line: int | None = None

    def is_shown_in(self, output):
        return f"<first {self.token}>" in output and f"<last {self.token}>" in output


def attempts(site):
    """In the order of their starts."""
    found = {}
    for number, line in enumerate(site.lines("events")):
        event, name, token, time, scheduled = line.split()
        if event == "start":
            found[token] = Attempt(name, token, scheduled, float(time), number)
        else:
            found[token].end = float(time)
            found[token].end_line = number
    return list(found.values())


def leftover_files(site):
    temporary = [path for path in (site.path / "tmp").rglob("*") if "pp_cron-" not in str(path)]
    return temporary + list(site.path.rglob("*.pp-new"))


class Verdict:
    """The checks that failed. A trial goes on after one, so that a run shows every kind that is broken."""

    def __init__(self):
        self.story = []  # of the current trial
        self._counts = Counter()
        self._examples = {}

    def check(self, promise, holds, detail=""):
        if not holds:
            self._counts[promise] += 1
            self._examples.setdefault(promise, "\n    ".join([str(detail)[-1500:], *self.story]))

    def assert_all_held(self):
        report = [f"BROKEN {count} x: {promise}: {self._examples[promise]}" for promise, count in self._counts.items()]
        assert not report, "\n".join(report)
