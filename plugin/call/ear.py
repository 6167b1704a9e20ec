"""Gathers the callee's audio, voice activity and words, and hands them to the detector."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import numpy as np

from livekit import rtc
from livekit.agents import (
    AgentSession,
    ConversationItemAddedEvent,
    UserInputTranscribedEvent,
    UserStateChangedEvent,
    llm,
    stt,
    vad,
)
from livekit.agents.utils import aio
from livekit.agents.voice import io
from livekit.plugins import silero

from ..amd import events as ev
from ..amd.line import Line
from ..log import logger
from .wiring import Wiring, model_of

# A live line sends frames even in silence, so a second without one means that it is gone.
_STALL = 1.0
_FLOWING = 0.3  # seconds of audio that show that there is a live line at all
_MAX_BACKDATE = 5.0
_BACKLOG = 1000  # frames, for a VAD or STT that is slow to start


@functools.cache
def load_vad() -> vad.VAD:
    """The VAD for calls whose session has none to lend. Loading it blocks."""
    return silero.VAD.load(min_silence_duration=0.25, max_buffered_speech=30)


class _Tap(io.AudioInput):
    def __init__(self, source: io.AudioInput, ear: Ear) -> None:
        super().__init__(label="pickup.AMD", source=source)
        self.ear: Ear | None = ear

    async def __anext__(self) -> rtc.AudioFrame:
        try:
            frame = await super().__anext__()
        except StopAsyncIteration:
            if self.ear is not None:
                self.ear.push(ev.CallEnded("hangup"))
            raise
        if self.ear is not None:
            self.ear.frame(frame)
        return frame


class Ear:
    def __init__(
        self,
        session: AgentSession[Any],
        wiring: Wiring,
        push: Callable[[ev.Event], None],
        own_stt: stt.STT[Any] | None,
    ) -> None:
        self.push = push
        self._session, self._wiring, self._stt = session, wiring, own_stt
        self._loop = asyncio.get_running_loop()
        self._line = Line(push)
        self._own_words = False
        self._deaf_to_tones = False
        self._feeds: list[aio.Chan[rtc.AudioFrame]] = []
        self._heard_for = self._heard_until = 0.0
        self._watchdog: asyncio.TimerHandle | None = None
        wiring.defer(lambda: self._watchdog.cancel() if self._watchdog else None)

    def listen_to_session(self) -> None:
        session, wiring = self._session, self._wiring
        if (source := session.input.audio) is not None:
            tap = session.input.audio = _Tap(source, self)

            def untap() -> None:
                tap.ear = None
                if session.input.audio is tap:
                    session.input.audio = source

            wiring.defer(untap)
            realtime = isinstance(model_of(session, "llm"), llm.RealtimeModel)
            if realtime or model_of(session, "vad") is None:
                wiring.spawn(self._detect_voice(self._feed()))
            if self._stt is not None:
                wiring.spawn(self._transcribe(self._stt, self._feed()))
        wiring.on(session, "user_state_changed", self._user_state)
        wiring.on(session, "user_input_transcribed", self._transcript)
        wiring.on(session, "conversation_item_added", self._item)
        if session.user_state == "speaking":
            self._line.voice_started("session", self._loop.time())

    def listen_to(self, participant: rtc.RemoteParticipant) -> None:
        """Hear a participant to whom the session is not linked."""
        self._wiring.spawn(self._detect_voice(self._feed(), ends_turn=True))
        if (model := self._stt or model_of(self._session, "stt")) is not None:
            self._wiring.spawn(self._transcribe(model, self._feed()))
        self._wiring.spawn(self._pump(participant))

    def frame(self, frame: rtc.AudioFrame) -> None:
        now = self._loop.time()
        self._heard_for += frame.duration
        self._heard_until = max(self._heard_until + frame.duration, now)
        if self._watchdog is None and self._heard_for >= _FLOWING:
            self._watchdog = self._loop.call_later(_STALL, self._check_flow)
        for feed in self._feeds:
            if not feed.closed and not feed.full():
                feed.send_nowait(frame)
        if self._deaf_to_tones:
            return
        try:
            pcm = frame.data.cast("B")
            if frame.num_channels > 1:
                pcm = memoryview(np.frombuffer(pcm, np.int16)[:: frame.num_channels].tobytes())
            self._line.audio(pcm, frame.sample_rate, now)
        except Exception:  # this runs in the session's own audio path
            self._deaf_to_tones = True
            logger.exception("tone detection failed; going on without it")

    def _check_flow(self, *, confirmed: bool = False) -> None:
        left = self._heard_until + _STALL - self._loop.time()
        if left > 0.001:
            self._watchdog = self._loop.call_later(left, self._check_flow)
        elif not confirmed:  # if it was the loop that stalled, frames are waiting to be read
            self._watchdog = self._loop.call_later(0.1, lambda: self._check_flow(confirmed=True))
        else:
            self.push(ev.CallEnded("audio_lost"))

    def _feed(self) -> aio.Chan[rtc.AudioFrame]:
        self._feeds.append(aio.Chan[rtc.AudioFrame](_BACKLOG))
        return self._feeds[-1]

    def _user_state(self, event: UserStateChangedEvent) -> None:
        now = self._loop.time()
        if event.new_state == "speaking":
            self._line.voice_started("session", now)
        elif event.old_state == "speaking":
            # LiveKit backdates this event to the true end of speech.
            ago = min(max(0.0, time.time() - event.created_at), _MAX_BACKDATE)
            self._line.voice_ended("session", ago, now)

    def _transcript(self, event: UserInputTranscribedEvent) -> None:
        if not self._own_words:
            self._words(event.transcript, event.is_final)

    def _words(self, text: str, final: bool) -> None:
        if text.strip():
            self._line.words_heard(self._loop.time())
            self.push(ev.Words(text, final))

    def _item(self, event: ConversationItemAddedEvent) -> None:
        if isinstance(event.item, llm.ChatMessage) and event.item.role == "user":
            self.push(ev.EndOfTurn())

    async def _pump(self, participant: rtc.RemoteParticipant) -> None:
        stream = rtc.AudioStream.from_participant(
            participant=participant,
            track_source=rtc.TrackSource.SOURCE_MICROPHONE,
            sample_rate=16000,
        )
        async with contextlib.aclosing(stream):
            async for event in stream:
                self.frame(event.frame)

    async def _detect_voice(
        self, feed: aio.Chan[rtc.AudioFrame], *, ends_turn: bool = False
    ) -> None:
        stream = (await asyncio.to_thread(load_vad)).stream()
        async with _fed(stream, feed):
            async for event in stream:
                if event.type is vad.VADEventType.START_OF_SPEECH:
                    self._line.voice_started("own", self._loop.time())
                elif event.type is vad.VADEventType.END_OF_SPEECH:
                    self._line.voice_ended("own", event.silence_duration, self._loop.time())
                    if ends_turn:
                        self.push(ev.EndOfTurn())

    async def _transcribe(self, model: stt.STT[Any], feed: aio.Chan[rtc.AudioFrame]) -> None:
        kinds = (stt.SpeechEventType.INTERIM_TRANSCRIPT, stt.SpeechEventType.FINAL_TRANSCRIPT)
        self._own_words = True
        try:
            if not model.capabilities.streaming:
                model = stt.StreamAdapter(stt=model, vad=await asyncio.to_thread(load_vad))
            stream = model.stream()
            async with _fed(stream, feed):
                async for event in stream:
                    if event.type in kinds and event.alternatives:
                        self._words(event.alternatives[0].text, event.type is kinds[1])
        finally:
            self._own_words = False  # the session's transcripts take over


@contextlib.asynccontextmanager
async def _fed(
    stream: vad.VADStream | stt.RecognizeStream, feed: aio.Chan[rtc.AudioFrame]
) -> AsyncIterator[None]:
    async def forward() -> None:
        async for frame in feed:
            stream.push_frame(frame)

    task = asyncio.create_task(forward(), name="pickup.feed")
    try:
        yield
    finally:
        feed.close()
        await aio.cancel_and_wait(task)
        await stream.aclose()
