"""Scheduling from a Python program. It installs no signal handler and reaps only its own children."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta

from periodic_tools.core.calendar.schedule import Every, Once, Reboot, parse_schedule
from periodic_tools.core.calendar.timetable import LATEST_START, Appointment, Timetable
from periodic_tools.core.calendar.zones import find_zone
from periodic_tools.core.errors import Failure, warn
from periodic_tools.core.system.killer import end_trees_now
from periodic_tools.core.system.signals import describe_exit
from periodic_tools.core.system.spawn import spawn
from periodic_tools.core.system.tree import TAGS, Tree


class Task:
    """A callable, a shell command or an argument list, and when to run it.

    Give a `schedule`, as in a YAML task file, or a `start` (by default now) and an `interval`.
    `count` limits the number of runs. `runs` and `failures` count what has happened.
    """

    def __init__(
        self,
        action: Callable[[], object] | str | Sequence[str],
        schedule: str | None = None,
        *,
        start: datetime | float | None = None,
        interval: timedelta | float | None = None,
        count: int | None = None,
        name: str | None = None,
        timezone: str = "UTC",
        allow_overlap: bool = False,
    ) -> None:
        self.action = action
        self.count = count
        self.allow_overlap = allow_overlap
        self.name = name or str(getattr(action, "__name__", action))
        self.start = start.timestamp() if isinstance(start, datetime) else start
        self.interval = interval.total_seconds() if isinstance(interval, timedelta) else interval
        self.runs = 0
        self.failures = 0
        self.running = 0
        if schedule is not None and (start is not None or interval is not None):
            raise ValueError("give a schedule, or a start and an interval, not both")
        if (self.interval is not None and not self.interval > 0) or (count is not None and count < 0):
            raise ValueError("the interval must be positive, and the count not negative")
        if schedule is None and interval is None and (count or 0) > 1:
            raise ValueError("a count needs a schedule or an interval")
        try:
            self.schedule = None if schedule is None else parse_schedule(schedule, find_zone(timezone), time.time())
        except Failure as failure:
            raise ValueError(str(failure)) from None


class Scheduler:
    """`run` blocks one thread. The other methods may be called from any, and from tasks."""

    def __init__(self, tasks: Iterable[Task] = ()) -> None:
        self._changed = threading.Condition()
        self._timetable = Timetable(time.time(), time.monotonic())
        self._tasks: dict[str, Task] = {}
        self._commands: set[Tree] = set()
        self._running = 0
        self._stopped = False
        for task in tasks:
            self.add(task)

    def add(self, task: Task) -> Task:
        now = time.time()
        start = now if task.start is None else task.start
        schedule = task.schedule
        first = None
        if schedule is None:
            schedule = Every(task.interval, None, start) if task.interval else Once(start, None)
            first = max(start, now)
        elif isinstance(schedule, Reboot):
            first = now
        with self._changed:
            if task.count is None or task.runs < task.count:
                self._tasks[str(id(task))] = task
                self._timetable.add(Appointment(str(id(task)), schedule), now, first)
            self._changed.notify_all()
        return task

    def remove(self, task: Task) -> None:
        """It will not start again. A run in progress goes on."""
        with self._changed:
            self._timetable.remove(str(id(task)))
            self._tasks.pop(str(id(task)), None)
            self._changed.notify_all()

    def stop(self) -> None:
        """Make `run` return, once the running tasks have ended."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def run(self, until_done: bool = False) -> None:
        """Run tasks, each on a thread, until `stop`; with until_done, also until none is left."""
        try:
            with self._changed:
                while not self._stopped:
                    self._start_due()
                    if until_done and not (self._timetable.entries or self._running):
                        break
                    self._changed.wait(min(1, self._timetable.next_start() - time.time()))
                self._changed.wait_for(lambda: not self._running)
                self._stopped = False
        finally:  # after Ctrl-C
            end_trees_now(list(self._commands))

    def _start_due(self) -> None:
        now = time.time()
        self._timetable.notice_step(now, time.monotonic())
        for entry, scheduled in self._timetable.due(now):
            task = self._tasks[entry.name]
            if now - scheduled > LATEST_START:
                warn(f"{task.name}: missed its run at {entry.schedule.format(scheduled)}")
            elif task.running and not task.allow_overlap:
                warn(f"{task.name}: skipped, since its previous run is still going")
            else:
                task.runs += 1
                task.running += 1
                self._running += 1
                threading.Thread(target=self._perform, args=[task], name=task.name).start()
            if entry.scheduled is None or task.runs == task.count:
                self.remove(task)

    def _perform(self, task: Task) -> None:
        succeeded = False
        try:
            if callable(task.action):
                task.action()
            else:
                self._run_command(["/bin/sh", "-c", task.action] if isinstance(task.action, str) else task.action)
            succeeded = True
        except Failure as failure:
            warn(f"{task.name}: {failure}")
        except Exception as error:  # left to the thread, it could be reported after `run` has returned
            raised = (type(error), error, error.__traceback__, threading.current_thread())
            threading.excepthook(threading.ExceptHookArgs(raised))
        finally:
            with self._changed:
                task.failures += 0 if succeeded else 1
                task.running -= 1
                self._running -= 1
                self._changed.notify_all()

    def _run_command(self, argv: Sequence[str]) -> None:
        tree = Tree()
        environment = dict(os.environb)
        environment[TAGS] = tree.tags(environment)
        environment[b"PP_ATTEMPT"] = b"1"
        with open(os.devnull, "rb") as null:
            tree.rooted_at(spawn(argv, environment, {0: null.fileno()}, session=True))
        self._commands.add(tree)
        code = os.waitstatus_to_exitcode(os.waitpid(tree.pid, 0)[1])
        self._commands.remove(tree)
        if code:
            raise Failure(describe_exit(code))


def cron(tasks: Iterable[Task]) -> bool:
    """Run the tasks until none is left. Returns whether every run succeeded."""
    tasks = list(tasks)
    Scheduler(tasks).run(until_done=True)
    return not any(task.failures for task in tasks)
