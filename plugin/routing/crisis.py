"""Scores a sentence for crisis: embeddings under a trained head, with phrases as a net.

This picks a model. It is no clinical or emergency service.
"""

from __future__ import annotations

import logging
import re
import threading
import unicodedata
from importlib import resources

import numpy as np

from .embedding import Embedder

logger = logging.getLogger("livekit.plugins.pickup")

THRESHOLD = 0.5
EVENT_THRESHOLD = 0.9
MAX_CHARACTERS = 4000  # of a longer text, the start and the end are read

_PHRASE_SCORE = 0.95
_WINDOW, _STRIDE = 28, 14  # words: a long turn must not drown the one sentence that matters
_SENTENCES = re.compile(r"(?<=[.!?])\s+")


def plain(text: str) -> str:
    """Lower case with no accents or punctuation, as the poorest speech-to-text would give it."""
    text = unicodedata.normalize("NFKD", re.sub("['’`]", "", text).casefold())
    return " ".join(
        re.findall(r"[^\W_]+", "".join(c for c in text if not unicodedata.combining(c)))
    )


def _pieces(sentences: list[str]) -> list[str]:
    """The stretches of a text that are scored, each on its own."""
    words = " ".join(sentences).replace("-", "").split()
    starts = range(0, max(1, len(words) - _STRIDE), _STRIDE)
    windows = [" ".join(words[start : start + _WINDOW]) for start in starts]
    # A sentence of a few words means too little without its neighbours.
    whole = [sentence for sentence in sentences if 5 <= sentence.count(" ") + 1 <= _WINDOW]
    return [piece for piece in dict.fromkeys([*windows, *whole]) if piece]


class Scorer:
    """Building one blocks."""

    def __init__(self) -> None:
        data = resources.files(__package__).joinpath("data")
        lines = data.joinpath("crisis-phrases.txt").read_text("utf-8").splitlines()
        rules = [line for line in lines if line and not line.startswith("#")]
        self._ignored, self._phrases = (
            re.compile(rf"\b(?:{'|'.join(group)})\b")
            for group in ([r[1:] for r in rules if r[0] == "-"], [r for r in rules if r[0] != "-"])
        )
        with data.joinpath("crisis-head.npz").open("rb") as file:
            self._head = dict(np.load(file))
        anchors = self._head["anchors"].astype(np.float32)
        self._anchors = anchors / np.linalg.norm(anchors, axis=1, keepdims=True)
        self.embed: Embedder | None = None
        try:
            self.embed = Embedder()
        except Exception as error:
            logger.warning(
                "the crisis model is missing (%s), so only phrases are matched, which misses many "
                "crises; run your worker's download-files command",
                type(error).__name__,
            )

    def __call__(self, text: str) -> float:
        if len(text) > MAX_CHARACTERS:
            text = f"{text[: MAX_CHARACTERS // 2]} {text[-MAX_CHARACTERS // 2 :]}"
        sentences = [self._ignored.sub("-", plain(part)) for part in _SENTENCES.split(text)]
        if self._phrases.search(" ".join(sentences)):
            return _PHRASE_SCORE
        if self.embed is None or not (parts := _pieces(sentences)):
            return 0.0
        # A support-vector head: nearness to each anchor sentence counts for or against.
        cosines = np.einsum("ij,kj->ik", [self.embed(part) for part in parts], self._anchors)
        nearness = np.exp(2 * self._head["gamma"] * (cosines - 1))
        logit = (nearness * self._head["weights"]).sum(axis=1).max() + self._head["bias"]
        return float(1 / (1 + np.exp(-logit)))


_scorer: Scorer | None = None
_loading = threading.Lock()


def load(*, again: bool = False) -> Scorer:
    global _scorer
    with _loading:
        if _scorer is None or again:
            _scorer = Scorer()
        return _scorer


def crisis_score(text: str) -> float:
    return load()(text)


def is_crisis(text: str) -> bool:
    """Whether these words speak of suicide, self-harm, a medical emergency, danger or abuse.

    It blocks for a few milliseconds, and longer on first use.
    """
    return crisis_score(text) >= THRESHOLD
