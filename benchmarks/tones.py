"""Beeps found, false beeps, and the cost of listening.

Needs Debian's asterisk-core-sounds-{en,es,fr,it}-wav and asterisk-moh-opsound-wav.
"""

from __future__ import annotations

import time
import wave
from pathlib import Path

import numpy as np
from common import g711
from numpy.typing import NDArray

from livekit.plugins.pickup.amd.events import Tone
from livekit.plugins.pickup.amd.signals import ToneDetector

ASTERISK = Path("/usr/share/asterisk")
NOT_SPEECH = ("beep", "tone", "silence", "monkeys", "confbridge-join", "confbridge-leave")


def hear(samples: NDArray[np.int16], rate: int, frame: float = 0.02) -> list[tuple[float, Tone]]:
    detector, size = ToneDetector(rate), int(rate * frame)
    return [
        ((start + size) / rate, tone)
        for start in range(0, len(samples), size)
        for tone in detector.push(samples[start : start + size].tobytes())
    ]


def read(path: Path) -> NDArray[np.int16]:
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16)


def beeps(count: int = 2000) -> None:
    rng = np.random.default_rng(1)
    found = at_once = 0
    delays = []
    for _ in range(count):
        rate = int(rng.choice([8000, 16000, 24000, 44100, 48000]))
        pitch, length = rng.uniform(400, 2000), rng.uniform(0.15, 1.5)
        level, snr = 10 ** (rng.uniform(-35, -8) / 20), rng.choice([10, 10, 15, 20, 30])
        audio = rng.normal(0, level / 10 ** (snr / 20), int(rate * (length + 2)))
        start = int(rate * rng.uniform(0.5, 1))
        t = np.arange(int(rate * length)) / rate
        audio[start : start + len(t)] += level * 2**0.5 * np.sin(2 * np.pi * pitch * t)
        end = start / rate + length
        heard = [
            (at, tone)
            for at, tone in hear(g711(audio), rate)
            if tone.kind in ("beep", "possible_beep") and abs(at - tone.ago - end) < 0.06
        ]
        if heard:
            found += 1
            at_once += heard[0][1].kind == "beep"
            delays.append(heard[0][0] - end)
    print(f"beeps found after a greeting: {found / count:.2%} of {count}")
    print(f"beeps found at once with no greeting: {at_once / count:.2%}")
    print(f"reported after the end: median {np.median(delays):.2f} s, most {max(delays):.2f} s")


def false_alarms(name: str, recordings: list[NDArray[np.int16]]) -> None:
    audio = np.concatenate([part for r in recordings for part in (r, np.zeros(2400, np.int16))])
    kinds = [tone.kind for _, tone in hear(audio, 8000) if tone.kind not in ("onset", "other")]
    print(f"{name}, {len(audio) / 8000 / 60:.0f} min: {len(kinds)} false tones", *kinds)


def cost(speech: NDArray[np.int16]) -> None:
    for rate in (8000, 24000, 48000):
        audio = np.repeat(speech, rate // 8000)
        start = time.process_time()
        hear(audio, rate)
        share = (time.process_time() - start) / (len(audio) / rate)
        print(f"cost on speech at {rate} Hz in 20 ms frames: {share:.2%} of a core")


def main() -> None:
    beeps()
    files = sorted(path for voice in ASTERISK.glob("sounds/*_*_*") for path in voice.rglob("*.wav"))
    speech = [read(path) for path in files if not any(word in str(path) for word in NOT_SPEECH)]
    false_alarms("speech", speech)
    music = [read(path) for path in sorted(ASTERISK.glob("moh/*.wav"))]
    # The five tracks last under an hour, so they are also played at other speeds and pitches.
    retuned = [
        np.interp(np.arange(0, len(track), speed), np.arange(len(track)), track).astype(np.int16)
        for speed in (1, 0.89, 1.12, 1.26)
        for track in music
    ]
    false_alarms("hold music", retuned)
    cost(np.concatenate(speech[:100]))


if __name__ == "__main__":
    main()
