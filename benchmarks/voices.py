"""Synthetic telephone speech. Piper is GPL, so it is used only here and is no dependency."""

from __future__ import annotations

import functools
import hashlib
import io
import subprocess
import wave

import av
import numpy as np
import platformdirs
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

RATE = 8000
PIPER = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium",
    "john": "en/en_US/john/medium/en_US-john-medium",
    "cori": "en/en_GB/cori/high/en_GB-cori-high",
}


def resample(samples: NDArray[np.int16], rate: int, to: int) -> NDArray[np.int16]:
    frame = av.AudioFrame.from_ndarray(samples[None, :], format="s16", layout="mono")
    frame.sample_rate = rate
    resampler = av.AudioResampler(rate=to)
    frames = [*resampler.resample(frame), *resampler.resample(None)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


@functools.cache
def _piper(name: str):
    from piper import PiperVoice

    files = [
        hf_hub_download("rhasspy/piper-voices", f"{PIPER[name]}.onnx{e}") for e in ("", ".json")
    ]
    return PiperVoice.load(*files)


def _synthesize(text: str, voice: str) -> NDArray[np.int16]:
    if voice in PIPER:
        chunks = list(_piper(voice).synthesize(text))
        samples = np.concatenate([chunk.audio_int16_array for chunk in chunks])
        return resample(samples, chunks[0].sample_rate, RATE)
    spoken = subprocess.run(
        ["espeak-ng", "-v", voice, "--stdout", text], capture_output=True, check=True
    )
    with wave.open(io.BytesIO(spoken.stdout)) as file:
        samples = np.frombuffer(file.readframes(10**8), np.int16)
        return resample(samples, file.getframerate(), RATE)


def speak(text: str, voice: str) -> NDArray[np.float64]:
    """Speech at 8 kHz in the telephone band, without its leading and trailing silence.

    `voice` is one of Piper's above, or an espeak-ng language.
    """
    folder = platformdirs.user_cache_path("livekit-plugins-pickup-bench", ensure_exists=True)
    cached = folder / f"{hashlib.sha256(f'{voice}:{text}'.encode()).hexdigest()}.npy"
    if not cached.exists():
        np.save(cached, _synthesize(text, voice))
    samples = np.load(cached).astype(float)
    spectrum, hertz = np.fft.rfft(samples), np.fft.rfftfreq(len(samples), 1 / RATE)
    samples = np.fft.irfft(spectrum * np.interp(hertz, (200, 300, 3400, 3600), (0, 1, 1, 0)))
    loud = np.flatnonzero(np.abs(samples) > np.abs(samples).max() / 40)
    return samples[loud[0] : loud[-1]] * 0.4 / np.abs(samples).max()


def tone(seconds: float, *hertz: float) -> NDArray[np.float64]:
    """With no frequency, silence."""
    t = np.arange(round(seconds * RATE)) / RATE
    return sum((0.15 * np.sin(2 * np.pi * f * t) for f in hertz), np.zeros(len(t)))
