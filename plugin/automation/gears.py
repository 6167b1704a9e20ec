"""How far a rule is trusted, how much an action can do, and what the two together allow."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Gear(str, Enum):
    """Ordered, as their names are."""

    G0 = "G0"  # observe
    G1 = "G1"  # suggest
    G2 = "G2"  # sandbox
    G3 = "G3"
    G4 = "G4"

    def __str__(self) -> str:
        return self.value

    def cap(self, most: Gear | str) -> Gear:
        return min(self, Gear(most))


class Power(str, Enum):
    P1 = "P1"  # low risk
    P2 = "P2"  # hard to undo
    P3 = "P3"  # undeclared


class Status(str, Enum):
    PROPOSED = "PROPOSED"
    STAGED = "STAGED"
    GATE_REQUIRED = "GATE_REQUIRED"
    DENIED = "DENIED"
    EXECUTED = "EXECUTED"
    FAILED = "FAILED"
    RUNNING = "RUNNING"
    """Begun. It stays so only if its process died."""
    CANCELLED = "CANCELLED"
    """Not run: its verdict was revised, or its card was rejected or ran out."""

    def __str__(self) -> str:
        return self.value


class Ruling(NamedTuple):
    status: Status
    gear: Gear
    escalate: bool = False


def rule_on(gear: Gear, power: Power, *, granted: bool, may_escalate: bool) -> Ruling:
    if gear <= Gear.G1:
        return Ruling(Status.PROPOSED, gear)
    if power is Power.P3:
        return Ruling(Status.STAGED, gear)
    ungranted = gear >= Gear.G3 and not granted
    if ungranted and not may_escalate:
        return Ruling(Status.DENIED, gear)
    acting = Gear.G2 if ungranted else gear
    runs = power is Power.P1 or acting is Gear.G4
    return Ruling(Status.EXECUTED if runs else Status.STAGED, acting, escalate=ungranted)
