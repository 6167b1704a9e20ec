"""An LLM that answers from a script."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from livekit.agents import (
    DEFAULT_API_CONNECT_OPTIONS,
    APIConnectionError,
    APIConnectOptions,
    llm,
    utils,
)

from ..meter import estimate_tokens


@dataclass
class FakeLLMResponse:
    input: str = ""
    content: str = ""
    ttft: float = 0.0
    duration: float = 0.0
    """Seconds from the request to the end of the reply."""
    tool_calls: list[llm.FunctionToolCall] = field(default_factory=list)


@dataclass
class FakeRequest:
    chat_ctx: llm.ChatContext
    tools: list[llm.Tool]
    at: float
    """Loop time."""
    usage: llm.CompletionUsage | None = None
    """What was reported; None if the request failed or was cancelled."""


Default = FakeLLMResponse | Callable[[llm.ChatContext], FakeLLMResponse | None] | None


class FakeLLM(llm.LLM[Any]):
    """Answers by the text of the last message, and says nothing to any other.

    A system note at the very end that matches nothing is passed over. `default` answers what
    nothing matches. Set `fail` (True, or an exception) or `hang` at any time.
    """

    def __init__(
        self,
        fake_responses: Iterable[FakeLLMResponse] | None = None,
        *,
        default: Default = None,
        fail: bool | Exception = False,
        hang: bool = False,
        model: str = "fake",
    ) -> None:
        super().__init__()
        self.responses = {response.input: response for response in fake_responses or ()}
        self.default, self.fail, self.hang = default, fail, hang
        self.requests: list[FakeRequest] = []
        self._model = model

    @property
    def model(self) -> str:
        return self._model

    @property
    def provider(self) -> str:
        return "fake"

    def chat(
        self,
        *,
        chat_ctx: llm.ChatContext,
        tools: list[llm.Tool] | None = None,
        conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS,
        **_: Any,
    ) -> llm.LLMStream:
        request = FakeRequest(chat_ctx.copy(), list(tools or ()), asyncio.get_running_loop().time())
        self.requests.append(request)
        return _Stream(self, request, conn_options)

    def response_to(self, chat_ctx: llm.ChatContext) -> FakeLLMResponse:
        for item in reversed(chat_ctx.items):
            if item.type == "message":
                text, passed_over = item.text_content, item.role in ("system", "developer")
            elif item.type == "function_call_output":
                text, passed_over = item.output, False
            else:
                continue
            if text in self.responses:
                return self.responses[text or ""]
            if not passed_over:
                break
        default = self.default(chat_ctx) if callable(self.default) else self.default
        return default or FakeLLMResponse()


class _Stream(llm.LLMStream):
    def __init__(self, fake: FakeLLM, request: FakeRequest, options: APIConnectOptions) -> None:
        super().__init__(fake, chat_ctx=request.chat_ctx, tools=request.tools, conn_options=options)
        self._fake, self._request, self._id = fake, request, utils.shortuuid("fake_")

    async def _run(self) -> None:
        if failure := self._fake.fail:
            raise APIConnectionError("scripted failure") if failure is True else failure
        if self._fake.hang:
            await asyncio.Event().wait()
        response = self._fake.response_to(self._chat_ctx)
        began = time.perf_counter()
        await asyncio.sleep(response.ttft)
        words = re.findall(r"\s*\S+\s*", response.content)
        rest = max(0.0, response.duration - response.ttft)
        for word in words:
            self._send(content=word)
            await asyncio.sleep(rest / len(words))
        if not words:
            await asyncio.sleep(rest)
        if response.tool_calls:
            self._send(tool_calls=response.tool_calls)
        if time.perf_counter() == began:  # LiveKit divides the usage by the stream's duration
            await asyncio.sleep(0.0001)
        prompt = sum(map(estimate_tokens, self._chat_ctx.items))
        calls = "".join(call.name + call.arguments for call in response.tool_calls)
        completion = estimate_tokens(response.content + calls)
        self._request.usage = llm.CompletionUsage(
            prompt_tokens=prompt, completion_tokens=completion, total_tokens=prompt + completion
        )
        self._event_ch.send_nowait(llm.ChatChunk(id=self._id, usage=self._request.usage))

    def _send(self, **delta: Any) -> None:
        chunk = llm.ChatChunk(id=self._id, delta=llm.ChoiceDelta(role="assistant", **delta))
        self._event_ch.send_nowait(chunk)
