"""Reading one file of jobs, and checking it against this machine and this daemon."""

import os
import stat
import time
from codecs import BOM_UTF8

from periodic_tools.core.errors import Failure, attempt
from periodic_tools.core.system.spawn import find_program
from periodic_tools.cron.crontab import read_crontab
from periodic_tools.cron.job import Job
from periodic_tools.cron.jobfile import JobFile, Reading
from periodic_tools.cron.survey import YAML_SUFFIXES, Version, version_of
lazy from periodic_tools.core.files import open_file
lazy from periodic_tools.core.system.accounts import Account
lazy from periodic_tools.cron.yamljobs import read_yaml

_LARGEST_FILE = 8 << 20


def load_file(path: str, reading: Reading) -> tuple[JobFile, Version | None]:
    """What is wrong is in the file's errors. The version is the one on disk after the read, if there was one."""
    file = JobFile(path, reading, time.time())
    version = None
    try:
        with attempt("read", path), open(_open(path, reading), "rb") as stream:
            data = stream.read(_LARGEST_FILE + 1)
            info = os.fstat(stream.fileno())
        version = version_of(info)
        if reading.system:
            _check_rights(file, info)
        _parse(data, file)
        _fit_to_daemon(file)
    except Failure as failure:
        file.errors.append(str(failure))
    return file, version


def name_clashes(file: JobFile, others: dict[str, Job]) -> list[str]:
    clashes = []
    own: dict[str, Job] = {}
    for job in file.jobs:
        twin = others.get(job.name) or own.setdefault(job.name, job)
        if twin is not job:
            place = f"{twin.path}, line {twin.line}"
            clashes.append(f"{job.path}: line {job.line}: the name '{job.name}' is also used in {place}")
    return clashes


def _open(path: str, reading: Reading) -> int:
    if not reading.system:
        return os.open(path, os.O_RDONLY)
    return open_file(path, os.O_RDONLY)  # through no link that another user made


def _check_rights(file: JobFile, info: os.stat_result) -> None:
    """Whoever can change a system crontab can run commands as any user."""
    has_name = os.path.exists(os.path.realpath(file.path))  # a shell's pipe has none
    if stat.S_ISCHR(info.st_mode) or not has_name:
        return
    if info.st_mode & stat.S_IWOTH:
        raise Failure(f"{file.path}: anyone may write to it, and so run commands as any user; run chmod o-w")
    if info.st_uid not in (0, os.geteuid()):
        problem = f"{file.path}: it belongs to uid {info.st_uid}, who could run commands as any user; run chown root"
    elif info.st_mode & stat.S_IWGRP:
        problem = f"{file.path}: its group may write to it, and so run commands as any user; run chmod g-w"
    else:
        return
    is_working_copy = file.reading.checking and os.geteuid() != 0
    if not is_working_copy:
        raise Failure(problem)
    file.warnings.append(problem)


def _parse(data: bytes, file: JobFile) -> None:
    if len(data) > _LARGEST_FILE:
        raise Failure(f"{file.path}: a file may be {_LARGEST_FILE >> 20} MiB at most")
    if file.path.lower().endswith(YAML_SUFFIXES):
        read_yaml(data, file)
    elif b"\0" in data:
        raise Failure(f"{file.path}: it is binary or UTF-16; save it as UTF-8")
    else:
        read_crontab(os.fsdecode(data.removeprefix(BOM_UTF8)), file)


def _fit_to_daemon(file: JobFile) -> None:
    reading = file.reading
    users = set()
    env_files = set()
    surroundings = set()
    recipients: set[str] = set()
    for job in file.jobs:
        if job.catch_up and not (reading.has_state or reading.checking):
            file.refuse(job.line, "catch_up needs --state DIR or --store URL")
        if job.user and job.user not in users:
            users.add(job.user)
            _check_user(job, file)
        if job.env_file and job.env_file not in env_files:
            env_files.add(job.env_file)
            _check_env_file(job, file)
        if (job.shell, job.workdir) not in surroundings:
            surroundings.add((job.shell, job.workdir))
            _check_surroundings(job, file)
        if job.alerts.alert_on != "always" and not job.alerts.channels:
            file.warn(job.line, "alert_on has no effect without mailto or notify")
        if job.alerts.texts:
            _verify_channels(job, file, recipients)
    file.errors += name_clashes(file, {})


def _check_user(job: Job, file: JobFile) -> None:
    try:
        Account(job.user)
    except Failure as failure:
        if file.reading.checking:
            file.warn(job.line, f"{failure}, so the daemon would refuse this file here")
        else:
            file.refuse(job.line, failure)


def _verify_channels(job: Job, file: JobFile, verified: set[str]) -> None:
    """A mistake must not wait to be found by the first failure."""
    for channel in job.alerts.channels:
        recipients = job.alerts.texts[channel.key]
        if recipients in verified:
            continue
        verified.add(recipients)
        try:
            channel.verify(recipients, channel.key)
        except Failure as failure:
            file.refuse(job.line, failure)


def _check_surroundings(job: Job, file: JobFile) -> None:
    """Only warnings: the file may be meant for another machine, and a folder may be mounted later."""
    if job.workdir and not os.path.isdir(job.workdir):
        file.warn(job.line, f"there is no folder {job.workdir} to run in")
    if job.shell.startswith("/"):  # any other depends on the job's own PATH and folder
        try:
            find_program(job.shell, {})
        except Failure as failure:
            file.warn(job.line, failure)


def _check_env_file(job: Job, file: JobFile) -> None:
    """Only a warning: the file may appear before the job's first run."""
    try:
        job.read_env_file()
    except Failure as failure:
        file.warn(job.line, f"env_file: {failure}")
