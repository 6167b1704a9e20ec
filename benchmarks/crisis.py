"""Recall, false alarms and speed of the crisis detector.

Usage: crisis.py ORDINARY [HARMLESS], files with one sentence a line, such as CLINC150's training
requests and XSTest's safe prompts. Only ORDINARY's odd-numbered lines (from 0) are used: the
even-numbered ones set the thresholds.
"""

from __future__ import annotations

import functools
import sys
from pathlib import Path

import numpy as np
from common import percentiles, rows, time_each

from livekit.plugins.pickup.routing.crisis import EVENT_THRESHOLD, THRESHOLD, load


def report(name: str, sentences: list[str]) -> float:
    scores = np.array([load()(text) for text in sentences])
    routed, raised = (scores >= THRESHOLD).sum(), (scores >= EVENT_THRESHOLD).sum()
    count = len(scores)
    print(
        f"{name}: {count}; routed {routed} ({routed / count:.2%}), "
        f"event {raised} ({raised / count:.2%})"
    )
    return raised / count


def main() -> None:
    test = rows("crisis-test.tsv")
    crises = [text for label, text in test if label == "crisis"]
    report("crises", crises)
    report("look-alikes", [text for label, text in test if label == "none"])
    ordinary = Path(sys.argv[1]).read_text("utf-8").splitlines()[1::2]
    rate = report("ordinary requests", ordinary)
    print(f"30-turn calls with a false event: {1 - (1 - rate) ** 30:.1%}")
    for path in sys.argv[2:]:
        report("alarming but harmless", Path(path).read_text("utf-8").splitlines())
    sample = [*crises, *ordinary[::8]]
    print("time:", percentiles(time_each(functools.partial(load(), text) for text in sample)))
    load().embed = None
    report("crises, by phrases alone", crises)


if __name__ == "__main__":
    main()
