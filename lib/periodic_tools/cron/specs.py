"""From a job to the JobSpec of its command or hook: the same in the daemon and in a run by hand."""

import os
from functools import lru_cache
lazy import resource
lazy from datetime import tzinfo

from periodic_tools.core.calendar.schedule import Schedule
from periodic_tools.core.jobs.spec import JobSpec, Rules
from periodic_tools.core.system.placement import Placement
from periodic_tools.core.system.spawn import Environment, caller_environment, without_store
from periodic_tools.core.system.tree import TAGS
lazy from periodic_tools.core.system.accounts import Account
lazy from periodic_tools.cron.job import Job

_HOOK_RULES = Rules().but(timeout=300)
_DESCRIPTORS_PER_RUN = 4


class Specs:
    def __init__(self) -> None:
        self.environment = without_store(caller_environment())
        self._limits: dict[int, tuple[int, int]] = {}
        self._roomy_up_to = 0

    def command(self, job: Job, scheduled: float) -> JobSpec:
        """Its environment and placement belong to an attempt: see `prepare_attempt`."""
        return self._spec(job, job.name, job.command, job.rules, scheduled)

    def hook(self, job: Job, key: str, scheduled: float, status: int) -> JobSpec:
        spec = self._spec(job, key, getattr(job, key), _HOOK_RULES, scheduled)
        spec.variables[b"PP_STATUS"] = b"%d" % status
        self.prepare_attempt(spec, job)
        return spec

    def prepare_attempt(self, spec: JobSpec, job: Job) -> None:
        """Before each attempt, since users and env files change. It may raise Failure."""
        account = account_of(job)
        environment = self.environment if account is None else _minimal_environment(account, self.environment)
        pairs = [*job.inherited[: job.inherited_count], *job.read_env_file().items(), *job.env]
        spec.environment = environment | {os.fsencode(name): os.fsencode(value) for name, value in pairs}
        folder = job.workdir or None
        if account and not folder:
            folder = account.home if os.path.isdir(account.home) else "/"
        spec.placement = Placement(account=account, folder=folder, limits=self._limits)

    def make_room(self, runs: int) -> None:
        """Raise our limit on descriptors once many runs need it. Jobs keep the old one, but start more slowly."""
        if runs <= self._roomy_up_to or self._limits:
            return
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._roomy_up_to = soft // _DESCRIPTORS_PER_RUN
        if runs > self._roomy_up_to and soft < hard:
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
            self._limits = {resource.RLIMIT_NOFILE: (soft, hard)}

    def _spec(self, job: Job, name: str, code: str, rules: Rules, scheduled: float) -> JobSpec:
        variables = {
            b"PP_JOB_NAME": os.fsencode(job.name),
            b"PP_SCHEDULED_AT": _scheduled_at(scheduled, job.times.zone),
        }
        program = job.shell if "/" in job.shell else None
        return JobSpec(name, [job.shell, "-c", code], self.environment, rules, variables=variables, program=program)


@lru_cache(16)  # many jobs share a scheduled time
def _scheduled_at(moment: float, zone: tzinfo | None) -> bytes:
    return Schedule(zone).format(moment).encode()


def account_of(job: Job) -> Account | None:
    if not job.user:
        return None
    return Account(job.user)


def _minimal_environment(account: Account, ours: Environment) -> Environment:
    """Another user gets what cron gives, and none of the daemon's secrets."""
    name = os.fsencode(account.name)
    environment = {b"HOME": os.fsencode(account.home), b"LOGNAME": name, b"USER": name}
    environment |= {b"SHELL": b"/bin/sh", b"PATH": b"/usr/bin:/bin"}
    if TAGS in ours:
        environment[TAGS] = ours[TAGS]
    return environment
