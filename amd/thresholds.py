"""Every timing option of detection. The command line's flags are generated from this list."""

from __future__ import annotations

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any


def _seconds(default: float, meaning: str) -> float:
    return field(default=default, metadata={"help": meaning})


def check_seconds(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}")
    if math.isnan(value) or value < 0:
        raise ValueError(f"{name} must be zero or more seconds, not {value!r}")


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    human_speech_threshold: float = _seconds(2.5, "Longest untranscribed greeting of a person.")
    human_silence_threshold: float = _seconds(0.5, "Silence before a person is answered.")
    ambiguous_silence_threshold: float = _seconds(
        0.8, "Silence before an opening that could go either way is answered."
    )
    machine_silence_threshold: float = _seconds(1.5, "Silence that ends a machine's greeting.")
    no_speech_threshold: float = _seconds(10.0, "Wait for any speech after the answer.")
    timeout: float = _seconds(20.0, "Wait for the first verdict.")
    hard_timeout: float = _seconds(45.0, "Wait for the first verdict, even if speech goes on.")
    max_endpointing_delay: float = _seconds(3.0, "Wait for the end of a turn after speech.")
    max_dead_air: float = _seconds(1.8, "Longest silence before a possible person is answered.")
    revision_window: float = _seconds(20.0, "How long a verdict can be revised.")
    beep_timeout: float = _seconds(3.0, "Silence after which a mailbox is taken to have no beep.")
    hold_timeout: float = _seconds(120.0, "Patience, from the answer, for screeners and holds.")
    wait_until_finished: bool = field(
        default=False, metadata={"help": "Let a greeting finish although the timeout has passed."}
    )

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name != "wait_until_finished":
                check_seconds(name, value)
            elif not isinstance(value, bool):
                raise TypeError(f"{name} must be True or False, not {value!r}")

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Thresholds:
        """Build from keywords, naming any that is unknown."""
        known = [option.name for option in fields(cls)]
        for name in options:
            if name not in known:
                near = difflib.get_close_matches(name, known, n=1)
                hint = f"; did you mean {near[0]!r}?" if near else ""
                raise TypeError(f"unknown option {name!r}{hint}")
        return cls(**options)

    @classmethod
    def for_call(cls, options: Mapping[str, Any]) -> Thresholds:
        """The same, with the defaults of a whole call, live or replayed."""
        return cls.parse({"wait_until_finished": True, **options})
