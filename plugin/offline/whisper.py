"""Local speech-to-text for one phrase at a time."""

from __future__ import annotations

import functools
import re
import zlib

import numpy as np
from numpy.typing import NDArray

from .audio import SAMPLE_RATE
from .whisper_model import model_folder

WINDOW_SECONDS = 15  # half of Whisper's usual window: twice as fast, and no worse on phrases

# Whisper guesses a short phrase's language poorly, so it chooses among those that can be read.
_LANGUAGES = {"en": 2.0, "es": 1.0, "fr": 1.0, "de": 1.0, "it": 1.0, "pt": 1.0}
_LEAST_LOG_PROBABILITY = -1.1
_TOKENS_PER_SECOND = 9
# One or two words give Whisper too little to go on, so a call's opening gets some context.
_OPENING_HINT, _SHORT_SECONDS = " A phone call. Hello? Yes?", 2.0
# What Whisper writes for noise and silence.
_PHANTOMS = re.compile(
    r"\W*(you|thanks? (you )?for watching|.*amara\.org.*|.*subtit\w+ .*)?\W*", re.I
)


class SetupError(Exception):
    """No recording can be read until this is put right."""


class Whisper:
    def __init__(self) -> None:
        try:
            import ctranslate2
            from faster_whisper.feature_extractor import FeatureExtractor
            from tokenizers import Tokenizer

            folder = model_folder()
        except ImportError:
            raise SetupError("recordings need the extra: livekit-plugins-pickup[local]") from None
        except Exception as error:
            raise SetupError(f"the speech model could not be fetched: {error}") from None
        self._storage = ctranslate2.StorageView
        self._model = ctranslate2.models.Whisper(str(folder), compute_type="int8")
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._features = FeatureExtractor()

    def check_language(self, language: str | None) -> None:
        if language and self._tokenizer.token_to_id(f"<|{language}|>") is None:
            raise SetupError(f"--language {language!r} is not a Whisper language, such as 'es'")

    def transcribe(self, phrase: NDArray[np.int16], language: str | None, *, first: bool) -> str:
        """The words, or nothing if they are too doubtful to be of use."""
        window = np.zeros(WINDOW_SECONDS * SAMPLE_RATE, np.float32)
        window[: len(phrase)] = phrase[: len(window)]
        window *= 0.5 / max(1.0, float(np.abs(window).max()))
        features = self._features(window)[None, :, : WINDOW_SECONDS * 100]
        encoded = self._model.encode(self._storage.from_array(np.ascontiguousarray(features)))
        if not language:
            odds = dict(self._model.detect_language(encoded)[0])
            language = max(_LANGUAGES, key=lambda code: _LANGUAGES[code] * odds[f"<|{code}|>"])
        prompt = ["<|startoftranscript|>", f"<|{language}|>", "<|transcribe|>", "<|notimestamps|>"]
        most = 12 + round(_TOKENS_PER_SECOND * len(phrase) / SAMPLE_RATE)
        if first and language == "en" and len(phrase) < _SHORT_SECONDS * SAMPLE_RATE:
            hint = self._tokenizer.encode(_OPENING_HINT, add_special_tokens=False).tokens
            prompt, most = ["<|startofprev|>", *hint, *prompt], most + len(hint)
        [result] = self._model.generate(
            encoded, [prompt], beam_size=2, max_length=2 * most, return_scores=True
        )
        text: str = self._tokenizer.decode(result.sequences_ids[0]).strip()
        if len(text) > 2 * len(zlib.compress(text.encode())):  # it fell into a loop
            text = " ".join(dict.fromkeys(re.split(r"(?<=[.?!,])\s+", text)[:-1]))
        doubtful = result.scores[0] < _LEAST_LOG_PROBABILITY or _PHANTOMS.fullmatch(text)
        return "" if doubtful else text


@functools.cache
def load_whisper() -> Whisper:
    return Whisper()
