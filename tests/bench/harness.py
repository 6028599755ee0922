import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

EMPTY = [sys.executable, "-c", "pass"]


def elapsed(command, before=None):
    """Seconds for one run. A string runs under bash, which costs both sides 1 ms."""
    if before:
        before()
    argv = ["bash", "-c", command] if isinstance(command, str) else command
    program = shutil.which(argv[0])
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1)]
    began = time.perf_counter()
    pid = os.posix_spawn(program, argv, os.environ, file_actions=quiet, setsigdef=[signal.SIGPIPE])
    status = os.waitpid(pid, 0)[1]
    took = time.perf_counter() - began
    assert status == 0, (command, status)
    return took


def medians(commands, rounds, before=None):
    """Taking turns gives each command the same share of the machine's moods."""
    times = [[elapsed(command, before) for command in commands] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def peak_mib(command):
    """The highest VmHWM seen. rusage would count the memory of this process, from before the exec."""
    process, peak = subprocess.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        peak = max(peak, resident_mib(process.pid, "VmHWM"))
        time.sleep(0.05)
    assert process.returncode == 0
    return peak


def resident_mib(pid, field="VmRSS"):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))


def duration(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 1 else f"{seconds:.2f} s"


def row(work, ours, peer_name, peer, most=None):
    target = "" if most is None else f"{most:.3g}" + (" (missed)" if ours / peer > most else "")
    print(f"| {work} | {duration(ours)} | {peer_name} {duration(peer)} | {ours / peer:.2f} | {target} |", flush=True)


def memory_row(work, ours, most, peer=""):
    print(f"| {work} | {ours:.1f} MiB | {peer} | | {most} MiB{' (missed)' * (ours > most)} |", flush=True)


def compare(work, ours, peer_name, peer, most=None, rounds=5, before=None):
    mine, theirs = medians([ours, peer], rounds, before)
    row(work, mine, peer_name, theirs, most)


def script(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    os.chmod(path, 0o755)
