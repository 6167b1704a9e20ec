"""The speculative reply: a filler and a second segment that cover a slow main reply."""

from __future__ import annotations

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from livekit.agents import FlushSentinel, llm
from livekit.agents.utils import aio

from .context import Items, is_instruction, text_of
from .scenes import Tier
from .stream import LINE_ID, RoutedStream

NOTE = (
    "A short acknowledgement may already have been spoken for this turn. "
    "Do not greet or acknowledge again: begin with the substance of your reply."
)
_SECOND_PROMPT = (
    "You are on a phone call, and your full answer to the last message is still being prepared. "
    "Say one short, natural sentence, in the other person's language, which shows that you "
    "understood them. Do not answer, greet or ask anything. Promise nothing and state no fact."
)
_SECOND_MESSAGES, _SECOND_CHARACTERS = 3, 400
_MAX_SENTENCE = 200  # characters; anything longer would hold up the main reply
_SENTENCE = re.compile(r".*?(?:(?<!\b[A-Z][a-z])(?<!\bMrs)[.!?…]+(?=\s)|[。！？])", re.DOTALL)

Part = llm.ChatChunk | str | FlushSentinel


def with_note(chat_ctx: llm.ChatContext) -> llm.ChatContext:
    return llm.ChatContext([*chat_ctx.items, llm.ChatMessage(role="system", content=[NOTE])])


async def speak(
    main: RoutedStream,
    *,
    after: float,
    allowed: Callable[[], Awaitable[bool]] | None,
    filler: Callable[[], str | None],
    second: llm.LLM[Any] | None,
) -> AsyncGenerator[Part, None]:
    """The main reply, after a lead if that is `allowed` and no token comes within `after`."""
    parts: asyncio.Queue[Part | None] = asyncio.Queue()

    def say(text: str | None) -> None:
        if text:  # without the flush, the TTS pipeline would wait for more text
            parts.put_nowait(f"{text} ")
            parts.put_nowait(FlushSentinel())

    async def lead() -> None:
        if allowed is None:
            return
        await asyncio.sleep(after)
        await main.routed.wait()
        if main.crisis or not await allowed():
            return
        say(filler())
        if second is not None and main.decision and main.decision.effective is Tier.HIGH:
            with contextlib.suppress(Exception):
                await _second_segment(second, main.chat_ctx.items, say)

    async def reply() -> None:
        begun = False
        try:
            async for chunk in main:
                if not begun and chunk.has_response():
                    begun = True
                    leading.cancel()
                parts.put_nowait(chunk)
                if chunk.id == LINE_ID:
                    parts.put_nowait(FlushSentinel())
        finally:
            parts.put_nowait(None)

    leading = asyncio.create_task(lead(), name="pickup.lead")
    replying = asyncio.create_task(reply(), name="pickup.reply")
    try:
        while (part := await parts.get()) is not None:
            yield part
        await replying
    finally:
        await aio.cancel_and_wait(leading, replying)
        await main.aclose()


async def _second_segment(model: llm.LLM[Any], items: Items, say: Callable[[str], None]) -> None:
    context = llm.ChatContext.empty()
    context.add_message(role="system", content=_SECOND_PROMPT)
    said = [i for i in items if i.type == "message" and not is_instruction(i) and text_of(i)]
    for message in said[-_SECOND_MESSAGES:]:
        context.add_message(role=message.role, content=text_of(message)[-_SECOND_CHARACTERS:])

    text, sentence = "", None
    async with model.chat(chat_ctx=context) as stream:
        async for chunk in stream:  # to the end, for the usage report
            text += (chunk.delta.content or "") if chunk.delta else ""
            if sentence is None and (sentence := _SENTENCE.match(text[:_MAX_SENTENCE])):
                say(sentence[0].strip())
    if sentence is None and len(text) <= _MAX_SENTENCE:
        say(text.strip())
