"""The `virtual_time` marker, for async tests that pytest-asyncio runs."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import pytest

from .virtual import in_virtual_time


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "virtual_time: run this async test under virtual time")


def pytest_runtest_setup(item: pytest.Item) -> None:
    if not (isinstance(item, pytest.Function) and item.get_closest_marker("virtual_time")):
        return
    if inspect.iscoroutinefunction(test := item.obj):

        @functools.wraps(test)
        async def virtual(*args: Any, **kwargs: Any) -> Any:
            return await in_virtual_time(test(*args, **kwargs))

        item.obj = virtual
