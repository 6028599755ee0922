import os
import threading
import time
from datetime import datetime, timedelta

import pytest

from periodic_tools.cron import Scheduler, Task, cron


def test_cron_returns_when_no_task_is_left(tmp_path):
    times, descriptors = [], os.listdir("/proc/self/fd")
    start = datetime.now() + timedelta(seconds=0.1)
    tasks = [
        Task(lambda: times.append(time.time()), start=start, interval=0.1, count=3),
        Task(f"echo x >>{tmp_path}/ran", "* * * * * *", count=1),
        Task(["touch", f"{tmp_path}/two words"]),
    ]
    assert cron(tasks)
    assert len(times) == 3 and all(at >= start.timestamp() + 0.1 * n for n, at in enumerate(times))
    assert sorted(os.listdir(tmp_path)) == ["ran", "two words"]
    assert os.listdir("/proc/self/fd") == descriptors


def test_a_failure_stops_nothing_else_and_is_reported_before_cron_returns(monkeypatch):
    def slow_hook(raised):
        time.sleep(0.02)
        reported.append(raised.exc_type)

    reported = []
    monkeypatch.setattr(threading, "excepthook", slow_hook)
    tasks = [Task(lambda: 1 / 0, interval=0.1, count=2), Task("exit 3"), Task(["/nonexistent"]), Task("true")]
    assert not cron(tasks)
    assert reported == [ZeroDivisionError] * 2
    assert [task.failures for task in tasks] == [2, 1, 1, 0]


def test_other_threads_add_and_remove_while_it_is_empty():
    scheduler, ticks = Scheduler(), threading.Semaphore(0)
    thread = threading.Thread(target=scheduler.run, daemon=True)
    thread.start()
    for _ in range(2):
        task = scheduler.add(Task(ticks.release, interval=0.01))
        assert ticks.acquire(timeout=5) and ticks.acquire(timeout=5)
        scheduler.remove(task)
    runs, later = task.runs, threading.Event()
    scheduler.add(Task(later.set, start=time.time() + 0.1))
    assert later.wait(5) and task.runs == runs
    scheduler.stop()
    thread.join(5)
    assert not thread.is_alive()


def test_bad_arguments():
    with pytest.raises(ValueError, match="bad minute"):
        Task(print, "61 * * * *")
    with pytest.raises(ValueError, match="not both"):
        Task(print, "@daily", interval=1)
