"""The cue-file format, and finding its phrases in what speech-to-text gives.

See docs/greetings.md for the syntax.
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

_APOSTROPHES = re.compile("['’`´]")
_WORD = re.compile(r"[^\W\d_]+|\d+|[#*]")
_ELISION = re.compile(r"(\w+)['’](\w+)")
_HEADER = re.compile(r"([\w-]+)(?:\s+(\d))?\s*:")
_SLOT = re.compile(r"\([^()\[\]]*\)|\[[^()\[\]]*\]|[^\s()\[\]]+|\S")
_GAP = r"(?: \S+){0,3}?"
_MAX_GAPS = 4
_NEAR_MISS_LETTERS = 5  # shorter words are one letter away from too many others


@dataclass(frozen=True)
class _Cue:
    kind: str
    weight: int
    pattern: re.Pattern[str]
    needs: tuple[frozenset[str], ...]
    """A match holds one word of each set."""


class Hit(NamedTuple):
    kind: str
    weight: int
    start: int
    """Index of its first word."""
    end: int


def _plain_words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKD", _APOSTROPHES.sub("", text).casefold())
    if not text.isascii():
        text = "".join(char for char in text if not unicodedata.combining(char))
    return _WORD.findall(text)


def _one_letter_less(word: str) -> list[str]:
    return [word[:i] + word[i + 1 :] for i in range(len(word))]


def _entries(name: str, text: str) -> Iterator[tuple[str, str, int, str]]:
    kind, weight = "", 0
    for number, raw in enumerate(text.splitlines(), 1):
        line = raw.strip()
        if header := _HEADER.fullmatch(line):
            kind, weight = header[1].lower(), int(header[2] or 3)
        elif line and not line.startswith("#"):
            yield f"{name}, line {number}", kind, weight, line


class Phrasebook:
    def __init__(self, files: Iterable[tuple[str, str]], kinds: Collection[str]) -> None:
        """Compile (name, text) pairs whose sections are `kinds`, `same` or `keys`."""
        self._same: dict[str, list[str]] = {}
        self._counts: Counter[str] = Counter()
        self._index: dict[str, list[_Cue]] = defaultdict(list)
        entries = [entry for name, text in files for entry in _entries(name, text)]
        for where, kind, _, line in entries:
            if kind not in {*kinds, "same", "keys"}:
                raise ValueError(f"{where}: expected under one of {', '.join(kinds)}, same, keys")
            if kind == "same":
                self._add_same(where, line)
        for *_, line in entries:  # an apostrophe may also come out as a space
            for head, tail in _ELISION.findall(line):
                whole = self._canonical(_plain_words(head + tail))
                self._same.setdefault(" ".join(_plain_words(f"{head} {tail}")), whole)
        self._keys = [
            w for _, kind, _, line in entries if kind == "keys" for w in _plain_words(line)
        ]
        self._counts.update(self._keys)
        cues = [self._compile(*entry) for entry in entries if entry[1] in kinds]
        for cue in cues:
            for word in min(cue.needs, key=lambda words: sum(self._counts[w] for w in words)):
                self._index[word].append(cue)
        self._near = {
            variant: word
            for word, _ in reversed(self._counts.most_common())
            if len(word) >= _NEAR_MISS_LETTERS
            for variant in (word, *_one_letter_less(word))
        }

    def words(self, text: str) -> list[str]:
        """The text's words, without accents, and with near misses mended."""
        return [self._mend(word) for word in self._canonical(_plain_words(text))]

    def find(self, words: list[str]) -> list[Hit]:
        """The cues in `words`, in order. One that lies inside a longer one does not count."""
        text = "".join(f" {word}" for word in words)
        present = set(words)
        cues = {id(cue): cue for word in present for cue in self._index.get(word, ())}
        hits = set()
        for cue in cues.values():
            if not any(map(present.isdisjoint, cue.needs)):
                for match in cue.pattern.finditer(text):
                    start = text.count(" ", 0, match.start())
                    hits.add(Hit(cue.kind, cue.weight, start, start + match[0].count(" ")))
        kept: list[Hit] = []
        for hit in sorted(hits, key=lambda h: (h.start, -h.end, -h.weight, h.kind)):
            if not any(
                hit.end <= other.end and (other.kind != hit.kind or other.weight >= hit.weight)
                for other in kept[-4:]
            ):
                kept.append(hit)
        return kept

    def _add_same(self, where: str, line: str) -> None:
        target, _, variants = line.partition("=")
        if not variants.strip():
            raise ValueError(f"{where}: expected 'words = variant, variant'")
        for variant in variants.split(","):
            self._same[" ".join(_plain_words(variant))] = _plain_words(target)

    def _canonical(self, words: list[str]) -> list[str]:
        result: list[str] = []
        position = 0
        while position < len(words):
            pair = words[position : position + 2]
            if len(pair) == 2 and (same := self._same.get(" ".join(pair))):
                position += 1
            else:
                same = self._same.get(pair[0], pair[:1])
            result += same
            position += 1
        return result

    def _mend(self, word: str) -> str:
        if word in self._counts or not _NEAR_MISS_LETTERS - 1 <= len(word) <= 24:
            return word
        # Two words are near if dropping at most a letter from each makes them the same.
        variants = [word, *_one_letter_less(word)] if len(word) > _NEAR_MISS_LETTERS else [word]
        near = [self._near[variant] for variant in variants if variant in self._near]
        near = [match for match in near if match[0] == word[0]]
        return max(near, key=self._counts.__getitem__, default=word)

    def _compile(self, where: str, kind: str, weight: int, line: str) -> _Cue:
        parts: list[str] = []
        needs: list[frozenset[str]] = []
        special = {
            "..": _GAP,
            "^": "^",
            "$": "$",
            "_": r" \S+",
            "[_]": r"(?: \S+)?",
            "<key>": rf" (?:\d+|[#*]|{'|'.join(self._keys)})",
        }
        for slot in _SLOT.findall(line):
            if slot in special:
                parts.append(special[slot])
                continue
            if slot in "()[]":
                raise ValueError(f"{where}: a bracket is unmatched or nested")
            choices = [self._canonical(_plain_words(c)) for c in slot.strip("()[]").split("|")]
            choices = [words for words in choices if words]
            if not choices:
                continue
            self._counts.update(word for words in choices for word in words)
            texts = sorted((re.escape(" ".join(words)) for words in choices), key=len, reverse=True)
            parts.append(f"(?: (?:{'|'.join(texts)}))" + ("?" if slot[0] == "[" else ""))
            if slot[0] != "[":
                needs.append(frozenset(max(words, key=len) for words in choices))
        if not needs or parts.count(_GAP) > _MAX_GAPS:
            raise ValueError(
                f"{where}: a phrase needs a required word and at most {_MAX_GAPS} gaps"
            )
        return _Cue(kind, weight, re.compile("".join(parts) + r"(?!\S)"), tuple(needs))
