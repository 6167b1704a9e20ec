"""Prepares a message, and plays it once the mailbox is recording."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import itertools
import os
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from typing import Any

from livekit import rtc
from livekit.agents import AgentSession, ModelSettings, llm
from livekit.agents.utils.audio import audio_frames_from_file
from livekit.agents.voice import SpeechHandle

from ..amd import AMDCategory
from ..amd import events as ev
from ..amd.classifier import Driver
from ..amd.verdict import DEAD_ENDS
from ..log import logger
from ..routing import Scene
from ..routing.llm import RouterLLM
from ..routing.stream import LINE_ID
from .responder import say
from .wiring import Pulse, model_of

Recording = (
    str
    | os.PathLike[str]
    | rtc.AudioFrame
    | Iterable[rtc.AudioFrame]
    | AsyncIterable[rtc.AudioFrame]
)

_LATEST_BEEP = 6.0  # seconds after the greeting
_MAX_PLAYS = 6
_MAX_SECONDS = 300.0  # no mailbox records longer
_PREPARATION_TIMEOUT = 30.0


class Message:
    """Text, instructions or a recording, turned into frames that can be played more than once."""

    def __init__(
        self,
        session: AgentSession[Any],
        text: str | None,
        instructions: str | None,
        audio: Recording | None,
    ) -> None:
        if bool(instructions) == (bool(text) or audio is not None):
            raise ValueError("give text, instructions, or audio (with its text, if you like)")
        if isinstance(audio, str | os.PathLike) and not os.path.isfile(audio):
            raise FileNotFoundError(f"no such recording: {os.fspath(audio)}")
        self._session, self._audio = session, audio
        self._text, self._instructions = text or "", instructions
        self._frames: list[rtc.AudioFrame] = []
        self._grown = Pulse()
        self._complete = False
        self.failed = False
        # Only a realtime model can voice these, and only when the time comes.
        self._live = audio is None and (
            model_of(session, "tts") is None
            or bool(instructions and not isinstance(model_of(session, "llm"), llm.LLM))
        )

    async def prepare(self) -> None:
        try:
            if not self._live:
                await asyncio.wait_for(self._collect(), _PREPARATION_TIMEOUT)
        except Exception as error:
            logger.warning("the message could not be prepared: %s", type(error).__name__)
            self.failed = True
        self._complete = True
        self._grown.fire()

    def play(self) -> SpeechHandle:
        if self._live and self._instructions:
            return self._session.generate_reply(instructions=self._instructions)
        if self._live:
            return say(self._session, self._text)
        # We decide when it stops: a late transcript of the greeting must not cut it off.
        return self._session.say(self._words(), audio=self._replay(), allow_interruptions=False)

    async def _collect(self) -> None:
        seconds = 0.0
        async for frame in self._source():
            self._frames.append(frame)
            self._grown.fire()
            if (seconds := seconds + frame.duration) > _MAX_SECONDS:
                raise ValueError(f"a message lasts at most {_MAX_SECONDS:g} seconds")
        if not self._frames:
            raise ValueError("the message is empty")

    async def _source(self) -> AsyncIterator[rtc.AudioFrame]:
        source: Any = self._audio
        if source is None:
            self._text = self._text or await self._compose()
            source = self._session.current_agent.tts_node(_once(self._text), ModelSettings())
            source = await source if inspect.isawaitable(source) else source
        elif isinstance(source, str | os.PathLike):
            source = audio_frames_from_file(os.fspath(source))
        if isinstance(source, AsyncIterable):
            async with contextlib.AsyncExitStack() as stack:
                if hasattr(source, "aclose"):
                    stack.push_async_callback(source.aclose)
                async for frame in source:
                    yield frame
        else:
            for frame in [source] if isinstance(source, rtc.AudioFrame) else source:
                yield frame

    async def _compose(self) -> str:
        model = model_of(self._session, "llm")
        if isinstance(model, RouterLLM):
            model = model.for_scene(Scene.PROACTIVE_MESSAGE)
        context = self._session.current_agent.chat_ctx.copy(exclude_function_call=True)
        context.add_message(role="system", content=self._instructions or "")
        parts = []
        async with model.chat(chat_ctx=context) as stream:
            async for chunk in stream:
                if chunk.id == LINE_ID:  # an apology is no message
                    raise RuntimeError("no model could write the message")
                parts.append((chunk.delta.content or "") if chunk.delta else "")
        return "".join(parts).strip()

    async def _words(self) -> AsyncIterator[str]:
        await self._grown.until(lambda: self._frames or self._complete)
        yield self._text if self._frames else ""

    async def _replay(self) -> AsyncIterator[rtc.AudioFrame]:
        for index in itertools.count():
            await self._grown.until(lambda: index < len(self._frames) or self._complete)  # noqa: B023
            if index >= len(self._frames):
                return
            yield self._frames[index]


async def _once(text: str) -> AsyncIterator[str]:
    yield text


class Mailbox:
    def __init__(self, driver: Driver, changed: Pulse, gone: Callable[[], bool]) -> None:
        self._driver, self._detector = driver, driver.detector
        self._changed, self._gone = changed, gone
        self.started_at: float | None = None

    async def deliver(self, message: Message, start: Callable[[], SpeechHandle]) -> bool:
        """Whether the whole message was played after the last thing that the mailbox said."""
        for _ in range(_MAX_PLAYS):
            await self._changed.until(lambda: self._recording() or self._hopeless())
            if self._hopeless() or message.failed:
                return False
            if await self._play(start):
                return not message.failed
        return False

    def _recording(self) -> bool:
        detector = self._detector
        stays = detector.finished and detector.category is AMDCategory.MACHINE_VM
        return detector.mailbox_ready or (stays and detector.answered_at is not None)

    def _hopeless(self) -> bool:
        category = self._detector.category
        if self._gone() or category is AMDCategory.HUMAN or category in DEAD_ENDS:
            return True
        return self._detector.finished and not self._recording()

    async def _play(self, start: Callable[[], SpeechHandle]) -> bool:
        detector = self._detector
        cue = (detector.beep_at, detector.turn.speech.began_at)

        def overtaken() -> bool:
            return not self._recording() or cue != (detector.beep_at, detector.turn.speech.began_at)

        handle = start()
        handle.add_done_callback(self._changed.fire)
        self.started_at = asyncio.get_running_loop().time()
        self._driver.push(ev.Message(playing=True))
        try:
            await self._changed.until(lambda: handle.done() or overtaken() or self._gone())
        finally:
            handle.interrupt(force=True)
            self._driver.push(ev.Message(playing=False))
        if handle.interrupted or handle.exception():
            return False
        if not detector.beeped and not detector.finished:
            due = detector.quiet_since + _LATEST_BEEP
            await self._changed.until(lambda: overtaken() or self._gone(), due)
            return self._gone() or not overtaken()
        return True
