"""Searches the thresholds on some calls, and checks the result on the others."""

from __future__ import annotations

import functools
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..amd import Trace, read_greeting
from ..amd.thresholds import Thresholds
from .evaluate import evaluate, wilson
from .labels import Labelled
from .replay import replay

Calls = Sequence[tuple[Labelled, Trace]]

LEAST_OF_EACH = 15  # people, and machines: with fewer, the check has under five of each
# No value is offered that could leave a person in silence for more than two seconds.
_GRID = {
    "human_silence_threshold": (0.3, 0.4, 0.5, 0.6, 0.8, 1.0, 1.2),
    "ambiguous_silence_threshold": (0.5, 0.8, 1.1, 1.4, 1.7),
    "human_speech_threshold": (1.0, 1.5, 2.0, 2.5, 3.5),
    "machine_silence_threshold": (1.0, 1.5, 2.0, 2.5),
    "max_dead_air": (1.5, 1.8, 2.0),
}
_ROUNDS = 2
# What a mistake costs, in seconds of a person's wait.
_WRONG, _SPOKEN_TO = 10.0, 2.0


def tune(calls: Calls, start: Thresholds, cap: float) -> dict[str, Any]:
    people = sum(call.label == "human" for call, _ in calls)
    if min(people, len(calls) - people) < LEAST_OF_EACH:
        note = (
            f"Too few calls to tell: {people} people and {len(calls) - people} machines, where "
            f"tuning needs {LEAST_OF_EACH} of each. Keep the thresholds as they are."
        )
        return {"calls": len(calls), "enough_calls": False, "keywords": {}, "notes": [note]}

    searched, held_out = _split(calls)
    reader = functools.cache(read_greeting)

    def measure(some: Calls, options: Thresholds) -> dict[str, Any]:
        return evaluate([(call, replay(trace, options, reader)) for call, trace in some])

    cost = functools.cache(lambda options: _cost(measure(searched, options), cap))

    def descend(order: list[str]) -> Thresholds:
        best = start
        for name in order * _ROUNDS:
            changes: list[dict[str, Any]] = [{name: value} for value in _GRID[name]]
            best = min([best, *(replace(best, **change) for change in changes)], key=cost)
        return best

    # Two thresholds can mend the same mistake, and whichever is tried first would keep the job.
    best = min(descend([*_GRID]), descend([*reversed(_GRID)]), key=cost)

    before, after = measure(held_out, start), measure(held_out, best)
    notes = []
    if _cost(after, cap) > _cost(before, cap):
        notes.append("The best thresholds did worse on the held-out calls, so these are unchanged.")
        best, after = start, before
    if cost(best)[0] or _cost(after, cap)[0]:
        notes.append(f"No thresholds kept people taken for machines within {cap:.1%}.")
    elif (bound := wilson(after["people_taken_for_machines"], after["people"])[1]) > cap:
        notes.append(
            f"Too few held-out people ({after['people']}) to prove the cap of {cap:.1%}: "
            f"the true rate could be up to {bound:.1%}."
        )
    changed = {name: value for name, value in vars(best).items() if value != getattr(start, name)}
    return {
        "calls": len(calls),
        "enough_calls": True,
        "searched_on": len(searched),
        "keywords": {name: getattr(best, name) for name in _GRID} | changed,
        "held_out": {"before": before, "after": after},
        "notes": notes,
    }


def _split(calls: Calls) -> tuple[Calls, Calls]:
    """Hold out a third of each label, chosen by name so that every run holds out the same."""
    by_label = defaultdict(list)
    for pair in sorted(calls, key=lambda pair: hashlib.sha256(pair[0].name.encode()).digest()):
        by_label[pair[0].label].append(pair)
    ordered = [pair for group in by_label.values() for pair in group]
    return [pair for index, pair in enumerate(ordered) if index % 3], ordered[::3]


def _cost(result: dict[str, Any], cap: float) -> tuple[int, float]:
    """People taken for machines beyond the cap come before anything else."""
    excess = max(0, result["people_taken_for_machines"] - int(cap * result["people"]))
    waited = (result["wait_for_people"]["mean"] or 0.0) * result["people"]
    mistakes = _WRONG * len(result["mistakes"]) + _SPOKEN_TO * result["machines_spoken_to"]
    return excess, round(mistakes + waited, 3)
