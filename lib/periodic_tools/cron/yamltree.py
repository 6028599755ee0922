"""YAML as nested text with line numbers. Nothing is guessed: `007` and `true` stay as typed."""

from __future__ import annotations

import os

import yaml

from periodic_tools.core.errors import Failure

_DEEPEST = 20
_MOST_VALUES = 1_000_000  # counting an alias as all that it stands for
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Node:
    __slots__ = ("line", "value")

    def __init__(self, value: str | list[Node] | dict[str, Node] | None, line: int) -> None:
        self.value, self.line = value, line


class Misread(Failure):
    def __init__(self, line: int, message: object) -> None:
        super().__init__(f"line {line}: {message}")


def read_documents(data: bytes) -> list[Node]:
    try:
        return _build(data)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        hint = "; quote a value that starts with * or @" * ("alias" in str(error) or "any token" in str(error))
        if b"".join(data.splitlines()[line : line + 1]).lstrip(b" ").startswith(b"	"):
            hint = "; indent with spaces, not tabs"
        raise Misread(line + 1, f"{error.problem}{hint}") from None
    except yaml.YAMLError as error:
        raise Failure(f"it is not UTF-8 text: {str(error).splitlines()[0]}") from None


def _build(data: bytes) -> list[Node]:
    """From the parser's events, so that a limit is enforced before the work is done."""
    open_nodes: list[tuple[list[Node], yaml.CollectionStartEvent, int, int]] = []
    items: list[Node] = []
    anchors: dict[str | None, tuple[Node, int]] = {}
    count = 0
    for event in yaml.parse(data, _LOADER):
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value in ("", "~", "null")
            items.append(Node(None if is_null else os.fsdecode(event.value.encode(errors="replace")), line))
            anchors[event.anchor], count = (items[-1], 1), count + 1
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise Misread(line, f"unknown alias *{event.anchor}; quote a value that starts with *")
            items.append(anchors[event.anchor][0])
            count += anchors[event.anchor][1]
        elif isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((items, event, line, count))
            items, count = [], count + 1
        elif isinstance(event, yaml.CollectionEndEvent):
            outer, start, line, count_before = open_nodes.pop()
            outer.append(Node(_mapping(items) if isinstance(start, yaml.MappingStartEvent) else items, line))
            items, anchors[start.anchor] = outer, (outer[-1], count - count_before)
        if len(open_nodes) > _DEEPEST or count > _MOST_VALUES:
            raise Misread(line, f"YAML may nest {_DEEPEST} deep and hold {_MOST_VALUES} values, aliases included")
    return [document for document in items if document.value is not None]


def _mapping(items: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, node in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key.value, str):
            raise Misread(key.line, "a key must be text")
        if key.value in own:
            raise Misread(key.line, f"the key '{key.value}' is given twice")
        if key.value != "<<":
            own[key.value] = node
            continue
        for source in reversed(node.value) if isinstance(node.value, list) else [node]:
            if not isinstance(source.value, dict):
                raise Misread(key.line, "<< needs a mapping")
            merged |= source.value
    return merged | own
