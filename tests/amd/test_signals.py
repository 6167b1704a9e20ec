import numpy as np
import pytest
from kit import recording

from livekit.plugins.pickup.amd.signals import ToneDetector


def kinds(parts, rate=8000, frame=160, noise=30):
    audio = [np.zeros(rate // 2)]
    for seconds, *hertz in [*parts, (6,)]:
        t = np.arange(int(seconds * rate)) / rate
        audio.append(sum((4000 * np.sin(2 * np.pi * f * t) for f in hertz), 0 * t))
    samples = np.concatenate(audio)
    samples = (samples + np.random.default_rng(0).normal(0, noise, len(samples))).astype(np.int16)
    return heard(samples, rate, frame)


def heard(samples, rate, frame):
    detector = ToneDetector(rate)
    frames = (samples[i : i + frame].tobytes() for i in range(0, len(samples), frame))
    return {tone.kind for pcm in frames for tone in detector.push(pcm)} - {"onset", "other"}


@pytest.mark.parametrize(("rate", "frame"), [(8000, 7), (11025, 999), (48000, 480), (16000, 10**6)])
@pytest.mark.parametrize("beep", [(0.15, 402), (0.5, 440), (1.5, 2000), (0.4, 620, 950)])
def test_beep_at_any_rate_and_frame_size(beep, rate, frame):
    assert kinds([beep], rate, frame, noise=890) == {"beep"}  # 10 dB over the noise


def test_beep_with_a_lost_packet():
    assert kinds([(0.3, 1000), (0.02,), (0.3, 1000)]) == {"beep"}


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([(0.274, 913.8), (0.274, 1370.6), (0.38, 1776.7)], {"sit"}),
        ([(0.33, 950), (0.03,), (0.33, 1400), (0.03,), (0.33, 1800)], {"sit"}),
        ([(0.274, 913.8)], {"possible_beep"}),
        ([(3, 2100)], {"fax"}),
        ([(0.5, 1100), (3,)] * 2, {"possible_beep", "fax"}),
        ([(0.5, 480, 620), (0.5,)] * 3, {"busy"}),
        ([(0.375, 400), (0.375,)] * 4, {"possible_beep", "busy"}),
        ([(0.25, 425), (0.25,)] * 4, {"possible_beep", "busy"}),
        ([(2, 440, 480), (4,)] * 2, {"ringback"}),
        ([(0.4, 400, 450), (0.2,), (0.4, 400, 450), (2,)] * 2, {"ringback"}),
        ([(1, 425), (4,)] * 3, {"possible_beep", "ringback"}),
        ([(1.5, 440), (3.5,)] * 2, {"possible_beep", "ringback"}),
        ([(0.2, 770, 1336), (0.2,), (0.4, 941, 1477)], set()),
        ([(0.5, 1400), (15,), (0.5, 1400)], {"possible_beep"}),
    ],
)
def test_signals(parts, expected):
    assert kinds(parts) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [("receptionist.wav", set()), ("screener.wav", set()), ("voicemail.wav", {"beep"})],
)
def test_speech(name, expected):
    assert heard(recording(name), 16000, 320) == expected
