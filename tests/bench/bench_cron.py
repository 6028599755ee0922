import json
import statistics
import subprocess
import time
from pathlib import Path

from harness import memory_row, resident_mib, row

STAMP = "date +%s.%N >> stamps"


def commands(jobs):
    """The same jobs, each (schedule, command), for pp_cron and for cronstable."""
    Path("tab").write_text("".join(f"{when} {what}\n" for when, what in jobs))
    entry = "  - name: j{}\n    command: {}\n    schedule: {}\n"
    entries = (entry.format(n, json.dumps(what), json.dumps(when)) for n, (when, what) in enumerate(jobs))
    Path("jobs.yaml").write_text("jobs:\n" + "".join(entries))
    return ["pp_cron", "tab"], ["cronstable", "-c", "jobs.yaml"]


def cpu_clock(pid):
    """What clock_getcpuclockid(3) gives, which Python lacks. /proc counts only in steps of 10 ms."""
    return ~pid << 3 | 2


def watch(command, seconds):
    """Its stamps, its resident MiB and its own CPU seconds."""
    Path("stamps").write_text("")
    daemon = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    time.sleep(seconds)
    assert daemon.poll() is None, command
    used = resident_mib(daemon.pid), time.clock_gettime(cpu_clock(daemon.pid))
    daemon.terminate()
    daemon.wait()
    return [float(line) for line in Path("stamps").read_text().split()], *used


def rare_jobs(count):
    return [(f"{n % 60} {n // 60 % 24} {n // 1440 + 1} * *", f"{STAMP} # {n}") for n in range(count)]


def run():
    ours, theirs = (watch(command, 20) for command in commands([("* * * * * * *", STAMP)]))
    lateness = [statistics.median(stamp % 1 for stamp in each[0]) for each in (ours, theirs)]
    row("pp_cron, one job each second: lateness", lateness[0], "cronstable", lateness[1], 0.65)
    memory_row("pp_cron, one job", ours[1], 16, f"cronstable {theirs[1]:.0f} MiB")

    lateness = []
    for command in commands([("*/5 * * * * * *", STAMP)] * 500):
        time.sleep((2.5 - time.time()) % 5)  # so that it starts and stops between bursts
        stamps = watch(command, 20)[0]
        assert len(stamps) == 2000 or command[0] != "pp_cron", f"{len(stamps)} of 2000 runs"
        lateness.append(statistics.median(stamp % 5 for stamp in stamps))
    row("pp_cron, 500 jobs at once: lateness", lateness[0], "cronstable", lateness[1], 0.7)

    ours, theirs = (watch(command, 20) for command in commands(rare_jobs(10_000)))
    memory_row("pp_cron, 10,000 jobs", ours[1], 35, f"cronstable {theirs[1]:.0f} MiB")
    row("pp_cron, 10,000 jobs: CPU in 20 s", ours[2], "cronstable", theirs[2], 0.05)
