"""Virtual time: sleeps cost nothing, and every clock that LiveKit reads moves with the loop."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import math
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, TypeVar
from unittest import mock

from pydantic import BaseModel

_T = TypeVar("_T")

_REAL_TIME = time.time
# Work in a thread takes no virtual time, unless it outlasts this many real seconds: then it is
# probably waiting for the loop, and both run on in real time.
_THREAD_PATIENCE = 2.0


def run_virtual(main: Coroutine[Any, Any, _T]) -> _T:
    """Like `asyncio.run`, under virtual time. It needs the `testing` extra."""
    return asyncio.run(in_virtual_time(main))


async def in_virtual_time(work: Awaitable[_T]) -> _T:
    import looptime

    loop = asyncio.get_running_loop()
    if time.time is not _REAL_TIME or type(loop).__module__.startswith("async_solipsism"):
        return await work  # time is virtual already
    assert isinstance(loop, asyncio.BaseEventLoop), "virtual time needs the standard event loop"
    now = float(math.ceil(loop.time()))
    virtual = looptime.patch_event_loop(loop)
    virtual.setup_looptime(start=now, noop_cycles=0, _enabled=True)
    _follow_patched_clock()
    try:
        with (
            _clocks_of(loop),
            mock.patch.object(loop, "run_in_executor", _waiting(loop)),
            mock.patch.object(loop, "call_at", _on_ticks(loop)),
        ):
            return await work
    finally:  # closing a loop has timeouts of its own, which must not pass at once
        virtual.setup_looptime(_enabled=False)


def _on_ticks(loop: asyncio.AbstractEventLoop) -> Callable[..., asyncio.TimerHandle]:
    """looptime counts microseconds, and before 0.8 it never reaches a time between two."""
    call_at = loop.call_at
    return lambda when, *args, **kwargs: call_at(round(when, 6), *args, **kwargs)


def _waiting(loop: asyncio.AbstractEventLoop) -> Callable[..., asyncio.Future[Any]]:
    submit = loop.run_in_executor

    def run_in_executor(executor: Any, work: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        done = threading.Event()

        def run() -> Any:
            try:
                return work(*args)
            finally:
                done.set()

        future = submit(executor, run)
        done.wait(_THREAD_PATIENCE)
        return future

    return run_in_executor


@contextlib.contextmanager
def _clocks_of(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    thread = threading.get_ident()

    def following(real: Callable[[], float]) -> Callable[[], float]:
        offset = real() - loop.time()
        # LiveKit divides by durations, so no two readings may be the same.
        nudges = itertools.count(0.0, 1e-9)
        return lambda: (
            loop.time() + offset + next(nudges) if threading.get_ident() == thread else real()
        )

    with contextlib.ExitStack() as stack:
        for name in ("time", "monotonic", "perf_counter"):
            stack.enter_context(mock.patch.object(time, name, following(getattr(time, name))))
        yield


@functools.cache
def _follow_patched_clock() -> None:
    """LiveKit's models captured `time.time` at import, which would misorder the history."""
    models, found = [BaseModel], []
    while models:
        model = models.pop()
        models += model.__subclasses__()
        if model.__module__.startswith("livekit.agents"):
            fields = [f for f in model.model_fields.values() if f.default_factory is _REAL_TIME]
            found += [model] * bool(fields)
            for field in fields:
                field.default_factory = lambda: time.time()
    for model in found:
        model.model_rebuild(force=True)
