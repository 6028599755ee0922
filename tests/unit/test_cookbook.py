"""Each recipe of docs/cookbook.md, among the real programs and servers that it names."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

import pytest
from servers import cluster, database_url  # noqa: F401
from transcripts import PROJECT, environment_for, play

RECIPES = dict(part.split("\n", 1) for part in (PROJECT / "docs/cookbook.md").read_text().split("\n## ")[1:])


def test_every_recipe_has_a_test():
    assert set(re.findall(r'RECIPES\["(.*?)"\]', Path(__file__).read_text())) >= set(RECIPES)


def test_backup(tmp_path, database_url):  # noqa: F811
    subprocess.run(
        ["psql", "-q", database_url, "-c", "CREATE TABLE orders AS SELECT generate_series(1, 3)"], check=True
    )
    argv = [sys.executable, PROJECT / "tests/tools/monitor.py", tmp_path / "pings"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as monitor:
        try:
            secrets = f"DATABASE_URL={database_url} RESTIC_REPOSITORY={tmp_path}/repository RESTIC_PASSWORD=x"
            (tmp_path / "secrets").write_text(
                f"{secrets} CHECK_URL=http://127.0.0.1:{monitor.stdout.readline().strip()}/n\n"
            )
            play(RECIPES["A nightly database backup"], tmp_path)
        finally:
            monitor.kill()
    assert [json.loads(line)["path"] for line in (tmp_path / "pings").read_text().splitlines()] == ["/n/start", "/n/0"]


def test_laptop(tmp_path):
    (tmp_path / "Documents").mkdir()
    play(RECIPES["A laptop"].replace("/sys/class", str(tmp_path)), tmp_path)  # this machine may be on battery


def test_container(tmp_path):
    play(RECIPES["A container"], tmp_path)
    argv = ["pp_cron", "--state", "data", "--listen", "127.0.0.1:0", "--json", "crontab"]
    with subprocess.Popen(argv, cwd=tmp_path, env=environment_for(tmp_path, {}), stderr=subprocess.PIPE) as daemon:
        try:
            port = json.loads(daemon.stderr.readline())["message"].split()[-1]
            assert any(json.loads(line)["event"] == "loaded" for line in daemon.stderr)  # it listens before that
            metrics = urlopen(f"http://127.0.0.1:{port}/metrics", timeout=30).read().decode()
        finally:
            daemon.terminate()
    used = re.findall(r"pp_cron_\w+", (tmp_path / "rules.yml").read_text())
    assert len(used) == 3 and all(re.search(f"^{name}[ {{]", metrics, re.M) for name in used)


def test_converting(tmp_path):
    """`make torture` does it at full size."""
    count = 100_000 if os.environ.get("HYPOTHESIS_PROFILE") == "torture" else 3000
    (tmp_path / "logs").mkdir()
    for number in range(count):
        (tmp_path / f"logs/{number}.log").write_text(f"{number}\n")
    (tmp_path / "logs/broken.log").symlink_to("nowhere")
    play(RECIPES["Converting 100,000 files"].replace("100001", str(count + 1)), tmp_path)
    assert len(list(tmp_path.glob("logs/*.gz"))) == count + 1


@pytest.mark.skipif(bool(subprocess.call(["unshare", "-rm", "true"])), reason="needs user namespaces")
def test_ssh(tmp_path):
    """ssh talks to a real sshd through a pipe. The server has an account and a /etc/passwd of its own."""
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    (tmp_path / "passwd").write_text(f"guest:x:1234:1234::{tmp_path}:/bin/sh\n")
    (tmp_path / "sshd.conf").write_text(f"HostKey {tmp_path}/host\nAuthorizedKeysFile user.pub\nStrictModes no\n")
    server = f"mount --bind {tmp_path}/passwd /etc/passwd && exec unshare --map-user=1234 --map-group=1234"
    (tmp_path / "ssh.conf").write_text(
        f"Host web*\nProxyCommand unshare -rm sh -c '{server} {shutil.which('sshd')} -i -f {tmp_path}/sshd.conf'\n"
        f"Host *\nProxyCommand false\nUser guest\nIdentityFile {tmp_path}/user\n"
        "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n"
    )
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {tmp_path}/ssh.conf "$@"\n')
    (tmp_path / "bin/ssh").chmod(0o755)
    play(RECIPES["One command on many servers"], tmp_path)


def test_pipeline(tmp_path):
    play(RECIPES["A pipeline for each item"], tmp_path)


def test_two_hosts(tmp_path, database_url):  # noqa: F811
    play(RECIPES["Two hosts"], tmp_path, PERIODIC_STORE=database_url)
