"""What detection answers with."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

# A reading at least this sure is acted on at once; one below it is held for a while.
CONFIDENT = 0.75


class AMDCategory(str, Enum):
    """Who or what picked up."""

    HUMAN = "human"
    MACHINE_VM = "machine-vm"
    MACHINE_IVR = "machine-ivr"
    MACHINE_UNAVAILABLE = "machine-unavailable"
    MACHINE_SCREENING = "machine-screening"
    MACHINE_FAX = "machine-fax"
    WAIT = "wait"
    UNCERTAIN = "uncertain"

    def __str__(self) -> str:
        return self.value


# Whoever might be a person is spoken to.
SPOKEN_TO = frozenset({AMDCategory.HUMAN, AMDCategory.UNCERTAIN})
# Nobody can be reached, and nothing can be left.
DEAD_ENDS = frozenset({AMDCategory.MACHINE_UNAVAILABLE, AMDCategory.MACHINE_FAX})
# Something else is expected to follow.
GATEWAYS = frozenset({AMDCategory.MACHINE_SCREENING, AMDCategory.MACHINE_IVR, AMDCategory.WAIT})


class AMDPredictionEvent(BaseModel):
    """One verdict. A revision is a new event."""

    model_config = ConfigDict(frozen=True)

    type: Literal["amd_prediction"] = "amd_prediction"
    category: AMDCategory
    reason: str
    confidence: float = 0.0
    """A rank from 0 to 1, not a calibrated probability."""
    transcript: str = ""
    speech_duration: float = 0.0
    delay: float = 0.0
    """Seconds from the end of the callee's speech to the release of this verdict."""

    @property
    def is_human(self) -> bool:
        return self.category is AMDCategory.HUMAN

    @property
    def is_machine(self) -> bool:
        """Whether the category is one of the `machine-` ones, which `wait` is not."""
        return self.category.value.startswith("machine-")


# The answer when detection is over and gave no verdict.
CLOSED = AMDPredictionEvent(category=AMDCategory.UNCERTAIN, reason="closed")


class Reading(NamedTuple):
    """What a reader makes of a transcript."""

    category: AMDCategory
    confidence: float


Reader = Callable[[str], Reading]
