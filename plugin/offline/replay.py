"""Runs a call's events through the detector, and keeps what happened."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..amd import AMDPredictionEvent, Trace, read_greeting
from ..amd import events as ev
from ..amd.detector import Detector
from ..amd.thresholds import Thresholds
from ..amd.trace import event_to_json
from ..amd.verdict import CLOSED, Reader


@dataclass(frozen=True)
class Replay:
    trace: Trace
    verdicts: list[tuple[float, AMDPredictionEvent]]
    """Each change of category, with its time."""
    beep_at: float | None
    ended_at: float

    @property
    def verdict(self) -> AMDPredictionEvent:
        return self.verdicts[-1][1]

    @property
    def heard(self) -> list[tuple[float, ev.Event]]:
        return [(at, event) for at, event in self.trace.events if at <= self.ended_at]

    def to_json(self, file: str) -> dict[str, Any]:
        decided_at, verdict = self.verdicts[-1]
        events = [event_to_json(at, event) for at, event in self.heard]
        events += [
            {"at": round(at, 4), "type": "verdict", "category": v.category, "reason": v.reason}
            for at, v in self.verdicts
        ]
        words = [e.text for _, e in self.heard if isinstance(e, ev.Words) and e.final]
        return {
            "file": file,
            "category": verdict.category.value,
            "reason": verdict.reason,
            "confidence": round(verdict.confidence, 2),
            "decided_at": round(decided_at, 2),
            "beep_at": None if self.beep_at is None else round(self.beep_at, 2),
            "transcript": " ".join(words),
            "events": sorted(events, key=lambda event: event["at"]),
        }


def replay(trace: Trace, options: Thresholds, reader: Reader = read_greeting) -> Replay:
    detector = Detector(options, reader)
    verdicts: list[tuple[float, AMDPredictionEvent]] = []
    ended_at = 0.0
    for ended_at, _, outputs in trace.run(detector):
        for output in outputs:
            changed = not verdicts or output.category is not verdicts[-1][1].category
            if isinstance(output, AMDPredictionEvent) and changed:
                verdicts.append((ended_at, output))
    return Replay(trace, verdicts or [(0.0, CLOSED)], detector.beep_at, ended_at)
