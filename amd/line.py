"""Turns raw audio and voice activity into the detector's events.

A voice activity detector reports an end only after its own silence threshold, and takes some
tones for speech. The audio's level gives the end sooner, and the tones are taken back out.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from . import events as ev
from .signals import ToneDetector
from .tones import HOP

_MISSED = "words"
_LONGEST_MISSED = 4.0  # after this long, a steady sound begins to count as noise
_QUIET_AFTER = 0.25  # longer than the gaps inside a word
_BELOW_SPEECH = 10 ** (-28 / 10)
_ABOVE_NOISE = 10 ** (9 / 10)
_AUDIBLE = 10 ** (-45 / 10)
_NOISE_RISE = 10 ** (6 * HOP / 10)  # the noise estimate climbs 6 dB a second, and falls at once


class Line:
    def __init__(self, emit: Callable[[ev.Event], None]) -> None:
        self._emit = emit
        self._tones: ToneDetector | None = None
        self._voices: set[str] = set()
        self._speaking = False
        self._began_at = self._loud_at = self._active_at = self._missed_until = -math.inf
        self._paused = False
        """Voice activity is still reported, but the audio says that speech has stopped."""
        self._in_tone = False
        self._peak = 0.0
        self._noise = _AUDIBLE

    def audio(self, pcm: bytes | memoryview, sample_rate: int, now: float) -> None:
        """Take mono 16-bit samples that end at `now`."""
        if self._tones is None or self._tones.finder.sample_rate != sample_rate:
            self._tones = ToneDetector(sample_rate)
        for tone in self._tones.push(pcm):
            self._tone(tone, now)
        for level in self._tones.finder.levels:
            self._level(level, now)

    def voice_started(self, source: str, now: float) -> None:
        """Speech lasts for as long as any source says so."""
        self._voices.add(source)
        self._peak = self._peak if self._speaking else 0.0
        self._paused = self._in_tone
        if not self._in_tone:
            self._start(now)

    def words_heard(self, now: float) -> None:
        """If no VAD has ever fired and the line is loud, the speech that it missed is going on."""
        if self._began_at == -math.inf and now - self._active_at < _QUIET_AFTER / 2:
            self._missed_until = now + _LONGEST_MISSED
            self.voice_started(_MISSED, now)

    def voice_ended(self, source: str, ago: float, now: float) -> None:
        unannounced = self._began_at == -math.inf and source not in self._voices
        self._voices.discard(source)
        if self._voices:
            return
        if self._speaking or unannounced:
            self._end(now - ago, now)
        self._paused = False

    def _start(self, now: float) -> None:
        if not self._speaking:
            self._speaking, self._began_at, self._loud_at = True, now, now
            self._emit(ev.SpeechStarted())

    def _end(self, at: float, now: float) -> None:
        self._speaking = False
        self._paused = bool(self._voices)
        self._emit(ev.SpeechEnded(max(0.0, now - at)))

    def _level(self, level: float, now: float) -> None:
        if self._in_tone:
            return
        missed = _MISSED in self._voices and now < self._missed_until
        self._noise = max(1e-9, min(level, self._noise * (1 if missed else _NOISE_RISE)))
        if level > max(_AUDIBLE, self._noise * _ABOVE_NOISE):
            self._active_at = now
        elif _MISSED in self._voices and now - self._active_at >= 2 * _QUIET_AFTER:
            self.voice_ended(_MISSED, now - self._active_at, now)
        loud = level > self._peak * _BELOW_SPEECH
        if self._speaking:
            self._peak = max(self._peak, level)
            if loud or self._peak < _AUDIBLE:
                self._loud_at = now
            elif now - self._loud_at >= _QUIET_AFTER:
                self._end(self._loud_at, now)
        elif self._paused and level > max(
            2 * self._peak * _BELOW_SPEECH, self._noise * _ABOVE_NOISE, _AUDIBLE / 10
        ):
            self._paused = False
            self._start(now)

    def _tone(self, tone: ev.Tone, now: float) -> None:
        start = now - tone.ago - tone.duration
        self._in_tone = self._tones is not None and self._tones.sounding is not None
        if tone.ago < 0.5:  # not a late ruling on an old tone
            if self._began_at >= start - 0.05:
                self._speaking, self._paused = False, bool(self._voices)
                self._began_at = start - 1
                self._emit(ev.NotSpeech())
            elif self._speaking:
                self._end(start, now)
        self._emit(tone)
