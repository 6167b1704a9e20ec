"""Reads a greeting locally, by weighing the cues in `cues/`."""

from __future__ import annotations

import os
from collections import Counter
from importlib import resources
from pathlib import Path

from .phrases import Hit, Phrasebook
from .verdict import AMDCategory, Reading

MAX_CHARACTERS = 1500  # only the end of a longer text is read
MAX_CUE_FILE = 200_000

_HUMAN, _VM, _IVR = "human", "machine-vm", "machine-ivr"
_DEAD, _SCREENER, _WAIT = "machine-unavailable", "machine-screening", "wait"
_MACHINES = (_VM, _IVR, _DEAD, _SCREENER, "machine-fax", _WAIT)
_KINDS = (_HUMAN, *_MACHINES, "recording", "tone", "hello", "reply", "opening")

_DECISIVE = 3
_MARGIN = 2  # by which a machine's cues must outweigh a person's, or the other way round
_NAME_WORDS = 3
_UNSURE = Reading(AMDCategory.UNCERTAIN, 0.0)
_PERSON = Reading(AMDCategory.HUMAN, 0.95)
_PERHAPS_PERSON = Reading(AMDCategory.HUMAN, 0.6)


class GreetingReader:
    """A reader with the built-in cues and those in `cue_files`. Building one blocks briefly."""

    def __init__(self, *cue_files: str | os.PathLike[str]) -> None:
        built_in = resources.files(__package__).joinpath("cues").iterdir()
        files = sorted((file.name, file.read_text("utf-8")) for file in built_in)
        files += [(str(path), _read_cue_file(Path(path))) for path in cue_files]
        self._phrases = Phrasebook(files, _KINDS)

    def __call__(self, text: str) -> Reading:
        words = self._phrases.words(text[-MAX_CHARACTERS:])
        return _weigh(self._phrases.find(words), 0, len(words))


_default: GreetingReader | None = None


def read_greeting(text: str) -> Reading:
    """Who speaks like this, in any of six languages; `uncertain` when unsure."""
    global _default
    _default = _default or GreetingReader()
    return _default(text)


def _read_cue_file(path: Path) -> str:
    if path.stat().st_size > MAX_CUE_FILE:
        raise ValueError(f"{path}: a cue file may have at most {MAX_CUE_FILE:,} bytes")
    data = path.read_bytes()
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeError:
        raise ValueError(f"{path}: save a cue file as UTF-8 or UTF-16") from None


def _scores(hits: list[Hit]) -> Counter[str]:
    """Weight by kind. Of two cues that share words, only the heavier counts."""
    scores: Counter[str] = Counter()
    last: dict[str, Hit] = {}
    for hit in hits:
        previous = last.get(hit.kind)
        shared = previous.weight if previous and hit.start < previous.end else 0
        if hit.weight > shared:
            scores[hit.kind] += hit.weight - shared
            last[hit.kind] = hit
    if "tone" in scores:  # "after the beep" is a mailbox, unless a screener or a menu says it
        scores.update({_VM: 2, "recording": 1})
    return scores


def _weigh(hits: list[Hit], start: int, end: int) -> Reading:
    if not hits:
        return _UNSURE
    scores = _scores(hits)
    machine, weight = _likeliest_machine(hits, scores)
    person = scores[_HUMAN]
    if weight >= _DECISIVE and _picked_up(hits, end):
        return _PERSON
    if machine and weight - person >= _MARGIN:
        return Reading(AMDCategory(machine), min(0.99, 0.7 + 0.04 * (weight - person)))
    # Hints alone do not outweigh words that only a person says, if those come last.
    hinted = machine is None and not scores["recording"]
    margin = 1 if hinted and hits[-1].kind == _HUMAN else _MARGIN
    if person >= _DECISIVE and person - weight >= margin:
        return Reading(AMDCategory.HUMAN, min(0.95, 0.75 + 0.05 * (person - weight)))
    return _short_answer(hits, start, end) if weight == 0 else _UNSURE


def _likeliest_machine(hits: list[Hit], scores: Counter[str]) -> tuple[str | None, int]:
    """The kind of machine, if one is clear, and the weight of the case for any machine."""
    weight = max(scores[kind] for kind in _MACHINES) + scores["recording"]
    clear = [kind for kind in _MACHINES if scores[kind] >= _DECISIVE]
    if not clear:
        likely = [kind for kind in _MACHINES if scores[kind] == _DECISIVE - 1]
        certain = weight >= _DECISIVE and len(likely) == 1 and likely != [_DEAD]
        return (likely[0] if certain else None), weight
    if len(clear) > 1 and _WAIT in clear:  # menus and screeners ask for patience too
        clear.remove(_WAIT)
    if len(clear) > 1 and _IVR in clear:  # mailboxes offer a key or two as well
        clear.remove(_IVR)
        if scores[_IVR] > max(scores[kind] for kind in clear) + _MARGIN:
            return _IVR, weight
    # Otherwise the last strong word stands: "...the mailbox of Sam. It is full."
    said = [hit for hit in hits if (_VM if hit.kind == "tone" else hit.kind) in clear]
    last = max(said, key=lambda hit: (hit.kind != "tone" and hit.weight >= _DECISIVE, hit.end))
    return (_VM if last.kind == "tone" else last.kind), weight


def _picked_up(hits: list[Hit], end: int) -> bool:
    """Whether the text ends with somebody cutting in on the recording."""
    last = max(i for i, hit in enumerate(hits) if hit.kind in (*_MACHINES, "recording", "tone"))
    for position in range(last + 1, len(hits)):
        if hits[position].kind == "hello":
            return _weigh(hits[position:], hits[position].start, end).confidence > 0.8
    return False


def _short_answer(hits: list[Hit], start: int, end: int) -> Reading:
    """Judge a text that has no machine cue by how much of it is greeting."""
    covered = {index for hit in hits for index in range(hit.start, hit.end)}
    unknown = end - start - len(covered)
    kinds = {hit.kind for hit in hits}
    if unknown == 0 and kinds <= {"hello", "reply"}:
        return _PERSON
    greets = "opening" in kinds or "hello" in kinds
    if greets and end - max(covered) - 1 <= _NAME_WORDS and unknown <= 2 * _NAME_WORDS:
        return _PERHAPS_PERSON
    return _UNSURE
