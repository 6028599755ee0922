"""No one waits for a thread that has died."""

import subprocess
import sys
import time

import pytest

from periodic_tools.core.system.loop import Loop
from periodic_tools.core.system.threads import Clerk

# Each child has a little more room, so some have enough for a thread's stack and not for its first call.
WITH_LITTLE_MEMORY = """
import os, resource, time
from periodic_tools.core.errors import Failure
from periodic_tools.core.system.threads import start_thread

def outcome(room):
    ran = []
    with open("/proc/self/statm") as file:
        limit = int(file.read().split()[0]) * resource.getpagesize() + room
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    try:
        start_thread(lambda: ran.append(True))
    except Failure:
        return b"refused "
    deadline = time.monotonic() + 5
    while not ran and time.monotonic() < deadline:
        time.sleep(0.001)
    return b"ran " if ran else b"lost "

for room in range(1 << 20, (1 << 20) + (256 << 10), 8 << 10):
    if not os.fork():
        os.write(1, outcome(room))
        os._exit(0)
    os.wait()
"""


def test_a_thread_either_runs_or_is_refused():
    said = subprocess.run([sys.executable, "-c", WITH_LITTLE_MEMORY], capture_output=True, text=True, check=True)
    assert set(said.stdout.split()) == {"ran", "refused"}


def test_a_task_that_runs_out_of_memory_is_raised_on_the_loop():
    loop = Loop(owns_process=False)
    Clerk(loop).do(lambda: bytes(1 << 60))
    with pytest.raises(MemoryError):
        loop.wait(time.monotonic() + 5)
    loop.close()
