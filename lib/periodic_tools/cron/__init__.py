"""pp_cron, and its scheduler for Python programs. See pp_cron(1) and docs/python.md."""

lazy from periodic_tools.cron.tasks import Scheduler, Task, cron

__all__ = ["Scheduler", "Task", "cron"]
