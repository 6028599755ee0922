"""Running a page's transcripts.

`$ cat FILE` creates the file from the lines below it, and `...` stands for any text.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parents[2]


def steps(page):
    blocks = re.findall(r"^(?:```console|\.Bd -literal.*?)\n(.*?)^(?:```|\.Ed)", page, re.M | re.S)
    text = "".join(block for block in blocks if block.startswith("$ ")).replace("\\&", "").replace("\n> ", " ")
    return [step.split("\n", 1) for step in re.split(r"^\$ ", text, flags=re.M)[1:]]


def environment_for(folder, variables):
    state = {f"PERIODIC_{name}": str(folder / name) for name in ("LOGDIR", "TIMEDIR", "LOCKFILE")}
    path = f"{folder}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"
    places = {"PATH": path, "HOME": str(folder), "XDG_RUNTIME_DIR": str(folder), "XDG_CACHE_HOME": str(folder)}
    return os.environ | state | places | {"LC_ALL": "C", "PERIODIC_NICE": "0", "no_proxy": "127.0.0.1"} | variables


def play(page, folder, **variables):
    environment = environment_for(folder, variables)
    for command, shown in steps(page):
        if re.fullmatch(r"cat \S+", command):
            file = folder / command[4:]
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(shown)
            file.chmod(0o755)
            continue
        argv = ["bash", "-c", f"exec 2>&1; {command}"]
        got = subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True, timeout=120).stdout
        assert re.fullmatch(".*".join(map(re.escape, shown.split("..."))), got), f"{command}\n{got}"
