"""YAML as nested text with line numbers. Nothing is guessed: `007` and `true` stay as typed."""

import os

import yaml

from periodic_tools.core.errors import Failure

_DEEPEST = 20
_MOST_VALUES = 1_000_000  # counting an alias as all that it stands for
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Node:
    __slots__ = ("line", "value")

    def __init__(self, value: str | list[Node] | dict[str, Node] | None, line: int) -> None:
        self.value = value
        self.line = line


class Misread(Failure):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def read_documents(data: bytes) -> list[Node]:
    builder = _TreeBuilder()
    try:
        for event in yaml.parse(data, _LOADER):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Misread(line, f"{error.problem}{_hint(error, data, line)}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise Misread(line, f"it is not UTF-8 text: {error.reason}") from None
    return [document for document in builder.items if document.value is not None]


def _hint(error: yaml.MarkedYAMLError, data: bytes, line: int) -> str:
    text = b"".join(data.splitlines()[line - 1 : line])
    if text.lstrip(b" ").startswith(b"\t"):
        return "; indent with spaces, not tabs"
    if "alias" in str(error.context) or "any token" in str(error.problem):
        return "; quote a value that starts with * or @"
    return ""


class _OpenCollection:
    def __init__(self, start: yaml.CollectionStartEvent, line: int, outer_items: list[Node], count_before: int) -> None:
        self.start = start
        self.line = line
        self.outer_items = outer_items
        self.count_before = count_before


class _TreeBuilder:
    """It works from the parser's events, so that a limit is enforced before the work is done."""

    def __init__(self) -> None:
        self.items: list[Node] = []  # of the innermost open collection; at the end, the documents
        self._open: list[_OpenCollection] = []
        self._anchors: dict[str, tuple[Node, int]] = {}  # each with the number of values in it
        self._count = 0

    def take(self, event: yaml.Event) -> None:
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value in ("", "~", "null")
            text = None if is_null else os.fsdecode(event.value.encode(errors="replace"))
            self._add(Node(text, line), 1, event.anchor)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Misread(line, f"unknown alias *{event.anchor}; quote a value that starts with *")
            node, size = self._anchors[event.anchor]
            self._add(node, size, None)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._open.append(_OpenCollection(event, line, self.items, self._count))
            self.items = []
        elif isinstance(event, yaml.CollectionEndEvent):
            self._close(self._open.pop())
        if len(self._open) > _DEEPEST or self._count > _MOST_VALUES:
            raise Misread(line, f"YAML may nest {_DEEPEST} deep and hold {_MOST_VALUES} values, aliases included")

    def _close(self, collection: _OpenCollection) -> None:
        value = _mapping(self.items) if isinstance(collection.start, yaml.MappingStartEvent) else self.items
        size = self._count - collection.count_before + 1
        self.items = collection.outer_items
        self._count = collection.count_before
        self._add(Node(value, collection.line), size, collection.start.anchor)

    def _add(self, node: Node, size: int, anchor: str | None) -> None:
        self.items.append(node)
        self._count += size
        if anchor:
            self._anchors[anchor] = node, size


def _mapping(items: list[Node]) -> dict[str, Node]:
    """The items are keys and values in turn."""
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
        sources = node.value if isinstance(node.value, list) else [node]
        for source in reversed(sources):  # the first has the last word
            if not isinstance(source.value, dict):
                raise Misread(key.line, "<< needs a mapping")
            merged |= source.value
    return merged | own
