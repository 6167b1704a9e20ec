"""Reads the YAML files that users write, within limits."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeVar

import yaml

_T = TypeVar("_T")

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_NODES = 200_000  # counted with aliases expanded


class _Loader(yaml.SafeLoader):
    """Refuses deep nesting, alias bombs and repeated keys."""

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._depth = self._nodes = 0
        self._sizes: dict[int, tuple[int, int]] = {}
        self._deepest = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        alias = self.check_event(yaml.AliasEvent)
        nodes, deepest = self._nodes, self._deepest
        self._depth = self._deepest = self._depth + 1
        if self._depth <= MAX_DEPTH:
            node = super().compose_node(parent, index)
            # An alias to a node that is not complete yet makes a cycle.
            size, height = self._sizes.get(id(node), (MAX_NODES, 0)) if alias else (1, 0)
            self._nodes += size
            self._deepest = max(self._deepest, self._depth + height)
        if self._deepest > MAX_DEPTH:
            raise ValueError(f"it is nested deeper than {MAX_DEPTH} levels")
        if self._nodes > MAX_NODES:
            raise ValueError(f"it has more than {MAX_NODES:,} values, aliases included")
        self._sizes[id(node)] = (self._nodes - nodes, self._deepest - self._depth)
        self._depth, self._deepest = self._depth - 1, max(deepest, self._deepest)
        if isinstance(node, yaml.MappingNode) and not alias:
            _refuse_repeats(node)
        return node


def _refuse_repeats(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode) and key.value != "<<":
            if key.value in seen:
                raise ValueError(f"line {key.start_mark.line + 1}: {key.value!r} is given twice")
            seen.add(key.value)


def read_yaml(path: str | os.PathLike[str], parse: Callable[[object], _T]) -> _T:
    """Parse a file. Every mistake in it is a ValueError that starts with the file's name."""
    with open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    try:
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES:,} bytes")
        try:
            document = yaml.load(data, _Loader)
        except (LookupError, AttributeError, TypeError, OverflowError):  # as from `!!bool maybe`
            raise ValueError("a value does not fit its YAML tag") from None
        return parse(document)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = f"line {line}: {error.problem}"
    except yaml.YAMLError:
        problem = "it is not text in UTF-8 or UTF-16"
    except ValueError as error:
        problem = str(error)
    raise ValueError(f"{os.fspath(path)}: {problem}")
