"""The crontab recipes in docs/moving.md do their work when they are run as cron would run them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/moving.md").read_text()
RECIPES = re.findall(r"^```crontab\n(.*?)^```", PAGE, re.M | re.S)
PROGRAMS = Path(sys.executable).parent


@pytest.mark.parametrize(
    ("word", "has_user", "expected"),
    [
        ("periodic.conf", False, ["cron.daily"]),
        ("cron.weekly", True, ["cron.daily", "cron.weekly", "cron.monthly"]),
        ("pp_every", True, ["bin"]),
    ],
)
def test_a_recipe_runs_its_work_once(tmp_path, word, has_user, expected):
    (recipe,) = [each for each in RECIPES if word in each]
    (tmp_path / "tab").write_text(recipe)
    (tmp_path / "tab").chmod(0o644)
    subprocess.run([PROGRAMS / "pp_cron", "--test", *(["--system"] if has_user else []), tmp_path / "tab"], check=True)

    for name in ("etc/cron.daily/a.sh", "etc/cron.weekly/a.sh", "etc/cron.monthly/a.sh", "usr/local/bin/prune-backups"):
        script = tmp_path / name
        script.parent.mkdir(parents=True)
        script.write_text(f"#!/bin/sh\necho {script.parent.name} >>{tmp_path}/ran\n")
        script.chmod(0o755)
    (tmp_path / "etc/periodic.conf").write_text("PERIODIC_DIRS=cron.daily\n")
    command = recipe.splitlines()[-1].split(None, 6 if has_user else 5)[-1]
    command = re.sub(r" /(?=\w)", f" {tmp_path}/", command).replace("06:25", "00:00")  # never this machine's scripts
    environment = {f"PERIODIC_{name}": str(tmp_path / name) for name in ("LOGDIR", "TIMEDIR", "LOCKFILE")}
    environment["PATH"] = f"{PROGRAMS}:{os.defpath}"
    for _ in range(2):
        subprocess.run(["sh", "-c", command], env=environment, check=True)
    assert (tmp_path / "ran").read_text().split() == expected
