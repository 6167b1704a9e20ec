"""One self-contained page that shows why each call got its verdict."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from ..amd import events as ev
from ..amd import read_greeting
from ..amd.detector import Detector
from ..amd.thresholds import Thresholds
from .audio import SAMPLE_RATE, read_audio, to_mp3
from .labels import Labelled
from .listen import is_trace, speech_spans
from .replay import Replay

_COLUMNS = 600
_TIMERS = ("silence", "eot", "dead_air", "no_speech", "detection", "beep", "mailbox", "window")


@dataclass(frozen=True)
class Entry:
    name: str
    path: Path
    result: Replay
    labelled: Labelled | None = None

    @property
    def wrong(self) -> bool:
        return self.labelled is not None and not self.labelled.accepts(self.result.verdict.category)


def write_report(
    target: Path,
    entries: Sequence[Entry],
    options: Thresholds,
    channel: int | None,
    summary: dict[str, Any] | None = None,
) -> None:
    try:
        import jinja2
    except ImportError:
        raise ValueError("a report needs the extra: livekit-plugins-pickup[local]") from None
    source = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
    calls = (_draw(entry, options, channel) for entry in sorted(entries, key=lambda e: not e.wrong))
    template.stream(calls=calls, summary=summary).dump(str(target), "utf-8", errors="replace")


def _draw(entry: Entry, options: Thresholds, channel: int | None) -> dict[str, Any]:
    result = entry.result
    heard = result.heard
    length = max(result.verdicts[-1][0], *(at for at, _ in heard), 0) + 1.5
    drawing: dict[str, Any] = {
        "entry": entry,
        "length": length,
        "ticks": range(0, int(length) + 1, max(1, round(length / 15))),
        "speech": speech_spans(heard),
        "words": [(at, e.text) for at, e in heard if isinstance(e, ev.Words) and e.final],
        "tones": [
            (at - e.ago - e.duration, at - e.ago, e.kind)
            for at, e in heard
            if isinstance(e, ev.Tone) and e.kind not in ("onset", "other")
        ],
        "timers": _timers(result, options, length),
    }
    if not is_trace(entry.path):
        samples = read_audio(entry.path, channel).samples[: int(length * SAMPLE_RATE)]
        size = max(1, round(length * SAMPLE_RATE / _COLUMNS))
        padded = np.pad(np.abs(samples.astype(np.float32)), (0, -len(samples) % size))
        peaks = padded.reshape(-1, size).max(axis=1)
        heights = np.round(20 * peaks / max(1.0, peaks.max())).astype(int)
        drawing["waveform"] = "".join(f"M{x} {20 - h}v{2 * h}" for x, h in enumerate(heights) if h)
        drawing["audio"] = base64.b64encode(to_mp3(samples)).decode()
    return drawing


def _timers(
    result: Replay, options: Thresholds, length: float
) -> dict[str, list[tuple[float, float, str, bool]]]:
    """For each timer, when it ran, under which tag, and whether it fired."""
    detector = Detector(options, read_greeting)
    lanes: dict[str, list[tuple[float, float, str, bool]]] = {name: [] for name in _TIMERS}
    running: dict[str, tuple[float, float, str]] = {}
    for now, _, _ in result.trace.run(detector):
        tags = {"silence": detector.turn.silence_trigger or ""}
        armed = {name: (due, tags.get(name, "")) for name, due in detector.timers.items()}
        for name, (since, due, tag) in list(running.items()):
            if armed.get(name) != (due, tag):
                del running[name]
                if name in lanes and since < length:
                    lanes[name].append((since, min(now, length), tag, due <= now <= length))
        for name, timer in armed.items():
            running.setdefault(name, (now, *timer))
    return {name: spans for name, spans in lanes.items() if spans}
