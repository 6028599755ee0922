"""The transcripts in the README, docs and man pages run, and print what they show.

`$ cat FILE` creates the file from the lines below it, and `...` stands for any text.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]


def steps(page):
    blocks = re.findall(r"^(?:```console|\.Bd -literal.*?)\n(.*?)^(?:```|\.Ed)", page.read_text(), re.M | re.S)
    text = "".join(block for block in blocks if block.startswith("$ ")).replace("\\&", "").replace("\n> ", " ")
    return [step.split("\n", 1) for step in re.split(r"^\$ ", text, flags=re.M)[1:]]


PAGES = [page for page in [PROJECT / "README.md", *PROJECT.glob("docs/*.md"), *PROJECT.glob("man/*")] if steps(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_transcripts(page, tmp_path):
    state = {f"PERIODIC_{name}": str(tmp_path / name) for name in ("LOGDIR", "TIMEDIR", "LOCKFILE")}
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | state | {"PATH": path, "XDG_RUNTIME_DIR": str(tmp_path), "LC_ALL": "C"}
    for command, shown in steps(page):
        if re.fullmatch(r"cat \S+", command):
            (file := tmp_path / command[4:]).parent.mkdir(exist_ok=True)
            file.write_text(shown)
            file.chmod(0o755)
            continue
        argv = ["bash", "-c", f"exec 2>&1; {command}"]
        got = subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=30).stdout
        assert re.fullmatch(".*".join(map(re.escape, shown.split("..."))), got), f"{command}\n{got}"
