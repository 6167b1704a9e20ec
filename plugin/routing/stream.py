"""One routed request: triage, reserve, route, then down the ladder until a tier answers."""

from __future__ import annotations

import asyncio
import json
import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from livekit.agents import APIConnectOptions, APIError, llm

from ..meter import estimate_tokens
from .attempt import Attempt
from .context import View, price
from .core import Core
from .router import RouteDecision
from .scenes import SPOKEN, Scene, Tier
from .storage import Reservation, Spend
from .triage import MARK_ID, Finding

logger = logging.getLogger("livekit.plugins.pickup")

LINE_ID = "pickup.line"
"""The id of a chunk that holds one of the router's fixed lines."""

_EXPECTED_REPLY = 64  # tokens: two spoken sentences
_CRISIS_ATTEMPTS = 3
_CRISIS_PAUSE = 0.25


class RoutedStream(llm.LLMStream):
    # The provider's stream records the usage on its own span.
    _genai_operation_name = None

    def __init__(
        self,
        owner: llm.LLM[Any],
        core: Core,
        scene: str,
        *,
        chat_ctx: llm.ChatContext,
        tools: list[llm.Tool],
        conn_options: APIConnectOptions,
        options: dict[str, Any],
    ) -> None:
        # Retries at either layer would repeat what was already spoken; the ladder replaces them.
        once = replace(conn_options, max_retry=0)
        super().__init__(owner, chat_ctx=chat_ctx, tools=tools, conn_options=once)
        self._owner, self._core, self._scene = owner, core, scene
        self._request = {"tools": tools, "conn_options": once, **options}
        self._items = list(chat_ctx.items)
        self._view: View | None = None
        self._tool_tokens = sum(map(_price_tool, tools))
        self.routed = asyncio.Event()
        """Set once `decision` and `crisis` are known."""
        self.decision: RouteDecision | None = None
        self.crisis = False

    async def _run(self) -> None:
        core, spoken = self._core, self._scene in SPOKEN
        core.track(asyncio.current_task())
        finding = await core.triage.examine(self._items) if spoken else Finding(False)
        self._items = [item for item in self._items if item.id != MARK_ID]
        self.crisis = finding.crisis or self._scene == Scene.CRISIS
        scene = Scene.CRISIS if self.crisis else self._scene
        if spoken:
            self._view = core.view(self._items, finding.began_with)
        tier = core.router.placement(scene).tier
        _, context_tokens = self._fitted(core.router.context_budgets[tier])
        estimate = context_tokens + self._tool_tokens + _EXPECTED_REPLY

        ticket = core.ledger.ticket(estimate, core.router.skipped_from(scene, estimate))
        try:
            # If the detector failed, cost must not lower the tier: it may have been a crisis.
            exempt = self.crisis or finding.unsure or not core.has_budget
            committed = await core.ledger.reserve(ticket, wait=not exempt)
            if finding.unsure:
                decision = replace(core.router.route(Scene.CRISIS), scene=scene)
            else:
                decision = core.router.route_at(0 if exempt else committed, scene, estimate)
            self.decision = replace(decision, context_tokens=context_tokens)
            self.routed.set()
            core.announce(self.decision)
            if self.decision.provider is not None:
                await self._answer(self.decision, ticket)
        finally:
            # Frees the reservation of a request that reached no provider; otherwise a no-op.
            core.ledger.settle(Spend(ticket.id, ticket.day, str(scene), Tier.NONE.value))

    async def _answer(self, first: RouteDecision, ticket: Reservation) -> None:
        core = self._core
        failure: Exception | None = None
        for number, (decision, provider) in enumerate(self._ladder(first)):
            if number:
                if self.crisis:
                    await asyncio.sleep(_CRISIS_PAUSE)
                else:
                    core.announce(decision)
                ticket = core.ledger.ticket(ticket.tokens)
                await core.ledger.reserve(ticket, wait=False)
            items, tokens = self._fitted(decision.context_budget)
            attempt = Attempt(decision, provider, tokens + self._tool_tokens)
            try:
                request = {**self._request, "chat_ctx": llm.ChatContext(items)}
                await attempt.run(request, core.first_token_timeout, self._event_ch.send_nowait)
                after_tool = bool(self._items) and self._items[-1].type == "function_call_output"
                if self.crisis and not attempt.output and not after_tool:
                    raise APIError("the reply was empty")
            except Exception as error:
                failure = error
                # A provider's message may quote the callee, so only its type is logged.
                logger.warning("the %s tier failed: %s", decision.effective, type(error).__name__)
            else:
                if self._view is not None:
                    core.after_reply(self._view, first.context_budget)
                return
            finally:
                core.spent(attempt.spend(ticket), attempt.metrics(), self._owner)
            if self.crisis and number == 0 and not attempt.called_tool:
                self._say(core.crisis_line, after_speech=bool(attempt.output))
            if attempt.output:  # another tier would say it all again
                break
        if failure is not None:
            self._give_up(failure, attempt)

    def _ladder(self, first: RouteDecision) -> Iterator[tuple[RouteDecision, llm.LLM[Any]]]:
        if self.crisis and first.provider is not None:
            peers = [first.provider, *self._core.crisis_peers]
            for number in range(max(_CRISIS_ATTEMPTS, len(peers))):
                yield first, peers[number % len(peers)]
            return
        decision: RouteDecision | None = first
        while decision is not None and decision.provider is not None:
            yield decision, decision.provider
            decision = self._core.router.below(decision, f"the {decision.effective} tier failed")

    def _give_up(self, failure: Exception, last: Attempt) -> None:
        if self._scene not in SPOKEN:
            raise failure
        if not self.crisis and not last.called_tool:
            self._say(self._core.fallback_line, after_speech=bool(last.output))
        # Recoverable, because a session closes itself after a few errors that are not.
        error = llm.LLMError(
            timestamp=time.time(), label=self._owner.label, error=failure, recoverable=True
        )
        self._core.tell_sessions(self._owner, "error", error)

    def _say(self, line: str, *, after_speech: bool) -> None:
        content = f"{' ' * after_speech}{line}{' ' * self.crisis}"
        delta = llm.ChoiceDelta(role="assistant", content=content)
        self._event_ch.send_nowait(llm.ChatChunk(id=LINE_ID, delta=delta))

    def _fitted(self, budget: int) -> tuple[list[llm.ChatItem], int]:
        if self._view is None:
            return self._items, price(self._items)
        return self._view.fitted(budget)


def _price_tool(tool: llm.Tool) -> int:
    info = getattr(tool, "info", None)
    if schema := getattr(info, "raw_schema", None):
        return estimate_tokens(json.dumps(schema, default=str))
    return 30 + estimate_tokens(getattr(info, "description", None) or "")  # 30: a small schema
