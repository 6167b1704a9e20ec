"""The classes that users meet, composed of their layer, a store and a file reader."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from .automation.rules import Rule, parse_rules
from .call.automation import CallAutomation
from .files import read_yaml
from .routing import llm
from .routing.config import ModelsFile
from .store import MEMORY, Location, open_store


class RouterLLM(llm.RouterLLM):
    """An LLM that routes by scene inside a daily budget. docs/routing.md lists the options.

    `store` is a SQLite path or a Redis URL. With a budget it defaults to a file in the user's data
    folder, since each call runs in its own process; ":memory:" opts out.
    """

    def __init__(
        self, *, store: Location | None = None, daily_tokens: int | None = None, **options: Any
    ) -> None:
        opened = open_store(store)
        private = store == MEMORY or (store is None and daily_tokens is None)
        super().__init__(store=None if private else opened, daily_tokens=daily_tokens, **options)
        self.tasks.store = opened

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], **overrides: Any) -> RouterLLM:
        """Build from a models.yaml. Keywords add to it, or replace what it says."""
        return read_yaml(path, lambda data: cls(**ModelsFile.parse(data).router_options(overrides)))


class Automation(CallAutomation):
    """Rules on calls. docs/automation.md lists the options.

    `rules` is a rules.yaml or a list; None takes those in the store. `store` is as `RouterLLM`'s.
    """

    def __init__(
        self,
        rules: str | os.PathLike[str] | Iterable[Rule | Mapping[str, Any]] | None = None,
        *,
        store: Location | None = None,
        **options: Any,
    ) -> None:
        parsed, source = None, ""
        if isinstance(rules, str | os.PathLike):
            parsed, source = read_yaml(rules, parse_rules), os.path.basename(rules)
        elif rules is not None:
            parsed = parse_rules({"rules": list(rules)})
        super().__init__(parsed, open_store(store), source=source, **options)
