import asyncio
import time

import pytest
from kit import ask, context, tool_call

from livekit.agents import APIConnectionError, llm
from livekit.plugins.pickup.fake_llm import FakeLLM, FakeLLMResponse

pytestmark = pytest.mark.virtual_time


async def test_every_clock_follows_the_loop():
    clocks = (time.time, time.monotonic, time.perf_counter)
    clocks += (lambda: llm.ChatMessage(role="user", content=[]).created_at,)
    before = [clock() for clock in clocks]
    await asyncio.sleep(3600)
    await asyncio.to_thread(time.sleep, 0.05)
    assert [clock() - then for clock, then in zip(clocks, before, strict=True)] == pytest.approx(
        [3600] * 4, abs=0.001
    )


async def test_fake_llm():
    calls = [tool_call("look")]
    model = FakeLLM(
        [FakeLLMResponse(input="Hi", content="Hi there.", ttft=1, duration=3, tool_calls=calls)]
    )
    began = time.monotonic()
    reply = await model.chat(chat_ctx=context("Hi")).collect()
    assert (reply.text, reply.tool_calls, round(time.monotonic() - began)) == (
        "Hi there.",
        calls,
        3,
    )
    assert reply.usage.total_tokens == model.requests[0].usage.total_tokens > 0
    assert await ask(model, "Hi", "Hi there.", "Unknown") == ""
    model.fail = True
    with pytest.raises(APIConnectionError):
        await ask(model, "Hi")
