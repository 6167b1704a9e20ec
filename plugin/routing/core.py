"""What all of a router's requests share: the budget, triage, conversations and background work."""

from __future__ import annotations

import asyncio
import logging
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from livekit.agents import llm
from livekit.agents.metrics import LLMMetrics

from . import compaction, telemetry
from .context import Conversation, Conversations, Items, View
from .ledger import Ledger
from .router import ModelRouter, RouteDecision
from .scenes import Scene
from .storage import Spend
from .triage import Triage

if TYPE_CHECKING:
    from .llm import RouterLLM

logger = logging.getLogger("livekit.plugins.pickup")


@dataclass(frozen=True)
class DegradedEvent:
    """A request got less than its scene asks for."""

    decision: RouteDecision
    line: str
    """An in-character line, for apps that want to narrate it."""


@dataclass
class Core:
    front: RouterLLM
    router: ModelRouter
    ledger: Ledger
    triage: Triage
    first_token_timeout: float
    fallback_line: str
    crisis_line: str
    crisis_event_threshold: float
    crisis_peers: list[llm.LLM[Any]]
    summarize: bool

    def __post_init__(self) -> None:
        self.has_budget = self.ledger.guard.config.daily_tokens < math.inf
        self.providers = {*self.router.providers.values(), *self.crisis_peers}
        self._conversations = Conversations()
        self._running: set[asyncio.Task[Any]] = set()
        self._warned_on = ""

    def track(self, task: asyncio.Task[Any] | None) -> None:
        if task is not None:
            self._running.add(task)
            task.add_done_callback(self._running.discard)

    def view(self, items: Items, keep_id: str | None) -> View:
        try:
            return self._conversations.view(items, keep_id)
        except Exception:
            logger.exception("the token meter failed; recounting")
            return View((), items, (), Conversation(), keep_id)

    def announce(self, decision: RouteDecision) -> None:
        telemetry.decided(decision)
        self.front.emit("route_decision", decision)
        if decision.degraded:
            self.front.emit("degraded", DegradedEvent(decision, self.fallback_line))

    def tell_sessions(self, owner: llm.LLM[Any], event: str, value: object) -> None:
        """A session listens either to the router or to one of its scenes, never to both."""
        for emitter in {self.front, owner}:
            emitter.emit(event, value)

    def spent(self, spend: Spend, metrics: LLMMetrics | None, owner: llm.LLM[Any]) -> None:
        self.ledger.settle(spend)
        telemetry.spent(spend)
        if metrics is not None:
            self.tell_sessions(owner, "metrics_collected", metrics)
        ratio = self.ledger.ratio()
        if ratio >= self.ledger.guard.config.warn_ratio and self._warned_on != spend.day:
            self._warned_on = spend.day
            logger.warning("%.0f%% of today's token budget is used", 100 * ratio)

    def after_reply(self, view: View, budget: int) -> None:
        if self.summarize and compaction.is_due(view, budget):
            model = self.front.for_scene(Scene.MEMORY_GIST)
            room = self.router.context_budgets[self.router.placement(Scene.MEMORY_GIST).tier]
            view.conversation.compacting = True
            task = asyncio.create_task(compaction.compact(view, budget, model, room))
            task.add_done_callback(lambda _: setattr(view.conversation, "compacting", False))
            self.track(task)

    async def aclose(self) -> None:
        running = list(self._running)
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        await self.triage.aclose()
        await self.ledger.aclose()
        await asyncio.gather(*(model.aclose() for model in self.providers), return_exceptions=True)
