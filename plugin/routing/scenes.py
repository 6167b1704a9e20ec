"""Scenes, tiers, and the table that joins them."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from types import MappingProxyType
from typing import NamedTuple


class Tier(str, Enum):
    NONE = "none"
    LOW = "low"
    STANDARD = "standard"
    HIGH = "high"

    def __str__(self) -> str:
        return self.value

    @property
    def rank(self) -> int:
        return LADDER.index(self)


class Scene(str, Enum):
    TICK = "tick"
    FILLER = "filler"
    REACH_OUT = "reach_out"
    AVATAR_DRIVE = "avatar_drive"
    MEMORY_GIST = "memory_gist"
    FACT_EXTRACT = "fact_extract"
    LIFE_EVENT = "life_event"
    SPECULATIVE_SECOND = "speculative_second"
    AMD = "amd"
    DIALOGUE_MAIN = "dialogue_main"
    PROACTIVE_MESSAGE = "proactive_message"
    CRISIS = "crisis"

    def __str__(self) -> str:
        return self.value


class Placement(NamedTuple):
    tier: Tier
    floor: Tier


LADDER = tuple(Tier)

PLACEMENTS: Mapping[str, Placement] = MappingProxyType(
    {
        Scene.TICK: Placement(Tier.NONE, Tier.NONE),
        Scene.FILLER: Placement(Tier.NONE, Tier.NONE),
        Scene.REACH_OUT: Placement(Tier.NONE, Tier.NONE),
        Scene.AVATAR_DRIVE: Placement(Tier.NONE, Tier.NONE),
        Scene.MEMORY_GIST: Placement(Tier.LOW, Tier.NONE),
        Scene.FACT_EXTRACT: Placement(Tier.LOW, Tier.NONE),
        Scene.LIFE_EVENT: Placement(Tier.LOW, Tier.NONE),
        Scene.SPECULATIVE_SECOND: Placement(Tier.STANDARD, Tier.NONE),
        Scene.AMD: Placement(Tier.STANDARD, Tier.LOW),
        Scene.DIALOGUE_MAIN: Placement(Tier.HIGH, Tier.LOW),
        Scene.PROACTIVE_MESSAGE: Placement(Tier.HIGH, Tier.LOW),
        Scene.CRISIS: Placement(Tier.HIGH, Tier.HIGH),
    }
)

NEVER_NONE = frozenset(scene for scene in Scene if PLACEMENTS[scene].floor is not Tier.NONE)
# The scenes in which somebody is listening for the reply.
SPOKEN = frozenset({Scene.DIALOGUE_MAIN, Scene.PROACTIVE_MESSAGE, Scene.CRISIS})

# Limits on cost and latency, far below any model's window.
CONTEXT_BUDGET: Mapping[Tier, int] = MappingProxyType(
    {Tier.HIGH: 4000, Tier.STANDARD: 3000, Tier.LOW: 2000, Tier.NONE: 0}
)


def floor_for(scene: Scene | str) -> Tier:
    """The lowest tier to which a scene may drop."""
    return PLACEMENTS[Scene(scene)].floor


def is_model_scene(scene: Scene | str) -> bool:
    return PLACEMENTS[Scene(scene)].tier is not Tier.NONE


def place(scene: str, tier: Tier | str | None, floor: Tier | str | None) -> Placement:
    """Where a user puts a scene, if that is allowed. What is left out keeps its default."""
    default = PLACEMENTS.get(scene)
    if tier is None and default is None:
        raise ValueError(f"{scene}: a new scene needs a tier")
    chosen = default.tier if tier is None and default else Tier(tier)
    usual = min(chosen, default.floor if default else Tier.NONE, key=LADDER.index)
    placement = Placement(chosen, usual if floor is None else Tier(floor))
    if default and default.tier is Tier.NONE and placement != default:
        raise ValueError(f"{scene}: this scene never takes a model")
    if scene == Scene.CRISIS and placement != default:
        raise ValueError(f"{scene}: a crisis always takes the high tier")
    if scene in SPOKEN and Tier.NONE in placement:
        raise ValueError(f"{scene}: dialogue may not reach 'none', which would be silence")
    if placement.floor.rank > placement.tier.rank:
        raise ValueError(f"{scene}: the floor is above the tier")
    return placement
