"""Scores replayed calls against their labels."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..amd.verdict import SPOKEN_TO
from .labels import Labelled
from .replay import Replay

Scored = Sequence[tuple[Labelled, Replay]]


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson interval of a proportion."""
    if not trials:
        return 0.0, 1.0
    z2 = 1.96**2
    centre = (successes + z2 / 2) / (trials + z2)
    spread = math.sqrt(z2 * (successes * (trials - successes) / trials + z2 / 4)) / (trials + z2)
    return max(0.0, round(centre - spread, 4)), min(1.0, round(centre + spread, 4))


def evaluate(calls: Scored) -> dict[str, Any]:
    confusion: dict[str, Counter[str]] = defaultdict(Counter)
    for call, result in calls:
        confusion[call.label][result.verdict.category.value] += 1
    wrong = [(call, r) for call, r in calls if not call.accepts(r.verdict.category)]
    people = [result for call, result in calls if call.label == "human"]
    machines = [result for call, result in calls if call.label not in SPOKEN_TO]
    spoken_to = (next((v for _, v in r.verdicts if v.category in SPOKEN_TO), None) for r in people)
    waits = [verdict.delay for verdict in spoken_to if verdict is not None]
    return {
        "calls": len(calls),
        "accuracy": 1 - len(wrong) / len(calls) if calls else None,
        "accuracy_interval": wilson(len(calls) - len(wrong), len(calls)),
        "confusion": {label: dict(counts) for label, counts in sorted(confusion.items())},
        "people": len(people),
        # Even if it was put right later: a worker may have acted on it.
        "people_taken_for_machines": sum(any(v.is_machine for _, v in r.verdicts) for r in people),
        "machines_spoken_to": sum(r.verdicts[0][1].category in SPOKEN_TO for r in machines),
        "wait_for_people": _spread(waits),
        "mistakes": [
            {"file": call.name, "label": call.label, "category": result.verdict.category.value}
            for call, result in wrong
        ],
    }


def _spread(waits: list[float]) -> dict[str, float | None]:
    names = ("mean", "median", "p95", "max")
    if not waits:
        return dict.fromkeys(names)
    figures = (np.mean(waits), *np.percentile(waits, [50, 95, 100]))
    return {name: round(float(figure), 3) for name, figure in zip(names, figures, strict=True)}
