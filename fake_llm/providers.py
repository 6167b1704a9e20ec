"""Scripted stand-ins for a VAD, speech-to-text and a voice."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from livekit import rtc
from livekit.agents import (
    DEFAULT_API_CONNECT_OPTIONS,
    APIConnectOptions,
    LanguageCode,
    stt,
    tts,
    utils,
    vad,
)

from .script import SAMPLE_RATE

_MIN_SPEECH, _MIN_SILENCE = 0.05, 0.55  # Silero's defaults
_SECONDS_PER_WORD = 0.3
_TTS_LATENCY = 0.1


class ScriptedVAD(vad.VAD):
    def __init__(self, voiced: Callable[[], bool]) -> None:
        super().__init__(capabilities=vad.VADCapabilities(update_interval=0.02))
        self.voiced = voiced

    def stream(self) -> vad.VADStream:
        return _VADStream(self, self.voiced)


class _VADStream(vad.VADStream):
    def __init__(self, parent: ScriptedVAD, voiced: Callable[[], bool]) -> None:
        super().__init__(parent)
        self._voiced = voiced

    async def _main_task(self) -> None:
        speaking, voice, silence, speech = False, 0.0, 0.0, 0.0
        async for frame in self._input_ch:
            if not isinstance(frame, rtc.AudioFrame):
                continue
            step = frame.duration
            voice, silence = (voice + step, 0.0) if self._voiced() else (0.0, silence + step)
            speech = speech + step if speaking else 0.0
            kinds = [vad.VADEventType.INFERENCE_DONE]
            if not speaking and voice >= _MIN_SPEECH:
                speaking, speech = True, voice
                kinds.append(vad.VADEventType.START_OF_SPEECH)
            elif speaking and silence >= _MIN_SILENCE:
                speaking, speech = False, 0.0
                kinds.append(vad.VADEventType.END_OF_SPEECH)
            for kind in kinds:
                event = vad.VADEvent(kind, 0, 0.0, speech, silence, speaking=speaking)
                event.raw_accumulated_speech, event.raw_accumulated_silence = voice, silence
                self._event_ch.send_nowait(event)


class ScriptedSTT(stt.STT[Any]):
    def __init__(self) -> None:
        super().__init__(capabilities=stt.STTCapabilities(streaming=True, interim_results=True))
        self.listeners: set[Callable[[stt.SpeechEvent], None]] = set()

    def transcribe(self, text: str, final: bool) -> None:
        kinds = stt.SpeechEventType
        words = stt.SpeechData(language=LanguageCode("en"), text=text, confidence=1.0)
        kind = kinds.FINAL_TRANSCRIPT if final else kinds.INTERIM_TRANSCRIPT
        for listener in self.listeners:
            listener(stt.SpeechEvent(type=kind, alternatives=[words]))

    async def _recognize_impl(self, *_: Any, **__: Any) -> stt.SpeechEvent:
        raise NotImplementedError("the scripted STT only streams")

    def stream(
        self, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS, **_: Any
    ) -> stt.RecognizeStream:
        return _STTStream(self, conn_options)


class _STTStream(stt.RecognizeStream):
    def __init__(self, parent: ScriptedSTT, options: APIConnectOptions) -> None:
        super().__init__(stt=parent, conn_options=options)
        self._listeners = parent.listeners

    async def _run(self) -> None:
        self._listeners.add(self._event_ch.send_nowait)
        try:
            async for _ in self._input_ch:
                pass
        finally:
            self._listeners.discard(self._event_ch.send_nowait)


class ScriptedTTS(tts.TTS[Any]):
    def __init__(self) -> None:
        capabilities = tts.TTSCapabilities(streaming=False)
        super().__init__(capabilities=capabilities, sample_rate=SAMPLE_RATE, num_channels=1)

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        return _TTSStream(tts=self, input_text=text, conn_options=conn_options)


class _TTSStream(tts.ChunkedStream):
    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        output_emitter.initialize(
            request_id=utils.shortuuid(),
            sample_rate=SAMPLE_RATE,
            num_channels=1,
            mime_type="audio/pcm",
        )
        await asyncio.sleep(_TTS_LATENCY)
        seconds = _SECONDS_PER_WORD * max(1, len(self.input_text.split()))
        output_emitter.push(b"\x00\x01" * round(seconds * SAMPLE_RATE))
        output_emitter.flush()
