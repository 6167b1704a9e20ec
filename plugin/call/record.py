"""Where one call's detection stands: for the user's dialler, and for the other wiring."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..amd import AMDCategory, AMDPredictionEvent
from ..amd.classifier import Driver
from ..amd.detector import Output
from ..amd.verdict import CLOSED, SPOKEN_TO
from .leg import Leg
from .wiring import Pulse

OUTCOME_VERSION = 1


@dataclass
class CallRecord:
    began_at: float
    driver: Driver
    leg: Leg
    changed: Pulse
    verdicts: list[tuple[float, AMDPredictionEvent]] = field(default_factory=list)
    first: AMDPredictionEvent | None = None
    """The first verdict other than `wait` that stood when a turn was over."""
    last_turn: AMDCategory = AMDCategory.UNCERTAIN
    ended_at: float | None = None
    message_delivered: bool = False
    hung_up: bool = False
    gone: bool = False
    """The call itself has ended, not just its detection."""

    @property
    def last(self) -> AMDPredictionEvent:
        return self.verdicts[-1][1] if self.verdicts else CLOSED

    def add(self, now: float, output: Output) -> None:
        self.last_turn = output.category
        if isinstance(output, AMDPredictionEvent):
            self.verdicts.append((now, output))
        elif self.first is None and self.last.category is not AMDCategory.WAIT:
            self.first = self.last

    def stands(self, category: AMDCategory) -> bool:
        """Whether this is the verdict, and no person's words are about to overturn it."""
        pending = self.driver.detector.turn.pending
        overturned = pending is not None and pending.is_human and category not in SPOKEN_TO
        return self.last.category is category and not overturned

    async def spoken_by_machine(self) -> bool:
        """Whether the latest turn, once judged, was a machine's."""
        detector = self.driver.detector
        if detector.category is AMDCategory.HUMAN and detector.turn.pending is None:
            return False
        await self.changed.until(
            lambda: detector.finished or (detector.verdict and not detector.turn.open)
        )
        # If the call went on after detection, anybody may be speaking by now.
        return self.last_turn not in SPOKEN_TO and (self.gone or not detector.finished)

    def to_json(self, message_at: float | None, tags: list[str]) -> dict[str, Any]:
        driver = self.driver

        def since_start(moment: float | None) -> float | None:
            return None if moment is None else round(moment - self.began_at, 3)

        return {
            "version": OUTCOME_VERSION,
            "participant": self.leg.identity,
            "category": self.last.category.value if self.verdicts else None,
            "reason": self.last.reason if self.verdicts else None,
            "verdicts": [
                {
                    "at": since_start(at),
                    "category": verdict.category.value,
                    "reason": verdict.reason,
                    "confidence": round(verdict.confidence, 2),
                    "delay": round(verdict.delay, 3),
                }
                for at, verdict in self.verdicts
            ],
            "answered_at": since_start(driver.detector.answered_at),
            "beep_at": since_start(driver.detector.beep_at),
            "message_started_at": since_start(message_at),
            "detection_ended_at": since_start(self.ended_at),
            "message_delivered": self.message_delivered,
            "hung_up": self.hung_up,
            "llm_requests": driver.llm_requests,
            "tags": list(tags),
        }
