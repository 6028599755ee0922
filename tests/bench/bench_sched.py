import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from harness import EMPTY, compare, medians, memory_row, peak_mib, row

QUARTER_GIGABYTE = "'yes short line of text | head -c 250000000; :'"


def ids(count):
    with open(f"ids{count}", "w") as file:
        file.writelines(f"job{number}\n" for number in range(count))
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
    loops = "for loop in 1 2 3 4; do for ((i = 0; i < 500; i++)); do (f); done & done; wait"
    compare("the same, by four bare bash loops", define + loops, "xargs", define + xargs)
    loud = f"-j4 {QUARTER_GIGABYTE} <{ids(4)} | cat"
    peer = f"parallel --line-buffer {loud}"
    compare("pp_sched, 1 GB of lines", "pp_sched " + loud.replace("-j4", "-j4 -c"), "GNU parallel", peer, 0.5, 3)
    compare(
        "the same",
        "pp_sched " + loud.replace("-j4", "-j4 -c"),
        "`--raw`",
        "pp_sched --raw " + loud.replace("-j4", "-j4 -c"),
    )
    large = ["pp_sched", "-j4", "-a", ids(200_000), "/bin/true"]
    small = medians([ours], 3)  # before and after, since the machine's speed drifts
    began, peak = time.perf_counter(), peak_mib(large)
    took = time.perf_counter() - began
    small += medians([ours], 3)
    row("pp_sched, 200,000 IDs, per job", took / 200_000, "at 2,000", sum(small) / 2 / 2000, 1)
    memory_row("pp_sched, 200,000 IDs", peak, 20)
    Path("journal").write_text("pp_sched journal v1\n" + Path(ids(1_000_000)).read_text())
    resume = ["pp_sched", "--resume", "journal", "-a", "ids1000000", "false"]
    compare("pp_sched, resuming 1,000,000 IDs", resume, "empty", EMPTY, 200)
    late = timeout_lateness()
    assert min(late) >= 0
    row("pp_sched, the latest of 40 job timeouts", max(late), "limit", 0.02, 1)
    many_ids_to_a_command()
    placeholders = f"pp_sched -j2 /bin/true {{}} {{.}} {{/}} <{source}"
    compare("pp_sched, 2,000 x three placeholders", placeholders, "xargs", f"xargs -P2 -n1 /bin/true <{source}", 1, 9)
    expiring = f"pp_sched -j450 --job-timeout 0.5 -a {ids(1350)} -- sh -c 'exec sleep 9' 2>/dev/null; [ $? = 123 ]"
    row("pp_sched, 1,350 timeouts of 0.5 s at `-j450`", medians([expiring], 3)[0], "three rounds", 1.5)
    twins = "yes a | head -100 | pp_sched {} false 2>/dev/null; [ $? = 123 ]"
    compare("pp_sched --resume, one failing ID 100 times", twins.format("--resume twins"), "`-j1`", twins.format("-j1"))


def files(folder, count, size):
    """Makes the files, and returns the name of their list."""
    Path(folder).mkdir()
    names = [f"{folder}/file{number}" for number in range(count)]
    for name in names:
        Path(name).write_bytes(os.urandom(size))
    Path(f"{folder}.list").write_text("".join(f"{name}\n" for name in names))
    return f"{folder}.list"


def many_ids_to_a_command():
    def against_xargs(work, command, most, options="", before=None):
        ours = f"pp_sched -j2 --batch auto {options} {command}"
        compare(work, ours, "xargs", f"xargs -P2 {command}", most, 15, before)

    empty = f"md5sum <{files('empty', 20_000, 0)}"
    against_xargs("`--batch auto md5sum`, 20,000 empty files", empty, 1.1)
    bare = f"{sys.executable} {Path(__file__).with_name('bare_xargs.py')}"
    compare("the same, by `bare_xargs.py`", f"{bare} {empty}", "xargs", f"xargs -P2 {empty}", None, 15)
    against_xargs("pp_sched on the same, into a pipe", f"{empty} | cat", None)
    compare("the same", f"pp_sched -j2 --batch auto {empty}", "`parallel -X`", f"parallel -j2 -X {empty}", 1 / 3, 3)
    against_xargs("the same, 1,500 files of 200 kB", f"md5sum <{files('full', 1500, 200_000)}", 0.62)
    million = f"/bin/true <{ids(1_000_000)}"
    against_xargs("`--batch auto /bin/true`, 1,000,000 IDs", million, 1)
    resume = ("--resume batched", lambda: Path("batched").unlink(missing_ok=True))
    against_xargs("the same with `--resume`", million, 1.5, *resume)
    subprocess.run("shuf ids1000000 >shuffled", shell=True, check=True)
    against_xargs("the same, shuffled", "/bin/true <shuffled", 1.5, *resume)
    batched = ["pp_sched", "-j2", "--batch=auto", "-a", ids(10_000_000), "/bin/true"]
    memory_row("`--batch auto`, 10,000,000 IDs", peak_mib(batched), 25)


def timeout_lateness():
    """From each job's deadline to the moment at which its shell handles TERM."""
    code = 'trap "echo $1 \\$EPOCHREALTIME; exit" TERM; sleep 9 & wait'
    argv = ["pp_sched", "-j4", "-a", ids(40), "--job-timeout=0.2", "--report=report", "-c", code]
    ended = dict(line.split() for line in subprocess.run(argv, capture_output=True, text=True).stdout.splitlines())
    jobs = map(json.loads, Path("report").read_text().splitlines())
    return [float(ended[job["id"]]) - job["start"] - 0.2 + 0.0005 for job in jobs]  # starts are rounded to 1 ms
