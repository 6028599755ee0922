"""After an error, the clean-up waits on the same loop. It must still hear what came together with the error."""

import subprocess
import sys
import time

import pytest

from periodic_tools.core.system.loop import Loop

TWO_EXITS_AT_ONCE = """
import os, time
from periodic_tools.core.system.loop import Loop

def fail(code):
    raise MemoryError

loop = Loop()
for _ in range(2):
    pid = os.posix_spawn("/bin/true", ["true"], {})
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    loop.on_exit(pid, fail)
for _ in range(2):
    try:
        loop.wait(time.monotonic() + 5)
    except MemoryError:
        print("heard")
"""


def test_an_error_at_one_childs_exit_hides_no_other_exit():
    said = subprocess.run([sys.executable, "-c", TWO_EXITS_AT_ONCE], capture_output=True, text=True, check=True)
    assert said.stdout.split() == ["heard", "heard"]


def test_an_error_in_one_posted_callback_hides_no_other():
    loop = Loop(owns_process=False)
    heard = []
    loop.post(lambda: 1 / 0)
    loop.post(lambda: heard.append(True))
    with pytest.raises(ZeroDivisionError):
        loop.wait()
    loop.wait(time.monotonic() + 5)
    loop.close()
    assert heard
