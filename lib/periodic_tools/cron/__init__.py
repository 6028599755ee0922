"""pp_cron, and its scheduler for Python programs. See pp_cron(1) and docs/python.md."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from periodic_tools.cron.tasks import Scheduler, Task, cron

__all__ = ["Scheduler", "Task", "cron"]


def __getattr__(name: str) -> object:
    """The command starts without the Python interface."""
    if name not in __all__:
        raise AttributeError(name)
    from periodic_tools.cron import tasks

    return getattr(tasks, name)
