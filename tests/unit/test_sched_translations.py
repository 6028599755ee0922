"""Each translation from xargs or GNU parallel in docs/moving.md does what the real tool does."""

import gzip
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/moving.md").read_text()
SECTION = PAGE.partition("## From xargs and GNU parallel")[2].partition("What differs")[0]
ROWS = [[cell.replace("\\|", "|") for cell in row] for row in re.findall(r"^\| `(.*)` \| `(.*)` \|$", SECTION, re.M)]
FILES = {
    "a.log": "1\n2\n",
    "b.log": "3\n",
    "it's here.log": "4\n5\n6\n",
    "sub/c.d.log": "7\n",
    "files": "a.log\nsub/c.d.log\n",
    "pairs": "a.log one\nb.log  two\n",
    "people.csv": "name,age\nAnn Lee,30\nZoë,4\n",
    "commands": "echo a | wc -c\ncat b.log >copy; echo done\n",
}


def contents(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def effects(command, folder):
    """Whether it failed, its output, and the files afterwards."""
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {"PATH": path, "HOME": str(folder.parent), "LC_ALL": "C.UTF-8", "PARALLEL": "--will-cite"}
    process = subprocess.run(
        ["bash", "-c", command], cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=60
    )
    lines = process.stdout.splitlines()
    files = [path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("state")]
    tree = {str(path.relative_to(folder)): contents(path) for path in files}
    return process.returncode != 0, lines if " -k " in command else sorted(lines), tree


def test_there_are_twenty():
    assert len(ROWS) >= 20


@pytest.mark.parametrize(("theirs", "ours"), ROWS, ids=[theirs for theirs, _ in ROWS])
def test_a_translation(theirs, ours, tmp_path):
    if "parallel" in theirs and not shutil.which("parallel"):
        pytest.skip("needs GNU parallel")
    expected = effects(theirs, tmp_path / "theirs")
    assert expected[0] == bool(re.search("--halt|--retries|--timeout", theirs))
    assert effects(ours, tmp_path / "ours") == expected
