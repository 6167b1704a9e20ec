"""What a tone means on a telephone line, by its pitch, length and cadence."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Sequence

from .events import Tone, ToneKind
from .tones import Burst, ToneFinder

_BEEP_HZ = (390.0, 2060.0)
_BEEP_SECONDS = (0.11, 1.62)
_SIT_HZ = ((890.0, 1010.0), (1340.0, 1460.0), (1740.0, 1860.0))
_SIT_SECONDS = (0.2, 0.46)
_KEYPAD_HZ = ((697, 770, 852, 941), (1209, 1336, 1477, 1633))
_RINGBACK_PAIRS = ((440, 480), (400, 450))
_BUSY_PAIR = (480, 620)
_PROGRESS_HZ = (385.0, 465.0)
# Single tones that are also something other than a beep: pitch, tolerance, lengths, and how long
# it takes to know that no repeat is coming. Infinity means that silence never settles it.
_LOOKALIKES = (
    (425.0, 9.0, (0.0, 0.6), 0.9),  # European busy
    (425.0, 9.0, (0.6, 2.0), 5.5),  # European ringback
    (440.0, 7.0, (1.3, 2.0), 4.0),  # French ringback
    (400.0, 8.0, (0.3, 0.45), 0.8),  # British busy
    (1100.0, 40.0, (0.4, 0.6), 3.8),  # a calling fax
    (1400.0, 22.0, (0.42, 0.58), math.inf),  # the call-recording pip
    (913.8, 7.0, (0.22, 0.43), math.inf),  # the first SIT segment, as gadgets play it
    (985.2, 7.0, (0.22, 0.43), math.inf),
)
_MIN_FLATNESS = 0.45
# A hummed syllable can be one short low tone. It is never as flat as a beep, nor as pure.
_SYLLABLE_SECONDS, _SYLLABLE_HZ, _SYLLABLE_FLATNESS = 0.32, 650.0, 0.72
_SYLLABLE_PURITY = 0.88


class ToneDetector:
    """Turns mono 16-bit audio, in frames of any size, into `Tone` events."""

    def __init__(self, sample_rate: int) -> None:
        self.finder = ToneFinder(sample_rate)
        self._history: deque[Burst] = deque(maxlen=8)
        self._undecided: tuple[Burst, float] | None = None
        self.sounding: Burst | None = None

    def push(self, pcm: bytes | memoryview) -> list[Tone]:
        tones = []
        for burst in self.finder.push(pcm):
            kind = self._finished(burst) if burst.over else self._ongoing(burst)
            if kind is not None:
                self.sounding = None if burst.over else burst
                tones.append(self._tone(kind, burst))
        if self.sounding and not self.finder.in_tone:
            tones.append(self._tone("other", self.sounding))
            self.sounding = None
        if self._undecided and self.finder.now >= self._undecided[1]:
            tones.append(self._tone("beep", self._undecided[0]))
            self._undecided = None
        return tones

    def _tone(self, kind: ToneKind, burst: Burst) -> Tone:
        return Tone(kind, burst.duration, max(0.0, self.finder.now - burst.end))

    def _ongoing(self, burst: Burst) -> ToneKind | None:
        if not _is_steady(burst):
            return None
        self._undecided = None
        return "fax" if _is_fax_answer(burst) else "onset"

    def _finished(self, burst: Burst) -> ToneKind | None:
        earlier = list(self._history)
        self._history.append(burst)
        if _is_sit([*earlier[-2:], burst]):
            return "sit"
        if not (burst.clean_start and burst.clean_end):
            return None
        self._undecided = None
        repeats = [b for b in earlier if _matches(b, burst.frequencies) and _is_steady(b)]
        if (kind := _by_cadence(burst, repeats)) is not None:
            return kind
        if not _could_be_beep(burst):
            return "other" if burst.duration > _SYLLABLE_SECONDS else None
        wait = _doubt(burst)
        if wait is None:
            return "beep"
        if not (repeats and burst.start - repeats[-1].end < 6):
            self._undecided = (burst, burst.end + wait)
        return "possible_beep"


def _within(value: float, bounds: tuple[float, float]) -> bool:
    return bounds[0] <= value <= bounds[1]


def _matches(burst: Burst, frequencies: Sequence[float], tolerance: float = 0.025) -> bool:
    return len(burst.frequencies) == len(frequencies) and all(
        abs(heard - wanted) <= tolerance * wanted
        for heard, wanted in zip(burst.frequencies, frequencies, strict=True)
    )


def _is_fax_answer(burst: Burst) -> bool:
    return burst.duration >= 0.5 and _matches(burst, (2100,), 0.012)


def _is_sit(bursts: list[Burst]) -> bool:
    return (
        len(bursts) == 3
        and all(
            len(burst.frequencies) == 1 and _within(burst.frequencies[0], band)
            for burst, band in zip(bursts, _SIT_HZ, strict=True)
        )
        and bursts[0].duration <= _SIT_SECONDS[1]  # the answer may cut the first one short
        and all(_within(burst.duration, _SIT_SECONDS) for burst in bursts[1:])
        and all(bursts[i + 1].start - bursts[i].end < 0.12 for i in range(2))
    )


def _by_cadence(burst: Burst, repeats: list[Burst]) -> ToneKind | None:
    pause = burst.start - repeats[-1].end if repeats else math.inf
    single = len(burst.frequencies) == 1
    progress = single and _within(burst.frequencies[0], _PROGRESS_HZ)
    if _is_fax_answer(burst) or (
        _matches(burst, (1100,), 0.037) and _within(pause, (2.5, 3.5)) and burst.duration < 0.62
    ):
        return "fax"
    if any(_matches(burst, pair) for pair in _RINGBACK_PAIRS):
        return "ringback"
    if progress and burst.duration > 0.7 and (_within(pause, (1.8, 5.2)) or burst.duration > 1.7):
        return "ringback"
    if progress or _matches(burst, _BUSY_PAIR):
        # Two short bursts of one pitch may still be a double ring.
        train = [*repeats, burst][-3 if single else -2 :]
        steady = all(
            _within(b.start - a.end, (0.14, 0.62)) and _within(b.duration, (0.14, 0.62))
            for a, b in itertools.pairwise(train)
        )
        if steady and len(train) == (3 if single else 2):
            return "busy"
        if not single or pause < 0.62:
            return "other"
    return None


def _could_be_beep(burst: Burst) -> bool:
    keypad = any(_matches(burst, pair, 0.02) for pair in itertools.product(*_KEYPAD_HZ))
    return (
        not keypad
        and _within(burst.frequencies[0], _BEEP_HZ)
        and _within(burst.duration, _BEEP_SECONDS)
        and _is_steady(burst)
    )


def _is_steady(burst: Burst) -> bool:
    """Whether a machine made it, rather than a voice or an instrument."""
    return burst.clean_start and burst.flatness >= _MIN_FLATNESS and not _could_be_syllable(burst)


def _could_be_syllable(burst: Burst) -> bool:
    if burst.duration > _SYLLABLE_SECONDS:
        return False
    if burst.frequencies[0] > _SYLLABLE_HZ:  # two harmonics of an open vowel, at most
        return len(burst.frequencies) > 1 and burst.purity < _SYLLABLE_PURITY
    only_noise_besides = 1 - burst.purity <= 0.04 + 1.5 * burst.backdrop
    return burst.flatness < _SYLLABLE_FLATNESS or not only_noise_besides


def _doubt(burst: Burst) -> float | None:
    """Seconds without a repeat that would prove this a beep; None if it is one beyond doubt."""
    if len(burst.frequencies) > 1:
        return None
    pitch = burst.frequencies[0]
    if burst.start < 0.05 and _within(pitch, _PROGRESS_HZ):
        return math.inf  # the answer cut into a ring
    return next(
        (
            wait
            for centre, tolerance, lengths, wait in _LOOKALIKES
            if abs(pitch - centre) <= tolerance and _within(burst.duration, lengths)
        ),
        None,
    )
