"""`RouterLLM`: an ordinary LiveKit LLM that hands each request to the tier its scene deserves."""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from livekit.agents import (
    DEFAULT_API_CONNECT_OPTIONS,
    NOT_GIVEN,
    APIConnectOptions,
    NotGivenOr,
    inference,
    llm,
)

from . import crisis
from .budget import BudgetConfig, BudgetGuard, check_number
from .context import Items, is_instruction
from .core import Core
from .ledger import Ledger
from .router import ModelRouter, ScenePlacements
from .scenes import Scene, Tier
from .storage import Store
from .stream import RoutedStream
from .tasks import BackgroundTasks
from .triage import MARK_ID, CrisisDetector, Triage

logger = logging.getLogger("livekit.plugins.pickup")

FALLBACK_LINE = "Sorry, I lost my train of thought. Could you say that again?"
CRISIS_LINE = (
    "I'm here with you, and I'm listening. "
    "If you are in immediate danger, please call your local emergency number now."
)

Model = llm.LLM[Any] | str | None


class SceneLLM(llm.LLM[Literal["route_decision", "degraded", "crisis"]]):
    """A router, fixed to one scene."""

    def __init__(self, router: RouterLLM, scene: str | None) -> None:
        super().__init__()
        self._router, self._scene = router, scene

    @property
    def model(self) -> str:
        return str(self._scene or "router")

    @property
    def provider(self) -> str:
        return "pickup"

    def chat(
        self,
        *,
        chat_ctx: llm.ChatContext,
        tools: list[llm.Tool] | None = None,
        conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS,
        parallel_tool_calls: NotGivenOr[bool] = NOT_GIVEN,
        tool_choice: NotGivenOr[llm.ToolChoice] = NOT_GIVEN,
        extra_kwargs: NotGivenOr[dict[str, Any]] = NOT_GIVEN,
    ) -> RoutedStream:
        return RoutedStream(
            self,
            self._router.core,
            self._scene or _scene_of(chat_ctx.items),
            chat_ctx=chat_ctx,
            tools=tools or [],
            conn_options=conn_options,
            options={
                "parallel_tool_calls": parallel_tool_calls,
                "tool_choice": tool_choice,
                "extra_kwargs": extra_kwargs,
            },
        )

    def emit(self, event: Any, *args: Any) -> None:
        # A routed stream's own metrics would count the provider's tokens a second time.
        if event == "metrics_collected" and args[0].label == self.label:
            return
        try:
            super().emit(event, *args)
        except TypeError:  # the one error of a listener's that LiveKit lets through
            logger.exception("a listener of %s failed", event)


class RouterLLM(SceneLLM):
    """Routes by scene inside a daily budget. docs/routing.md lists the options.

    It emits `route_decision` (a `RouteDecision`) for every request, and `degraded` (a
    `DegradedEvent`) when one gets less than its scene asks for.
    """

    def __init__(
        self,
        *,
        high: Model = None,
        standard: Model = None,
        low: Model = None,
        daily_tokens: int | None = None,
        warn_ratio: float = 0.8,
        hard_stop_ratio: float = 0.95,
        timezone: str = "UTC",
        store: Store | None = None,
        budget_name: str = "default",
        store_timeout: float = 0.5,
        reservation_ttl: float = 60.0,
        first_token_timeout: float = 5.0,
        fallback_line: str = FALLBACK_LINE,
        crisis_detector: CrisisDetector | None = crisis.crisis_score,
        crisis_threshold: float = crisis.THRESHOLD,
        crisis_event_threshold: float = crisis.EVENT_THRESHOLD,
        crisis_peers: Sequence[llm.LLM[Any] | str] = (),
        crisis_line: str = CRISIS_LINE,
        scenes: ScenePlacements | None = None,
        context_budgets: Mapping[Tier, int] | None = None,
        summarize: bool = True,
        batch_interval: float = 1800.0,
        batch_size: int = 20,
        clock: Callable[[], float] | None = None,
    ) -> None:
        super().__init__(self, None)
        check_number("store_timeout", store_timeout)
        check_number("reservation_ttl", reservation_ttl, most=86_400)
        check_number("first_token_timeout", first_token_timeout, most=3600)
        check_number("crisis_threshold", crisis_threshold, most=1)
        check_number("crisis_event_threshold", crisis_event_threshold, most=1)
        for name, line in (("fallback_line", fallback_line), ("crisis_line", crisis_line)):
            if not isinstance(line, str) or not line.strip():
                raise ValueError(f"{name} must be some text: it is said instead of silence")
        tiers = {Tier.HIGH: high, Tier.STANDARD: standard, Tier.LOW: low}
        providers = {t: _as_llm(t, model) for t, model in tiers.items() if model is not None}
        if not providers:
            raise ValueError("give at least one of high, standard and low")

        daily = math.inf if daily_tokens is None else daily_tokens
        guard = BudgetGuard(BudgetConfig(daily, warn_ratio, hard_stop_ratio, timezone), clock=clock)
        self._model_wanted = crisis_detector is crisis.crisis_score
        # Only the built-in detector may need seconds, and only to load.
        patience = 3.0 if self._model_wanted else 0.5
        self.core = Core(
            front=self,
            router=ModelRouter(
                providers, guard=guard, scenes=scenes, context_budgets=context_budgets
            ),
            ledger=Ledger(
                guard,
                store,
                name=budget_name,
                timeout=store_timeout,
                reservation_ttl=reservation_ttl,
            ),
            triage=Triage(crisis_detector, crisis_threshold, patience),
            first_token_timeout=first_token_timeout,
            fallback_line=fallback_line,
            crisis_line=crisis_line,
            crisis_event_threshold=crisis_event_threshold,
            crisis_peers=[_as_llm("crisis_peers", peer) for peer in crisis_peers],
            summarize=summarize,
        )
        """Shared with this package's call wiring. It is not for users."""
        self.tasks = BackgroundTasks(self, store, budget_name, batch_interval, batch_size)

    @property
    def guard(self) -> BudgetGuard:
        """What this process has spent today."""
        return self.core.ledger.guard

    def for_scene(self, scene: Scene | str) -> SceneLLM:
        """An LLM whose every request is this scene. A skipped request yields nothing."""
        self.core.router.placement(scene)
        return SceneLLM(self, scene)

    def prewarm(self, *, loop: asyncio.AbstractEventLoop | None = None) -> None:
        for provider in self.core.providers:
            provider.prewarm(loop=loop)
        if self._model_wanted:
            self._model_wanted = False
            (loop or asyncio.get_event_loop()).run_in_executor(None, crisis.load)

    async def aclose(self) -> None:
        """Stop what is running, write all spend to the store, and close the tiers."""
        await self.core.aclose()


def _as_llm(name: str, model: llm.LLM[Any] | str) -> llm.LLM[Any]:
    if isinstance(model, str):
        return inference.LLM(model)
    if not isinstance(model, llm.LLM):
        raise TypeError(f"{name} must be an LLM or a model's name, not {type(model).__name__}")
    return model


def _scene_of(items: Items) -> Scene:
    """Dialogue if the context ends in something to answer; otherwise the agent speaks first."""
    said = [i for i in items[-4:] if i.id != MARK_ID and i.type != "agent_config_update"]
    last = said[-1] if said else None
    if last is None or is_instruction(last) or last.type == "agent_handoff":
        return Scene.PROACTIVE_MESSAGE
    own = last.type == "message" and last.role == "assistant"
    return Scene.PROACTIVE_MESSAGE if own else Scene.DIALOGUE_MAIN
