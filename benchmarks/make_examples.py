"""Makes examples/calls. Run it from the project's root; it needs piper-tts."""

from __future__ import annotations

import wave
from pathlib import Path

import numpy as np
from common import g711
from voices import RATE, speak, tone

FOLDER = Path("examples/calls")


def main() -> None:
    calls = {
        "person": ("human", [tone(0.7), speak("Hello?", "john")]),
        "receptionist": (
            "human",
            [tone(0.5), speak("Good morning, Riverside Dental, how can I help you?", "cori")],
        ),
        "voicemail": (
            "machine-vm",
            [
                tone(0.3),
                speak(
                    "Sorry, we can't take your call. Please leave a message after the tone.",
                    "ljspeech",
                ),
                tone(0.8),
                tone(0.5, 1000),
            ],
        ),
        "voicemail-with-pause": (
            "machine-vm",
            [
                tone(0.4),
                speak("Hi, this is Sam.", "john"),
                tone(1.7),
                speak("I can't get to the phone, so leave a message.", "john"),
                tone(1.0),
                tone(0.4, 850),
            ],
        ),
        "menu": (
            "machine-ivr",
            [tone(0.3), speak("For sales, press one. For support, press two.", "cori")],
        ),
        "screener": (
            "machine-screening",
            [tone(0.3), speak("Please say your name and why you are calling.", "ljspeech")],
        ),
        "dead-number": (
            "machine-unavailable",
            [
                *(
                    tone(0.2),
                    tone(0.274, 913.8),
                    tone(0.274, 1370.6),
                    tone(0.38, 1776.7),
                    tone(0.2),
                ),
                speak("The number you have dialed is not in service.", "ljspeech"),
            ],
        ),
        "fax": ("machine-fax", [tone(0.5), tone(2.6, 2100)]),
    }
    FOLDER.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    for name, (_, parts) in calls.items():
        audio = np.concatenate([*parts, tone(0.6)])
        with wave.open(str(FOLDER / f"{name}.wav"), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes(g711(audio + rng.normal(0, 0.0007, len(audio))).tobytes())
    rows = "".join(f"{name}.wav,{label}\n" for name, (label, _) in calls.items())
    (FOLDER / "labels.csv").write_text(f"file,label\n{rows}")


if __name__ == "__main__":
    main()
