"""How many jobs this process can afford at once."""

import os
import resource

from periodic_tools.core.system import procfs

_SPARE_DESCRIPTORS = 16
_PROCESSES_PER_JOB = 4  # jobs fork too, and most shells give up if they cannot


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0))
    quota = procfs.read("/sys/fs/cgroup/cpu.max").split()  # a container's share
    return min(cpus, -(-int(quota[0]) // int(quota[1]))) if quota and quota[0].isdigit() else cpus


def raise_descriptor_limit() -> None:
    """Only for a process that starts no job, since a job would inherit it."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def affordable_slots(wanted: int, descriptors_per_job: int) -> int:
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - len(os.listdir("/proc/self/fd"))
    by_descriptors = (descriptors - _SPARE_DESCRIPTORS) // descriptors_per_job
    return max(1, min(wanted, by_descriptors, _free_processes(wanted * _PROCESSES_PER_JOB) // _PROCESSES_PER_JOB))


def _free_processes(enough: int) -> int:
    free = enough
    if (most := procfs.read("/sys/fs/cgroup/pids.max").strip()).isdigit():
        free = min(free, int(most) - int(procfs.read("/sys/fs/cgroup/pids.current")))
    limit = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if limit == resource.RLIM_INFINITY or os.getuid() == 0:
        return free
    load = procfs.read("/proc/loadavg").split()  # a /proc that is mounted with subset=pid has none
    if load and limit - int(load[3].partition(b"/")[2]) >= enough:  # all users' tasks together leave room
        return free
    return min(free, limit - _own_tasks())


def _own_tasks() -> int:
    count = 0
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            tasks = os.stat(f"/proc/{name}/task")
        except OSError:
            continue
        count += tasks.st_nlink - 2 if tasks.st_uid == os.getuid() else 0
    return count
