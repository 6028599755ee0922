"""The promises hold on systems that withhold something, and a system that cannot keep them is told so."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest
from sites import AS_STRANGER, needs_mounts
from ways import ALL, SPRAWL, TIMING, Settings, each, job_is_alive, write_job

KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
# Before 5.8, these options would change the machine's own /proc.
needs_own_proc = [needs_mounts, pytest.mark.skipif(KERNEL < (5, 8), reason="needs Linux 5.8")]


def with_proc(option):
    return ["unshare", "-m", "sh", "-c", f'mount -t proc -o {option} proc /proc && exec "$@"', "sh", *AS_STRANGER]


each_system = pytest.mark.parametrize(
    "prefix",
    [
        pytest.param([sys.executable, "-S", str(Path(__file__).with_name("without_pidfd.py"))], id="no-pidfd"),
        pytest.param(with_proc("hidepid=2"), id="hidepid", marks=needs_own_proc),
        pytest.param(with_proc("subset=pid"), id="subset", marks=needs_own_proc),
    ],
)
# Under hidepid, a process that is not dumpable is hidden even from its own user. ssh-agent and gpg are such.
HIDE = "import ctypes, time; ctypes.CDLL(None).prctl(4, 0); print('x', file=open('hidden', 'w')); time.sleep(60)"
HIDDEN_JOB = f'exec {sys.executable} -Sc "{HIDE}"'


def start_under(prefix, way, site, **settings):
    argv = way.command(site, Settings(**settings))
    if "setpriv" in prefix:
        site.give_to_stranger()
    return site.start([*prefix, *argv])


@each(*ALL)
@each_system
def test_a_job_runs_and_a_stop_ends_it(way, prefix, site):
    write_job(site, SPRAWL)
    call = start_under(prefix, way, site, lasting=True)
    site.wait_for("ready")
    call.signal(signal.SIGTERM)
    assert call.status() in way.stop_statuses(signal.SIGTERM)
    assert not job_is_alive(site)
    write_job(site, "echo '<1>'")
    call = start_under(prefix, way, site)
    assert call.status() == 0
    assert way.marks(site, call) == ["1"]


@each(*TIMING)
@each_system
def test_a_timeout_ends_a_job_that_is_not_dumpable(way, prefix, site):
    write_job(site, HIDDEN_JOB)
    assert start_under(prefix, way, site, timeout=2).status() == way.timeout_status
    assert site.has("hidden")
    assert not job_is_alive(site)


@pytest.mark.parametrize("option", [pytest.param("subset=pid", marks=needs_own_proc)])
def test_without_proc_locks_a_living_holder_is_no_leftover(option, site):
    site.give_to_stranger()
    call = site.start([*with_proc(option), "pp_lock", "L", "pp_lock", "L", "true"])
    assert call.status() == 75
    assert re.fullmatch(r"pp_lock: L is held by pid \d+ \(.*\) for \S+\n", call.stderr.whole())


# The first job's timeout makes pp_sched see an old process. The second job kills it, and gives its pid to a child.
REUSE_A_PID = """#!/bin/sh
[ "$1" = 2 ] || exec sleep 300
kill "$OLD"
while [ -e "/proc/$OLD" ]; do sleep 0.01; done
echo $((OLD - 1)) >/proc/sys/kernel/ns_last_pid
setsid sleep 300 &
[ $! = "$OLD" ] && echo x >reused
wait
"""


@needs_mounts
def test_a_timeout_ends_a_child_with_the_pid_of_an_older_process(site):
    site.write("job", REUSE_A_PID)
    code = 'sleep 300 & export OLD=$!; sleep 0.05; pp_sched -j1 --job-timeout 1 ./job ::: 1 2; ! kill -0 "$OLD"'
    assert site.start(["unshare", "-pf", "--mount-proc", "bash", "-c", code]).status() == 0
    assert site.has("reused")


PRETEND_MACOS = """import os, select, signal, sys, _signal
sys.platform = "darwin"
for module in (os, select, signal, _signal):
    for name in "epoll eventfd memfd_create pidfd_open pipe2 sched_getaffinity sigtimedwait SIGPWR SIGRTMIN".split():
        vars(module).pop(name, None)
"""


@each(*ALL)
def test_a_system_that_is_not_linux_gets_one_line(way, site):
    site.write("python/sitecustomize.py", PRETEND_MACOS)
    site.environment["PYTHONPATH"] = str(site.path / "python")
    write_job(site, "")
    call = way.start(site)
    assert call.status() == 1
    assert re.fullmatch(r".*Linux.*\n", call.stderr.whole())
    assert not site.has("started")
