"""Trains the crisis head on crisis.txt, and writes it where the package reads it.

Run it from the project's root. It needs scikit-learn, and the model from `download_files`.
"""

from __future__ import annotations

import random
from pathlib import Path

import numpy as np
from sklearn.svm import SVC

from livekit.plugins.pickup.routing.crisis import plain
from livekit.plugins.pickup.routing.embedding import Embedder

SOURCE = Path(__file__).with_name("crisis.txt")
TARGET = Path("plugin/routing/data/crisis-head.npz")
# Speech comes with lead-ins, which must not move the score either way.
LEAD_INS = ("um", "yeah so", "look", "sorry", "hi yes", "I mean honestly", "okay well", "listen")
# In cross-validation this kernel found 92% of crises where linear heads found 88%: its score
# falls away from all that it has seen, which is where ordinary talk mostly lies.
GAMMA = 2.0
# These place a score of 0.5 at about 0.6% false alarms, and 0.9 at about 0.02%, on the
# even-numbered ordinary requests. benchmarks/crisis.py reports on the odd-numbered ones.
CUT, SLOPE = -0.22, 7.0


def read() -> list[tuple[str, str]]:
    label, sentences = "", []
    for line in SOURCE.read_text("utf-8").splitlines():
        if line.startswith("["):
            label = line.strip("[]")
        elif line and not line.startswith("#"):
            sentences.append((label, line))
    return sentences


def main() -> None:
    rng, embed = random.Random(0), Embedder()
    sentences = read()
    examples = [
        (label, variant)
        for label, text in sentences
        for variant in (text, f"{rng.choice(LEAD_INS)} {text}")
    ]
    vectors = np.array([embed(plain(text)) for _, text in examples])
    model = SVC(gamma=GAMMA, C=1.0).fit(vectors, [label != "none" for label, _ in examples])
    np.savez_compressed(
        TARGET,
        anchors=np.round(model.support_vectors_ * 400).clip(-127, 127).astype(np.int8),
        weights=SLOPE * model.dual_coef_[0],
        bias=SLOPE * (model.intercept_[0] - CUT),
        gamma=GAMMA,
    )
    print(f"trained on {len(sentences)} sentences")


if __name__ == "__main__":
    main()
