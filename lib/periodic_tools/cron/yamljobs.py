"""Reading the two YAML formats: a task file, and the cron section of .rr.yaml."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from periodic_tools.core.calendar.duration import parse_duration
from periodic_tools.core.calendar.zones import find_zone
from periodic_tools.core.errors import Failure
from periodic_tools.cron.job import KEYS, Job, JobFile, unknown_key
from periodic_tools.cron.log import parse_level
from periodic_tools.cron.yamltree import Misread, Node, read_documents

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^{}]*))?\}")
_SHELL_CODE = ("command", "on_failure", "on_success")  # the shell expands these, and safely
_ABSENT = Node(None, 1)


def read_yaml(data: bytes, path: str, now: float) -> JobFile:
    file, name = JobFile(), os.path.basename(path)
    try:
        for document in read_documents(data):
            keys = _keys(document)
            if "cron" in keys or name.startswith(".rr.") or ("version" in keys and "command" not in keys):
                _read_roadrunner(keys, file, path, now)
            else:
                job = Job(path, document.line)
                if not (keys.get("name", _ABSENT).value or keys.get("task_name", _ABSENT).value):
                    keys = keys | {"task_name": Node(os.path.splitext(name)[0], document.line)}
                _read_job(job, keys, file, now)
    except Failure as failure:
        raise Failure(f"{path}: {failure}") from None
    return file


def _read_roadrunner(top: dict[str, Node], file: JobFile, path: str, now: float) -> None:
    cron = _keys(top.get("cron", _ABSENT))
    for key in cron.keys() - (known := ("timezone", "grace_period", "jobs")):
        raise Misread(cron[key].line, unknown_key(key, known))
    file.is_roadrunner = True
    with _setting(cron, "timezone") as text:
        zone = find_zone(text or "UTC")
    with _setting(cron, "grace_period") as text:
        file.grace_period = parse_duration(text, "grace_period") if text else None
    with _setting(_keys(top.get("metrics", _ABSENT)), "address") as text:
        file.address = text
    with _setting(_keys(top.get("logs", _ABSENT)), "level") as text:
        file.level = text and parse_level(text)
    jobs = cron.get("jobs", _ABSENT)
    if not isinstance(jobs.value, list | None):
        raise Misread(jobs.line, "jobs must be a list, with a dash before each job")
    for node in jobs.value or []:
        job = Job(path, node.line)
        job.timezone, job.discards_output = zone, True
        _read_job(job, _keys(node), file, now)


def _read_job(job: Job, keys: dict[str, Node], file: JobFile, now: float) -> None:
    expand = _expand if file.is_roadrunner else str
    for key, node in keys.items():
        with _at(node.line):
            if key == "env":
                for name, value in _variables(node):
                    job.add_variable(name, expand(value))
            elif key in ("save_output", "mailto") and isinstance(node.value, list):
                job.set(key, ",".join(_text(each, key) for each in node.value))
            elif key == "jobs":
                raise Failure("unknown key 'jobs'; a list of jobs goes under `cron:`, as in .rr.yaml")
            elif node.value is not None or key not in KEYS:
                job.set(key, _text(node, key) if key in _SHELL_CODE else expand(_text(node, key)))
    with _at(keys["schedule"].line if job.schedule and job.command and job.name else job.line):
        job.complete(now)
        file.add(job)


def _variables(node: Node) -> list[tuple[str, str]]:
    if isinstance(node.value, dict):
        return [(name, _text(value, name)) for name, value in node.value.items()]
    pairs = [_text(each, "env").partition("=") for each in (node.value if isinstance(node.value, list) else [node])]
    if node.value is not None and not all(equals for _, equals, _ in pairs):
        raise Failure("env must be a mapping, or a list of NAME=value")
    return [(name, value) for name, equals, value in pairs if equals]


def _keys(node: Node) -> dict[str, Node]:
    if not isinstance(node.value, dict | None):
        raise Misread(node.line, "expected `key: value` lines here")
    keys = {key.lower(): value for key, value in (node.value or {}).items()}
    if len(keys) < len(node.value or {}):
        raise Misread(node.line, "a key is given twice, in different letter case")
    return keys


def _text(node: Node, key: str) -> str:
    if isinstance(node.value, list | dict):
        raise Failure(f"{key} must be text; quote it if it starts with [ or {{")
    return node.value or ""


def _expand(text: str) -> str:
    return _VARIABLE.sub(lambda found: os.environ.get(found[1]) or found[2] or "", text)


@contextmanager
def _at(line: int) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        raise Misread(line, failure) from None


@contextmanager
def _setting(keys: dict[str, Node], key: str) -> Iterator[str]:
    node = keys.get(key, _ABSENT)
    with _at(node.line):
        yield _expand(_text(node, key)).strip()
