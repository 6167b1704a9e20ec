"""A call's events, saved and replayed in call time."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from . import events as ev
from .detector import Detector, Output
from .greeting import read_greeting
from .thresholds import Thresholds
from .verdict import CLOSED, AMDPredictionEvent, Reader

FORMAT, VERSION = "pickup-trace", 1
MAX_BYTES = 5_000_000
MAX_EVENTS = 20_000  # a two-minute hold with interim transcripts has a few hundred
MAX_SECONDS = 86_400.0

_NAMES: dict[type, str] = {
    ev.Listen: "listen",
    ev.StartTimeout: "start_timeout",
    ev.SpeechStarted: "speech_started",
    ev.SpeechEnded: "speech_ended",
    ev.NotSpeech: "not_speech",
    ev.Words: "words",
    ev.EndOfTurn: "end_of_turn",
    ev.Tone: "tone",
    ev.Answer: "llm_answer",
    ev.Message: "message",
    ev.CallEnded: "call_ended",
}
_PARSERS: dict[str, TypeAdapter[ev.Event]] = {
    _NAMES[kind]: TypeAdapter(kind) for kind in typing.get_args(ev.Event)
}


def event_to_json(at: float, event: ev.Event) -> dict[str, Any]:
    values = {"at": at, "type": _NAMES[type(event)], **dataclasses.asdict(event)}
    return {k: round(v, 4) if isinstance(v, float) else v for k, v in values.items()}


@dataclass(frozen=True)
class Trace:
    """Every input of one detection, in seconds from its start. It holds words but no audio."""

    events: tuple[tuple[float, ev.Event], ...]

    def to_json(self) -> dict[str, Any]:
        events = [event_to_json(at, event) for at, event in self.events]
        return {"format": FORMAT, "version": VERSION, "events": events}

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(json.dumps(self.to_json(), indent=1) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Trace:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"a trace may have at most {MAX_BYTES:,} bytes")
        try:
            return cls.from_json(json.loads(data))
        except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
            raise ValueError(f"not a JSON trace: {error}") from None

    @classmethod
    def from_json(cls, data: object) -> Trace:
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise ValueError(f'not a trace: "format" must be "{FORMAT}"')
        if data.get("version") != VERSION:
            raise ValueError(f"trace version {data.get('version')!r} is not known; upgrade pickup")
        rows = data.get("events")
        if not isinstance(rows, list) or len(rows) > MAX_EVENTS:
            raise ValueError(f'"events" must be a list of at most {MAX_EVENTS:,}')
        events = [_parse_event(number, row) for number, row in enumerate(rows, 1)]
        return cls(tuple(sorted(events, key=lambda pair: pair[0])))

    def replay(
        self, *, reader: Reader | None = read_greeting, **thresholds: float
    ) -> AMDPredictionEvent:
        """The last verdict that these events give, under `AMD`'s defaults or other thresholds."""
        detector = Detector(Thresholds.for_call(thresholds), reader)
        for _ in self.run(detector):
            pass
        return detector.verdict or CLOSED

    def run(self, detector: Detector) -> Iterator[tuple[float, ev.Event | None, list[Output]]]:
        """Step a detector through the events and on until its timers (event None) run out."""
        now = 0.0
        for at, event in (*self.events, (math.inf, None)):
            while (due := detector.next_deadline()) <= at and due < math.inf:
                now = max(now, due)
                yield now, None, detector.advance(now)
            if event is None or detector.finished:
                return
            now = at
            yield now, event, detector.handle(event, now)


def _parse_event(number: int, row: object) -> tuple[float, ev.Event]:
    if not isinstance(row, dict) or str(row.get("type")) not in _PARSERS:
        raise ValueError(f'event {number}: "type" must be one of {", ".join(_PARSERS)}')
    try:
        event = _PARSERS[row["type"]].validate_python(row)
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(f"event {number}: {problem['loc'][0]}: {problem['msg']}") from None
    times = {k: v for k, v in vars(event).items() if isinstance(v, float)} | {"at": row.get("at")}
    for name, value in times.items():
        if not isinstance(value, int | float) or not 0 <= value <= MAX_SECONDS:
            raise ValueError(f"event {number}: {name} must be 0 to {MAX_SECONDS:g} seconds")
    return float(row["at"]), event
