"""The steps of a callee's script, and the sound that each makes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16000


@dataclass(frozen=True)
class Speech:
    """Speech whose final transcript comes `stt_delay` after its end; no text means none comes."""

    text: str = ""
    duration: float | None = None
    """By default, as long as `audio` is, or as the text would take."""
    stt_delay: float = 0.2
    interims: Sequence[tuple[float, str]] = ()
    """Seconds into the speech, and the text so far."""
    vad: bool = True
    """False makes the scripted VAD miss it."""
    audio: NDArray[np.int16] | None = None
    """A real voice at 16 kHz, in place of a buzz."""

    def sound(self) -> NDArray[np.int16]:
        if self.audio is not None:
            return self.audio
        t = _times(self.duration or 0.2 + 0.3 * len(self.text.split()))
        phase = 2 * np.pi * (130 * t + 1.5 * np.sin(2 * np.pi * 2 * t))
        buzz = sum(np.sin(harmonic * phase) for harmonic in range(1, 9))
        return (900 * buzz * (1 + 0.4 * np.sin(2 * np.pi * 4 * t))).astype(np.int16)


@dataclass(frozen=True)
class Pause:
    duration: float

    def sound(self) -> NDArray[np.int16]:
        return np.zeros(len(_times(self.duration)), np.int16)


@dataclass(frozen=True)
class Tone:
    frequency: float | Sequence[float] = 1000.0
    duration: float = 0.5

    def sound(self) -> NDArray[np.int16]:
        waves = np.sin(2 * np.pi * np.outer(np.atleast_1d(self.frequency), _times(self.duration)))
        samples: NDArray[np.int16] = (6000 * waves.mean(axis=0)).astype(np.int16)
        return samples


@dataclass(frozen=True)
class Audio:
    """Any sound at 16 kHz, with no transcript."""

    samples: NDArray[np.int16]

    def sound(self) -> NDArray[np.int16]:
        return self.samples


@dataclass(frozen=True)
class WaitForAgent:
    """Stay silent until the agent has said something and stopped for a second."""

    timeout: float = 30.0


@dataclass(frozen=True)
class Answer:
    """SIP reports the call active. A script without this step is answered from its start."""


@dataclass(frozen=True)
class HangUp:
    pass


Step = Speech | Pause | Tone | Audio | WaitForAgent | Answer | HangUp


def _times(duration: float) -> NDArray[np.float64]:
    return np.arange(round(duration * SAMPLE_RATE)) / SAMPLE_RATE
