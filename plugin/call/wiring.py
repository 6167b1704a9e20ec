"""Listeners, overrides and tasks that can all be undone at once."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

from livekit import rtc
from livekit.agents import Agent, AgentSession
from livekit.agents.utils import is_given

from ..log import logger


class Wiring:
    def __init__(self) -> None:
        self._undo = contextlib.ExitStack()
        self._overridden: set[tuple[int, str]] = set()
        self.tasks: set[asyncio.Task[Any]] = set()

    def on(self, emitter: rtc.EventEmitter[Any], event: str, listener: Callable[..., None]) -> None:
        emitter.on(event, listener)
        self._undo.callback(emitter.off, event, listener)

    def defer(self, undo: Callable[[], object]) -> None:
        self._undo.callback(undo)

    def override(self, target: object, name: str, wrap: Callable[[Any], Any]) -> None:
        """Wrap a public method of one object, once. Speech that is under way sees it too."""
        if target is None or (id(target), name) in self._overridden:
            return
        self._overridden.add((id(target), name))
        own = vars(target).get(name)
        wrapper = wrap(getattr(target, name))
        setattr(target, name, wrapper)

        def restore() -> None:
            if vars(target).get(name) is not wrapper:
                return  # wrapped again since; ours lets everything through by now
            if own is None:
                delattr(target, name)
            else:
                setattr(target, name, own)

        self._undo.callback(restore)

    def spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        task = asyncio.create_task(work, name=f"pickup.{getattr(work, '__qualname__', 'task')}")
        task.add_done_callback(self._finished)
        self.tasks.add(task)
        return task

    def undo(self) -> None:
        self._undo.close()
        self._overridden.clear()
        for task in self.tasks:
            task.cancel()

    def _finished(self, task: asyncio.Task[object]) -> None:
        self.tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            # A provider's message may quote the callee, so only its type is logged.
            logger.warning("%s failed: %s", task.get_name(), type(error).__name__)


class Pulse:
    """Wakes whoever waits for a condition, whenever something may have changed."""

    def __init__(self) -> None:
        self._waiters: set[asyncio.Future[None]] = set()

    def fire(self, *_: object) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def until(self, condition: Callable[[], object], deadline: float | None = None) -> bool:
        """Wait for `condition`, at most until the loop time `deadline`. True if it holds."""
        loop = asyncio.get_running_loop()
        while not condition():
            waiter: asyncio.Future[None] = loop.create_future()
            self._waiters.add(waiter)
            try:
                left = None if deadline is None else deadline - loop.time()
                if not (await asyncio.wait([waiter], timeout=left))[0]:
                    return bool(condition())
            finally:
                self._waiters.discard(waiter)
        return True


def agent_of(session: AgentSession[Any]) -> Agent | None:
    try:
        return session.current_agent
    except RuntimeError:
        return None


def model_of(session: AgentSession[Any], kind: str) -> Any:
    """The `llm`, `stt`, `tts` or `vad` in use: the agent's own, or else the session's."""
    agent = agent_of(session)
    return getattr(agent if agent and is_given(getattr(agent, kind)) else session, kind)


def room_of(session: AgentSession[Any]) -> rtc.Room | None:
    try:
        return session.room_io.room
    except RuntimeError:
        return None
