"""What pp_cron remembers: how fast it answers, and that it does not grow."""

import subprocess
import time
from pathlib import Path

from harness import EMPTY, compare, memory_row, resident_mib

from periodic_tools.core.history.entries import LARGEST_NOTE


def start(*arguments):
    daemon = subprocess.Popen(["pp_cron", *arguments], stderr=subprocess.PIPE)
    assert b"started with" in daemon.stderr.readline()
    return daemon


def stop(daemon):
    daemon.terminate()
    daemon.communicate()


def fill_histories():
    """Each job's one real run, repeated a minute apart up to the size at which a history is shortened."""
    for note in Path("state/history").iterdir():
        lines = [line.split("\t") for line in note.read_text().splitlines()]
        runs = LARGEST_NOTE // note.stat().st_size
        note.write_text(
            "".join(
                "\t".join([kind, str(int(began) - 60 * age), *rest, f"{age:08}"]) + "\n"
                for age in reversed(range(runs))
                for kind, began, *rest, _ in lines
            )
        )


def run():
    Path("tab").write_text("".join(f"# pp_cron: run_at_start=yes\n0 3 1 1 * echo {n}\n" for n in range(1000)))
    daemon = start("--state", "state", "tab")
    for _ in range(1000):
        daemon.stderr.readline()
    time.sleep(1)
    stop(daemon)
    fill_histories()
    for report in ("--history", "--status"):
        compare(
            f"`pp_cron {report} --state`, 1,000 full histories",
            ["pp_cron", report, "--state", "state"],
            "empty",
            EMPTY,
            10,
            15,
        )
    Path("tab").write_text(Path("tab").read_text().replace("run_at_start=yes", "run_at_start=no"))
    daemon = start("--state", "state", "tab")
    time.sleep(1)
    for report in ("--history", "--status"):
        compare(f"`pp_cron {report}`, the same from the daemon", ["pp_cron", report], "empty", EMPTY, 10, 15)
    stop(daemon)

    Path("tab").write_text("".join(f"{n % 10}/10 * * * * * * echo {n}\n" for n in range(10_000)))
    daemon = subprocess.Popen(["pp_cron", "tab"], stderr=subprocess.DEVNULL)
    for seconds, label in ((40, "40 s"), (40, "80 s")):
        time.sleep(seconds)
        memory_row(f"pp_cron, 10,000 jobs that each run every 10 s, after {label}", resident_mib(daemon.pid), 35)
    stop(daemon)
