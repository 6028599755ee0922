import json
import shutil
import subprocess
import time
from pathlib import Path

from harness import EMPTY, compare, medians, memory_row, peak_mib, row


def ids(count):
    Path(f"ids{count}").write_text("".join(f"job{number}\n" for number in range(count)))
    return f"ids{count}"


def run():
    source = ids(2000)
    ours = f"pp_sched -j4 /bin/true <{source}"
    compare("pp_sched, 2,000 x /bin/true", ours, "xargs", f"xargs -P4 -n1 /bin/true <{source}", 1, 9)
    compare("the same", ours, "GNU parallel", f"parallel -j4 /bin/true <{source}", 1 / 3, 3)
    if shutil.which("rush"):
        compare("the same", ours, "rush", f"rush -j4 '/bin/true {{}}' <{source}", 1 / 1.7)
    define = "f() { :; }; export -f f; "
    xargs = f"xargs -P4 -n1 bash -c 'f \"$0\"' <{source}"
    compare("pp_sched, 2,000 function calls", f"{define}pp_sched -j4 f <{source}", "xargs", define + xargs, 1 / 2.5)
    loud = f"-j4 'yes short line of text | head -c 250000000; :' <{ids(4)} | cat"
    peer = f"parallel --line-buffer {loud}"
    compare("pp_sched, 1 GB of lines", "pp_sched " + loud.replace("-j4", "-j4 -c"), "GNU parallel", peer, 0.5, 3)
    compare(
        "the same",
        "pp_sched " + loud.replace("-j4", "-j4 -c"),
        "`--raw`",
        "pp_sched --raw " + loud.replace("-j4", "-j4 -c"),
    )
    large = ["pp_sched", "-j4", "-a", ids(200_000), "/bin/true"]
    began, peak = time.perf_counter(), peak_mib(large)
    took = time.perf_counter() - began
    row("pp_sched, 200,000 IDs, per job", took / 200_000, "at 2,000", medians([ours], 5)[0] / 2000, 1)
    memory_row("pp_sched, 200,000 IDs", peak, 20)
    Path("journal").write_text("pp_sched journal v1\n" + Path(ids(1_000_000)).read_text())
    resume = ["pp_sched", "--resume", "journal", "-a", "ids1000000", "false"]
    compare("pp_sched, resuming 1,000,000 IDs", resume, "empty", EMPTY, 200)
    late = timeout_lateness()
    assert min(late) >= 0
    row("pp_sched, the latest of 40 job timeouts", max(late), "limit", 0.02, 1)


def timeout_lateness():
    """From each job's deadline to the moment at which its shell handles TERM."""
    code = 'trap "echo $1 \\$EPOCHREALTIME; exit" TERM; sleep 9 & wait'
    argv = ["pp_sched", "-j4", "-a", ids(40), "--job-timeout=0.2", "--report=report", "-c", code]
    ended = dict(line.split() for line in subprocess.run(argv, capture_output=True, text=True).stdout.splitlines())
    jobs = map(json.loads, Path("report").read_text().splitlines())
    return [float(ended[job["id"]]) - job["start"] - 0.2 + 0.0005 for job in jobs]  # starts are rounded to 1 ms
