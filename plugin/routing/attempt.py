"""One request to one provider: its deadline, and what it cost."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from livekit.agents import APITimeoutError, llm
from livekit.agents.metrics import LLMMetrics
from livekit.agents.metrics.base import Metadata

from ..meter import estimate_tokens
from .router import RouteDecision
from .storage import Reservation, Spend

# A stream that has begun gets longer between chunks: a tool call arrives in one piece.
_STALL_FACTOR = 2


@dataclass
class Attempt:
    decision: RouteDecision
    provider: llm.LLM[Any]
    prompt_estimate: int
    output: list[str] = field(default_factory=list)
    called_tool: bool = False
    usage: llm.CompletionUsage | None = None
    request_id: str = ""
    ttft: float = -1.0
    duration: float = 0.0
    finished: bool = False

    async def run(
        self, request: dict[str, Any], deadline: float, send: Callable[[llm.ChatChunk], None]
    ) -> None:
        loop = asyncio.get_running_loop()
        began = loop.time()
        reader = asyncio.create_task(self._read(request, send, began), name="pickup.attempt")
        try:
            heard, patience = 0, deadline
            while not (await asyncio.wait([reader], timeout=patience))[0]:
                if len(self.output) == heard:
                    raise APITimeoutError(f"the {self.decision.effective} tier fell silent")
                heard, patience = len(self.output), _STALL_FACTOR * deadline
            reader.result()
            self.finished = True
        finally:
            self.duration = loop.time() - began
            if not reader.done():
                reader.cancel()
                await asyncio.gather(reader, return_exceptions=True)

    async def _read(
        self, request: dict[str, Any], send: Callable[[llm.ChatChunk], None], began: float
    ) -> None:
        async with self.provider.chat(**request) as stream:
            async for chunk in stream:
                self.request_id = chunk.id or self.request_id
                self.usage = chunk.usage or self.usage
                if chunk.delta and chunk.has_response():
                    if not self.output:
                        self.ttft = asyncio.get_running_loop().time() - began
                    calls = [call.name + call.arguments for call in chunk.delta.tool_calls]
                    self.output.append("".join([chunk.delta.content or "", *calls]))
                    self.called_tool = self.called_tool or bool(calls)
                send(chunk)

    def spend(self, ticket: Reservation) -> Spend:
        """What the provider reported, or an estimate where it reported nothing or stopped short."""
        usage = self.usage if self.usage and self.usage.prompt_tokens > 0 else None
        completion = max(0, usage.completion_tokens) if usage else 0
        if usage is None or (not self.finished and not completion):
            completion = estimate_tokens("".join(self.output))
        return Spend(
            id=ticket.id,
            day=ticket.day,
            scene=str(self.decision.scene),
            tier=self.decision.effective.value,
            prompt_tokens=usage.prompt_tokens if usage else self.prompt_estimate,
            completion_tokens=completion,
            cached_tokens=usage.prompt_cached_tokens if usage else 0,
            estimated=usage is None,
        )

    def metrics(self) -> LLMMetrics | None:
        """What the provider's own stream would tell a session: reported usage, never estimates."""
        if not (self.usage or self.output):
            return None
        usage = self.usage or llm.CompletionUsage(
            completion_tokens=0, prompt_tokens=0, total_tokens=0
        )
        return LLMMetrics(
            timestamp=time.time(),
            request_id=self.request_id,
            ttft=self.ttft,
            duration=self.duration,
            cancelled=not self.finished,
            label=self.provider.label,
            tokens_per_second=usage.completion_tokens / self.duration if self.duration else 0.0,
            metadata=Metadata(
                model_name=self.provider.model, model_provider=self.provider.provider
            ),
            **usage.model_dump(include=set(LLMMetrics.model_fields)),
        )
