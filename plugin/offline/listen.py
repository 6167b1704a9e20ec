"""Turns a recording into the events that a live call would have given."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import hashlib
import itertools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from livekit import rtc
from livekit.agents import vad
from livekit.plugins import silero

from ..amd import Trace, read_greeting
from ..amd import events as ev
from ..amd.detector import Detector
from ..amd.line import Line
from ..amd.thresholds import Thresholds
from ..version import __version__
from .audio import KEPT_SECONDS, SAMPLE_RATE, Audio, read_audio
from .whisper import WINDOW_SECONDS, load_whisper
from .whisper_model import cache_folder

STT_DELAY = 0.2

_FRAME = SAMPLE_RATE // 50
_ADDED_SILENCE = 6  # seconds: enough for the slowest cadence to show that it has stopped
_PHRASE_GAP = 0.45
_END_OF_TURN = 0.6  # as a session's default VAD and endpointing give it
_MARGIN = 0.3

_Timed = list[tuple[float, ev.Event]]


@dataclass(frozen=True)
class Listening:
    channel: int | None = None
    language: str | None = None
    stt_delay: float = STT_DELAY


def is_trace(path: str | os.PathLike[str]) -> bool:
    with open(path, "rb") as file:
        return str(path).lower().endswith(".json") or file.read(64).lstrip().startswith(b"{")


def load_call(path: Path, how: Listening, options: Thresholds) -> Trace:
    """A trace as it is; a recording's from the cache, where it is put the first time."""
    if is_trace(path):
        return Trace.load(path)
    key = hashlib.sha256(
        repr((__version__, how, options.revision_window, options.hold_timeout)).encode()
    )
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            key.update(block)
    cached = cache_folder() / "transcripts" / f"{key.hexdigest()}.json"
    with contextlib.suppress(OSError, ValueError):
        return Trace.load(cached)
    trace = listen(read_audio(path, how.channel), how, options)
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        cached.parent.mkdir(mode=0o700, exist_ok=True)
        trace.save(cached)
    return trace


def listen(audio: Audio, how: Listening, options: Thresholds) -> Trace:
    samples = np.pad(audio.samples, (0, _ADDED_SILENCE * SAMPLE_RATE))
    events: _Timed = [(0.0, ev.Listen()), (0.0, ev.StartTimeout()), *_hear(samples)]
    phrases = list(_phrases(events))
    for (start, end), (following, _) in zip(phrases, [*phrases[1:], (math.inf, 0)], strict=False):
        if _is_over(events, start, options):
            break
        whisper = load_whisper()
        whisper.check_language(how.language)
        cut = slice(
            max(0, int((start - _MARGIN) * SAMPLE_RATE)), int((end + _MARGIN) * SAMPLE_RATE)
        )
        if text := whisper.transcribe(samples[cut], how.language, first=start == phrases[0][0]):
            events.append((end + how.stt_delay, ev.Words(text)))
            if (turn_ends := end + max(_END_OF_TURN, how.stt_delay)) < following:
                events.append((turn_ends, ev.EndOfTurn()))
            events.sort(key=lambda pair: pair[0])
    return Trace(tuple(events))


def _is_over(events: _Timed, moment: float, options: Thresholds) -> bool:
    """Whether detection ended well before `moment`, so that transcribing on would be wasted."""
    detector = Detector(options, read_greeting)
    steps = Trace(tuple(events)).run(detector)
    return any(detector.finished and at < moment - 3 for at, _, _ in steps)


@functools.cache
def _vad() -> vad.VAD:
    return silero.VAD.load(min_silence_duration=0.25, max_buffered_speech=KEPT_SECONDS + 10)


async def _voice_activity(samples: NDArray[np.int16]) -> list[vad.VADEvent]:
    stream = _vad().stream()
    for start in range(0, len(samples), SAMPLE_RATE // 10):
        chunk = samples[start : start + SAMPLE_RATE // 10]
        stream.push_frame(rtc.AudioFrame(chunk.tobytes(), SAMPLE_RATE, 1, len(chunk)))
    stream.end_input()
    async with contextlib.aclosing(stream):
        return [
            event async for event in stream if event.type is not vad.VADEventType.INFERENCE_DONE
        ]


def _hear(samples: NDArray[np.int16]) -> _Timed:
    activity = asyncio.run(_voice_activity(samples))[::-1]
    events: _Timed = []
    now = 0.0
    line = Line(lambda event: events.append((now, event)))
    for start in range(0, len(samples), _FRAME):
        now = (start + _FRAME) / SAMPLE_RATE
        line.audio(samples[start : start + _FRAME].tobytes(), SAMPLE_RATE, now)
        while activity and activity[-1].timestamp <= now:
            change = activity.pop()
            if change.type is vad.VADEventType.START_OF_SPEECH:
                line.voice_started("vad", now)
            else:
                line.voice_ended("vad", change.silence_duration, now)
    return events


def speech_spans(events: _Timed | tuple[tuple[float, ev.Event], ...]) -> list[tuple[float, float]]:
    spans: list[tuple[float, float]] = []
    for at, event in events:
        if isinstance(event, ev.SpeechStarted):
            spans.append((at, at))
        elif spans and isinstance(event, ev.SpeechEnded):
            spans[-1] = (spans[-1][0], at - event.ago)
        elif spans and isinstance(event, ev.NotSpeech):
            spans[-1] = (at, at)
    return [(start, end) for start, end in spans if end > start]


def _phrases(events: _Timed) -> Iterator[tuple[float, float]]:
    """Speech, joined across short pauses and cut to fit the model's window."""
    longest = WINDOW_SECONDS - 2 * _MARGIN
    joined: list[tuple[float, float]] = []
    for start, end in speech_spans(events):
        if joined and start - joined[-1][1] < _PHRASE_GAP and end - joined[-1][0] < longest:
            start = joined.pop()[0]
        joined.append((start, end))
    for start, end in joined:
        cuts = np.linspace(start, end, math.ceil((end - start) / longest) + 1).tolist()
        yield from itertools.pairwise(cuts)
