"""The shadow-price fold: whoever replaces a range first says what that range cost."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

from livekit.agents import llm

from .estimate import estimate_tokens

CHECKPOINT_VERSION = 1
MAX_CHECKPOINT = 4096  # characters; a real one has under a hundred


@dataclass(frozen=True)
class ShadowPrice:
    """Items `start` to `end`, inclusive, cost `tokens` and are about to be replaced."""

    start: int
    end: int
    tokens: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) is not int or value < 0:
                raise ValueError(f"{name} must be a whole number, zero or more, not {value!r}")
        if self.end < self.start:
            raise ValueError(f"end ({self.end}) is before start ({self.start})")


@dataclass(frozen=True)
class Append:
    item: llm.ChatItem


@dataclass(frozen=True)
class Replace:
    """Items `start` to `end`, inclusive, became `item`; None is a prune."""

    start: int
    end: int
    item: llm.ChatItem | None = None


@dataclass(frozen=True)
class OtherEvent:
    """Anything else in the log. It ends a claim."""


MeterEvent = ShadowPrice | Append | Replace | OtherEvent


class ShadowPriceError(ValueError):
    """A replacement's range is not the one that was priced."""


def fold(claim: ShadowPrice | None, event: MeterEvent) -> tuple[int, ShadowPrice | None]:
    """The change in the total, and the claim afterwards."""
    match event:
        case ShadowPrice():
            return 0, event
        case Append(item):
            return estimate_tokens(item), None
        case Replace(start, end, item) if claim is not None:
            if (start, end) != (claim.start, claim.end):
                raise ShadowPriceError(
                    f"items {start}-{end} were replaced, but {claim.start}-{claim.end} were priced"
                )
            return (0 if item is None else estimate_tokens(item)) - claim.tokens, None
        case Replace() | OtherEvent():
            return 0, None
    raise TypeError(f"not a meter event: {type(event).__name__}")


class TokenMeter:
    def __init__(self) -> None:
        self.total = 0
        self.claim: ShadowPrice | None = None

    def apply(self, event: MeterEvent) -> int:
        """Fold one event in and return its delta. After an error the meter is unchanged."""
        delta, self.claim = fold(self.claim, event)
        self.total += delta
        return delta

    def checkpoint(self) -> str:
        claim = asdict(self.claim) if self.claim else None
        return json.dumps({"version": CHECKPOINT_VERSION, "total": self.total, "claim": claim})

    @classmethod
    def restore(cls, checkpoint: str | bytes) -> TokenMeter:
        if len(checkpoint) > MAX_CHECKPOINT:
            raise ValueError(f"a checkpoint has at most {MAX_CHECKPOINT} characters")
        meter = cls()
        try:
            state = json.loads(checkpoint)
            if state["version"] != CHECKPOINT_VERSION:
                raise ValueError(f"version {state['version']!r} is not known")
            if type(state["total"]) is not int:
                raise ValueError("total must be a whole number")
            meter.total = state["total"]
            meter.claim = None if state["claim"] is None else ShadowPrice(**state["claim"])
        except KeyError as error:
            raise ValueError(f"not a meter checkpoint: {error} is missing") from None
        except (ValueError, TypeError, RecursionError) as error:
            raise ValueError(f"not a meter checkpoint: {error}") from None
        return meter
