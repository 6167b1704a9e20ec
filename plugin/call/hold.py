"""Holds the agent's audio, text and tool calls while its reply is prepared."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import math
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from livekit import rtc
from livekit.agents import AgentSession, SpeechCreatedEvent, llm
from livekit.agents.voice import SpeechHandle

from .watch import current_speech
from .wiring import Pulse, Wiring, agent_of, model_of


class Replies(Enum):
    """What becomes of the replies that the session makes to the callee on its own."""

    PLAY = auto()
    PREPARE = auto()
    SUSPEND = auto()  # probably a machine: not worth an LLM request yet
    DROP = auto()


@dataclass
class _Speech:
    automatic: bool
    created_at: float
    exempt: bool = False


class Hold:
    def __init__(self, session: AgentSession[Any], wiring: Wiring) -> None:
        self._session, self._wiring = session, wiring
        self._replies, self._app_may_speak = Replies.PREPARE, False
        self._speeches: dict[SpeechHandle, _Speech] = {}
        self._changed = Pulse()
        self._ours = False
        self._played_at = -math.inf
        self._interruption = session.options.interruption
        self._deaf = self._interruption["discard_audio_if_uninterruptible"]
        wiring.on(session, "speech_created", self._speech_created)
        wiring.on(session, "conversation_item_added", self._sweep)
        wiring.defer(lambda: self.set(Replies.PLAY, app_may_speak=True))
        self.set(Replies.PREPARE, app_may_speak=False)
        self._cover()

    @property
    def holding(self) -> bool:
        return self._replies is not Replies.PLAY

    def set(self, replies: Replies, *, app_may_speak: bool) -> None:
        self._replies, self._app_may_speak = replies, app_may_speak
        # LiveKit feeds the STT silence during uninterruptible speech, held or not. We must hear.
        self._interruption["discard_audio_if_uninterruptible"] = self._deaf and not self.holding
        self._sweep()
        self._changed.fire()

    def exempt(self, start: Callable[[], SpeechHandle]) -> SpeechHandle:
        """Start speech of our own, which nothing holds."""
        self._ours = True
        try:
            return start()
        finally:
            self._ours = False

    def release_waiting(self) -> bool:
        """Let through what the app is waiting to say, if there is such a thing."""
        handle = self._session.current_speech
        if handle is None or handle.interrupted or self._about(handle).automatic:
            return False
        self._speeches[handle] = _Speech(automatic=False, created_at=0.0, exempt=True)
        self._changed.fire()
        return True

    def drop_everything(self) -> None:
        with contextlib.suppress(RuntimeError):  # the session is not running
            self._session.interrupt(force=True)

    def drop_replies(self) -> None:
        for handle, speech in self._speeches.items():
            # Interrupting a preemptive reply before its turn is committed would lose that turn.
            if speech.automatic and handle.scheduled:
                handle.interrupt(force=True)

    def spoke_since(self, moment: float) -> bool:
        """Whether any speech is on its way, or was made since `moment` and not cut off."""
        if self._session.current_speech is not None or self._played_at >= moment:
            return True
        return any(
            handle.scheduled and not handle.interrupted and speech.created_at >= moment
            for handle, speech in self._speeches.items()
        )

    def _about(self, handle: SpeechHandle | None) -> _Speech:
        return (self._speeches.get(handle) if handle else None) or _Speech(False, 0.0)

    def _may_play(self, handle: SpeechHandle | None) -> bool:
        speech = self._about(handle)
        if handle is not None and handle.interrupted:
            return False  # its tasks are about to be cancelled
        return speech.exempt or (not self.holding if speech.automatic else self._app_may_speak)

    def _sweep(self, *_: object) -> None:
        if self._replies is Replies.DROP:
            self.drop_replies()

    def _speech_created(self, event: SpeechCreatedEvent) -> None:
        handle, loop = event.speech_handle, asyncio.get_running_loop()
        automatic = event.source == "generate_reply" and (
            not event.user_initiated or handle.input_details.modality == "audio"
        )
        self._speeches[handle] = _Speech(automatic, loop.time(), exempt=self._ours)
        handle.add_done_callback(self._changed.fire)
        self._cover()
        loop.call_soon(self._sweep)
        realtime = isinstance(model_of(self._session, "llm"), llm.RealtimeModel)
        if realtime and automatic and self.holding:
            # A realtime model's tool calls pass through no hook, but they wait for their speech's
            # turn. So an empty speech stands ahead of it in the queue.
            audio = self._nothing_until(lambda: handle.interrupted or self._may_play(handle))
            self.exempt(lambda: self._session.say("", audio=audio, add_to_chat_ctx=False))

    async def _nothing_until(self, over: Callable[[], bool]) -> AsyncIterator[rtc.AudioFrame]:
        await self._changed.until(over)
        frames: tuple[rtc.AudioFrame, ...] = ()
        for frame in frames:
            yield frame

    def _cover(self) -> None:
        """Take over the outputs and the agent that are current; a handoff may change them."""
        output = self._session.output
        self._wiring.override(output.audio, "capture_frame", self._gate)
        self._wiring.override(output.transcription, "capture_text", self._gate)
        self._wiring.override(agent_of(self._session), "llm_node", self._gate_llm)

    def _gate(self, capture: Callable[[Any], Awaitable[None]]) -> Callable[[Any], Awaitable[None]]:
        async def gated(value: Any) -> None:
            handle = self._session.current_speech
            await self._changed.until(lambda: self._may_play(handle))
            self._played_at = asyncio.get_running_loop().time()
            await capture(value)

        return gated

    def _gate_llm(self, llm_node: Callable[..., Any]) -> Callable[..., Awaitable[object]]:
        async def gated(*arguments: object) -> object:
            handle = next((h for h in self._speeches if h.id == current_speech.get()), None)
            if self._about(handle).automatic:
                await self._changed.until(lambda: self._replies in (Replies.PLAY, Replies.PREPARE))
            result = llm_node(*arguments)
            result = await result if inspect.isawaitable(result) else result
            return self._gate_tools(result, handle) if isinstance(result, AsyncIterable) else result

        return gated

    async def _gate_tools(
        self, chunks: AsyncIterable[object], handle: SpeechHandle | None
    ) -> AsyncIterator[object]:
        try:
            async for chunk in chunks:
                if isinstance(chunk, llm.ChatChunk) and chunk.delta and chunk.delta.tool_calls:
                    await self._changed.until(lambda: self._may_play(handle))
                yield chunk
        finally:
            if close := getattr(chunks, "aclose", None):
                await close()
