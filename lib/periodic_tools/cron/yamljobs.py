"""Reading the two YAML formats: a task file, and the cron section of .rr.yaml."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, tzinfo

from periodic_tools.core.alerts.channels import CHANNELS
from periodic_tools.core.calendar.duration import parse_duration
from periodic_tools.core.calendar.zones import find_zone
from periodic_tools.core.errors import Failure
from periodic_tools.core.values import one_of
from periodic_tools.cron.job import KEYS, Job, unknown_key
from periodic_tools.cron.jobfile import JobFile
from periodic_tools.cron.yamltree import Misread, Node, read_documents

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^{}]*))?\}")
_SHELL_CODE = ("command", "on_failure", "on_success")  # the shell expands these, and safely
_LIST_SEPARATORS = {"save_output": ",", "ok_status": ",", "later_status": ","}
_LIST_SEPARATORS |= {key: channel.separator for key, channel in CHANNELS.items()}
_CRON_KEYS = ("timezone", "grace_period", "jobs")
_LEVEL_ALIASES = {"warning": "warn", "panic": "error", "fatal": "error"}
_ABSENT = Node(None, 1)

Keys = dict[str, Node]


def read_yaml(data: bytes, file: JobFile) -> None:
    documents = []
    with _noting_errors(file, 1):
        documents = read_documents(data)
    for document in documents:
        with _noting_errors(file, document.line):
            keys = _keys(document)
            if _is_roadrunner(keys, file.path):
                _read_roadrunner(keys, file)
            else:
                _read_task(keys, file, document.line)


def _is_roadrunner(keys: Keys, path: str) -> bool:
    if "cron" in keys or os.path.basename(path).startswith(".rr."):
        return True
    return "version" in keys and "command" not in keys


def _read_task(keys: Keys, file: JobFile, line: int) -> None:
    if not (keys.get("name", _ABSENT).value or keys.get("task_name", _ABSENT).value):
        stem, _ = os.path.splitext(os.path.basename(file.path))
        keys = keys | {"task_name": Node(stem, line)}
    _read_job(file.new_job(line), keys, file)


def _read_roadrunner(top: Keys, file: JobFile) -> None:
    file.is_roadrunner = True
    cron = _keys(top.get("cron", _ABSENT))
    for key, node in cron.items():
        if key not in _CRON_KEYS:
            file.refuse(node.line, unknown_key(key, _CRON_KEYS))
    zone = _read_settings(top, cron, file)
    jobs = cron.get("jobs", _ABSENT)
    if not isinstance(jobs.value, list | None):
        raise Misread(jobs.line, "jobs must be a list, with a dash before each job")
    folder = os.path.dirname(os.path.abspath(file.path))  # RoadRunner moves there as it starts
    for node in jobs.value or []:
        job = file.new_job(node.line)
        job.timezone = zone
        job.workdir = folder
        job.discards_output = True
        with _noting_errors(file, node.line):
            _read_job(job, _keys(node), file)


def _read_settings(top: Keys, cron: Keys, file: JobFile) -> tzinfo | None:
    """Those of the daemon go on the file. Returns the jobs' zone."""
    zone: tzinfo | None = UTC
    if node := cron.get("timezone"):
        with _noting_errors(file, node.line):
            zone = find_zone(_setting(node, "timezone") or "UTC")
    if node := cron.get("grace_period"):
        with _noting_errors(file, node.line):
            if text := _setting(node, "grace_period"):
                file.grace_period = parse_duration(text, "grace_period")
    if node := _keys(top.get("metrics", _ABSENT)).get("address"):
        with _noting_errors(file, node.line):
            file.address = _setting(node, "address")
    if node := _keys(top.get("logs", _ABSENT)).get("level"):
        with _noting_errors(file, node.line):
            if text := _setting(node, "level").lower():
                file.level = one_of(_LEVEL_ALIASES.get(text, text), "the level", ("debug", "info", "warn", "error"))
    return zone


def _read_job(job: Job, keys: Keys, file: JobFile) -> None:
    errors_before = len(file.errors)
    for key, node in keys.items():
        try:
            _read_key(job, key, node, expands=file.is_roadrunner)
        except Failure as failure:
            file.refuse(node.line, failure)
    has_all_parts = job.schedule and job.command and job.name
    if has_all_parts or len(file.errors) == errors_before:  # a misspelt key is not also a missing one
        line = keys["schedule"].line if has_all_parts else job.line
        try:
            file.add(job, line)
        except Failure as failure:
            file.refuse(line, failure)


def _read_key(job: Job, key: str, node: Node, expands: bool) -> None:
    if key == "jobs":
        raise Failure("unknown key 'jobs'; a list of jobs goes under `cron:`, as in .rr.yaml")
    if key not in KEYS:
        raise Failure(unknown_key(key, KEYS))
    if node.value is None:
        return
    if key == "env":
        for name, value in _variables(node):
            job.add_variable(name, _expand(value) if expands else value)
        return
    if key in _LIST_SEPARATORS and isinstance(node.value, list):
        text = _LIST_SEPARATORS[key].join(_text(each, key) for each in node.value)
    else:
        text = _text(node, key)
    job.set(key, _expand(text) if expands and key not in _SHELL_CODE else text)


def _variables(node: Node) -> list[tuple[str, str]]:
    if isinstance(node.value, dict):
        return [(name, _text(value, name)) for name, value in node.value.items()]
    variables = []
    for each in node.value if isinstance(node.value, list) else [node]:
        name, equals, value = _text(each, "env").partition("=")
        if not equals:
            raise Failure("env must be a mapping, or a list of NAME=value")
        variables.append((name, value))
    return variables


def _keys(node: Node) -> Keys:
    if node.value is None:
        return {}
    if not isinstance(node.value, dict):
        raise Misread(node.line, "expected `key: value` lines here")
    keys = {key.lower(): value for key, value in node.value.items()}
    if len(keys) < len(node.value):
        raise Misread(node.line, "a key is given twice, in different letter case")
    return keys


def _text(node: Node, key: str) -> str:
    if isinstance(node.value, list | dict):
        raise Failure(f"{key} must be text; quote it if it starts with [ or {{")
    return node.value or ""


def _setting(node: Node, key: str) -> str:
    return _expand(_text(node, key)).strip()


def _expand(text: str) -> str:
    """${NAME} and ${NAME:-default}, from our own environment."""
    return _VARIABLE.sub(lambda found: os.environ.get(found[1]) or found[2] or "", text)


@contextmanager
def _noting_errors(file: JobFile, line: int) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        file.refuse(failure.line if isinstance(failure, Misread) else line, failure)
