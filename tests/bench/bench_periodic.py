import os
import shutil
from pathlib import Path

from harness import EMPTY, compare, elapsed, medians, memory_row, peak_mib, row, script


def config(name, count, code=""):
    for number in range(count):
        script(f"{name}/10-{number:04}.sh", f"#!/bin/sh\n{code}\n")
    state = f"PERIODIC_LOGDIR=log PERIODIC_TIMEDIR={name}.times PERIODIC_LOCKFILE=lock PERIODIC_NICE=0"
    Path(f"{name}.conf").write_text(f"PERIODIC_DIRS=({name}) {state}\n")
    return ["periodic", f"{name}.conf"]


def make_due(name):
    for marker in Path(f"{name}.times").glob("per*"):
        marker.write_text("20200101,periodic_v1\n")
    os.sync()


def fill(history):
    """With as many copies of its last run as a history holds, a day apart."""
    lines = [line.split("\t") for line in history.read_text().splitlines()[-2:]]
    text = ""
    for days_ago in range(1, 100):
        shifted = [
            [kind, str(int(start) - days_ago * 86400), *rest[:-1], f"{days_ago:08}"] for kind, start, *rest in lines
        ]
        earlier = "".join("\t".join(fields) + "\n" for fields in shifted)
        if len(earlier + text) <= 4096:
            text = earlier + text
    history.write_text(text)


def run():
    for count, most in ((10, 2.2), (1000, 4.5)):
        command = config(f"idle{count}", count)
        elapsed(command)
        compare(f"periodic, {count:,} parts, none due", command, "empty", EMPTY, most, 50)
    run_parts = ["run-parts", "--regex", r"\.sh$", "idle1000"]
    compare("periodic, 1,000 parts, all due", command, "run-parts", run_parts, 2.2, before=lambda: make_due("idle1000"))
    for history in Path("idle1000.times/.periodic/history").iterdir():
        fill(history)
    elapsed(command)
    compare("periodic --status, 1,000 full histories", [*command, "--status"], "empty", EMPTY, 10, 20)
    compare("periodic --history, 1,000 full histories", [*command, "--history"], "empty", EMPTY, 10, 20)
    (took,) = medians([[*config("stage", 8, "sleep 1"), "-j", "8"]], 3, lambda: make_due("stage"))
    row("periodic -j 8, eight 1 s parts", took, "one part", 1, 1.1)
    memory_row("periodic, a part prints 1 GB", peak_mib(config("loud", 1, "yes | head -c 1000000000")), 25)
    shutil.rmtree("log")
