"""Runs a crisis detector off the event loop, once for each thing said."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from livekit.agents import llm

from .context import Items, is_user, text_of

logger = logging.getLogger("livekit.plugins.pickup")

CrisisDetector = Callable[[str], bool | float | Awaitable[bool | float]]

MARK_ID = "pickup.crisis"
_REMEMBERED = 20_000


def mark_crisis(chat_ctx: llm.ChatContext) -> None:
    """Mark a chat context, so that `RouterLLM` treats its call as a crisis. No model sees this."""
    if chat_ctx.get_by_id(MARK_ID) is None:
        chat_ctx.add_message(role="system", content="The caller may be in a crisis.", id=MARK_ID)


class Finding(NamedTuple):
    crisis: bool
    began_with: str | None = None
    """The id of the first message that read as a crisis."""
    unsure: bool = False
    """The detector failed on something, so a crisis cannot be ruled out."""


class Triage:
    def __init__(self, detector: CrisisDetector | None, threshold: float, patience: float) -> None:
        self._detector, self.threshold, self._patience = detector, threshold, patience
        self._scores: OrderedDict[int, float] = OrderedDict()
        self._running: dict[int, asyncio.Future[bool | float]] = {}
        self._threads: ThreadPoolExecutor | None = None

    async def examine(self, items: Items) -> Finding:
        said = {item.id: text_of(item) for item in items if is_user(item)}
        scores = await self.scores(said.values())
        first = (i for i, score in zip(said, scores, strict=True) if (score or 0) >= self.threshold)
        began_with = next(first, None)
        crisis = began_with is not None or any(item.id == MARK_ID for item in items)
        return Finding(crisis, began_with, unsure=not crisis and None in scores)

    async def scores(self, texts: Iterable[str]) -> list[float | None]:
        """A score for each text; None where the detector failed or took too long."""
        keys = [(hash(text), text) for text in texts]
        if self._detector is None:
            return [0.0] * len(keys)
        fresh = [(key, text) for key, text in keys if key not in self._scores]
        if fresh:
            futures = [self._start(key, text, self._detector) for key, text in reversed(fresh)]
            await asyncio.wait(futures, timeout=self._patience)
        return [self._scores.get(key) for key, _ in keys]

    def _start(self, key: int, text: str, detector: CrisisDetector) -> asyncio.Future[bool | float]:
        if key not in self._running:
            future: asyncio.Future[Any]
            if inspect.iscoroutinefunction(detector) or inspect.iscoroutinefunction(
                type(detector).__call__
            ):
                future = asyncio.ensure_future(detector(text))  # type: ignore[arg-type]
            else:
                # Threads of its own, so that a slow detector cannot starve the VAD's.
                self._threads = self._threads or ThreadPoolExecutor(2, "pickup-crisis")
                future = asyncio.get_running_loop().run_in_executor(self._threads, detector, text)
            future.add_done_callback(lambda done: self._finished(key, done))
            self._running[key] = future
        return self._running[key]

    async def aclose(self) -> None:
        running = list(self._running.values())
        for future in running:
            future.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        if self._threads is not None:
            self._threads.shutdown(wait=False)
            self._threads = None

    def _finished(self, key: int, future: asyncio.Future[bool | float]) -> None:
        del self._running[key]
        if future.cancelled():
            return
        try:
            self._scores[key] = float(future.result())
        except Exception as error:
            logger.warning("the crisis detector failed: %s", type(error).__name__)
        if len(self._scores) > _REMEMBERED:
            self._scores.popitem(last=False)
