"""Shared by the fault campaign. SCALE=1 is the whole of it; `make test` runs a slice."""

import os
import signal
import subprocess
import time
from pathlib import Path

SCALE = float(os.environ.get("SCALE") or 1)
SEED = int(os.environ.get("SEED") or 1)
# Notes its start and end, and notes it if it meets itself.
JOB = """#!/bin/sh
trap "" PIPE  # it outlives a killed pp_sched, which was reading its output
id=${1:-${0##*/}}
mkdir "$WORK/busy.$id" || echo "$id" >>"$WORK/overlaps"
echo "$id" >>"$WORK/started"
echo output of "$id"
echo "$id" >>"$WORK/ended"
rmdir "$WORK/busy.$id"
"""
IDS = ["a.sh", "b.sh", "c.sh", "d.sh"]


def scaled(count):
    return max(2, round(count * SCALE))


class Site:
    """A folder with jobs, and the processes that were started in it."""

    def __init__(self, path):
        self.path = Path(path)
        for folder in ("parts", "tmp", "state"):
            (self.path / folder).mkdir(parents=True)
        for name in ("job", *(f"parts/{id}" for id in IDS)):
            (self.path / name).write_text(JOB)
            (self.path / name).chmod(0o755)
        (self.path / "ids").write_text("\n".join(IDS))
        settings = "PERIODIC_LOGDIR=state/log PERIODIC_TIMEDIR=state/times PERIODIC_LOCKFILE=state/lock PERIODIC_NICE=0"
        (self.path / "conf").write_text(f"PERIODIC_DIRS=(parts:year) {settings}\n")
        self.variables = {"WORK": str(path), "TMPDIR": f"{path}/tmp", "XDG_RUNTIME_DIR": f"{path}/tmp"}

    def start(self, argv, **options):
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(argv, cwd=self.path, env=os.environ | self.variables, **quiet | options)

    def lines(self, name):
        return (self.path / name).read_text().splitlines() if (self.path / name).exists() else []

    def processes(self):
        found = []
        for environ in Path("/proc").glob("[0-9]*/environ"):
            try:
                if f"WORK={self.path}".encode() in environ.read_bytes().split(b"\0"):
                    found.append(int(environ.parent.name))
            except OSError:
                continue
        return found

    def assert_clean(self):
        deadline = time.monotonic() + 5
        while (left := self.processes()) and time.monotonic() < deadline:
            time.sleep(0.01)
        for pid in left:
            os.kill(pid, signal.SIGKILL)
        assert not left
        assert not self.lines("overlaps")
        assert not list(self.path.rglob("*.pp-new"))
        assert not [path for path in (self.path / "tmp").rglob("*") if not path.name.startswith("pp_cron-")]
