"""Finds steady tones in a stream of samples. What they mean is up to `signals`.

Every 20 ms one short spectrum says whether one or two frequencies dominate. A run of such hops is
then measured once, with a long transform, which is what keeps the cost per call low.
"""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

HOP = 0.02
SAMPLE_RATES = range(8000, 48001)

_Samples = NDArray[np.float32]

# Windows of two hops give bins of 25 Hz. The band leaves out mains hum but keeps a voice's pitch.
_BIN_HZ = 1 / (2 * HOP)
_LOW_BIN, _HIGH_BIN = 4, 152
_LOBE = 3
_LOWEST_TONE_HZ = 320
_SILENT = 10 ** (-60 / 10)
_DOMINANT, _DOMINANT_PAIR = 0.62, 0.78  # of the band's power; 10 dB over noise gives 0.9
_MAX_GAP = 3  # hops: a lost packet does not end a tone
_MIN_HOPS, _ONSET_HOPS = 5, 11
_MEASURED_HOPS = 50
_PURITY = 0.8
_EDGE = 10 ** (-6.5 / 10)  # a tone stands clear of what is next to it


@dataclass(frozen=True)
class Burst:
    """A steady tone, in seconds of the stream."""

    start: float
    end: float
    frequencies: tuple[float, ...]
    """One, or two in rising order."""
    clean_start: bool
    clean_end: bool
    purity: float
    """The share of the power that lies at those frequencies."""
    flatness: float
    """Least power over greatest, edges aside: vowels swell and struck notes decay."""
    backdrop: float
    """Power of the quietest moment just before and after, over the tone's."""
    over: bool

    @property
    def duration(self) -> float:
        return self.end - self.start


@dataclass
class _Run:
    first: int
    bins: tuple[int, ...]
    before: float
    powers: list[float] = field(default_factory=list)
    audio: list[_Samples] = field(default_factory=list)
    gap: list[float] = field(default_factory=list)
    peak: float = 0.0


class ToneFinder:
    def __init__(self, sample_rate: int) -> None:
        if sample_rate not in SAMPLE_RATES:
            raise ValueError(f"sample rate must be 8000 to 48000 Hz, not {sample_rate}")
        self.sample_rate = sample_rate
        self._hop = round(sample_rate * HOP)
        window = np.hanning(2 * self._hop)
        # Scaled so that the band's sum is the mean square, with full scale at 1.
        self._window = (window / (32768 * math.sqrt(self._hop * (window**2).sum()))).astype("f4")
        self._buffer = bytearray(2 * self._hop)
        self._hops = 0
        self._recent: deque[float] = deque([0.0], maxlen=5)
        self._runs: list[_Run] = []
        self.levels: list[float] = []
        """The power of each hop that the latest `push` completed."""

    @property
    def now(self) -> float:
        return (self._hops - 1) * self._hop / self.sample_rate + len(self._buffer) / (
            2 * self.sample_rate
        )

    @property
    def in_tone(self) -> bool:
        return any(len(run.powers) >= _ONSET_HOPS for run in self._runs)

    def push(self, pcm: bytes | memoryview) -> list[Burst]:
        """Take mono 16-bit samples. A tone is reported when it is over, a long one earlier too."""
        self._buffer += pcm
        self.levels = []
        bursts: list[Burst] = []
        while len(self._buffer) >= 4 * self._hop:
            samples = np.frombuffer(self._buffer[: 4 * self._hop], np.int16).astype(np.float32)
            del self._buffer[: 2 * self._hop]
            self._step(samples, bursts)
            self._hops += 1
        return bursts

    def _step(self, samples: _Samples, bursts: list[Burst]) -> None:
        level, bins = self._dominant(samples)
        self.levels.append(level)
        claimed = False
        for run in tuple(self._runs):
            if bins and min(abs(bins[0] - b) for b in run.bins) <= 2 and level > run.peak / 100:
                claimed = True
                self._extend(run, samples, level, bursts)
            else:
                run.gap.append(level)
                if len(run.gap) > _MAX_GAP:
                    self._runs.remove(run)
                    if len(run.powers) >= _MIN_HOPS:
                        self._measure(run, bursts, over=True)
        if bins and not claimed:
            self._runs.append(_Run(self._hops, bins, before=min(self._recent)))
            self._extend(self._runs[-1], samples, level, bursts)
        self._recent.append(level)

    def _dominant(self, samples: _Samples) -> tuple[float, tuple[int, ...]]:
        """The band's power, and the bins of the one or two peaks that hold most of it."""
        power = np.abs(np.fft.rfft(samples * self._window)[_LOW_BIN:_HIGH_BIN]) ** 2
        values: list[float] = power.tolist()
        level = sum(values)
        peak = int(power.argmax())
        if level < _SILENT or (peak + _LOW_BIN) * _BIN_HZ < _LOWEST_TONE_HZ:
            return level, ()
        lobe = slice(max(0, peak - _LOBE), peak + _LOBE + 1)
        share = sum(values[lobe]) / level
        if share < _DOMINANT_PAIR / 2:
            return level, ()
        power[lobe] = 0
        second = int(power.argmax())
        extra = sum(values[max(0, second - 2) : second + 3]) / level
        if extra > 0.2 and share + extra > _DOMINANT_PAIR:
            return level, (peak, second)
        return level, (peak,) if share > _DOMINANT else ()

    def _extend(self, run: _Run, samples: _Samples, level: float, bursts: list[Burst]) -> None:
        if len(run.powers) < _MEASURED_HOPS and not (run.gap and len(run.audio) > _ONSET_HOPS):
            run.audio.append(samples[: self._hop])
        run.powers += [*run.gap, level]
        run.gap.clear()
        run.peak = max(run.peak, level)
        if len(run.powers) in (_ONSET_HOPS, _MEASURED_HOPS * 3 // 4):
            self._measure(run, bursts, over=False)
        elif len(run.powers) > 60 / HOP:  # a stuck line must not grow without end
            del run.powers[_MEASURED_HOPS:]

    def _measure(self, run: _Run, bursts: list[Burst], *, over: bool) -> None:
        powers = np.array(run.powers)
        level = float(np.median(powers))
        loud = np.flatnonzero(powers > level / 3)
        frequencies, purity = _components(np.concatenate(run.audio[1:]), self.sample_rate)
        if purity < _PURITY:
            return
        body = np.sort(powers[loud[0] + 1 : loud[-1]] if len(loud) > 2 else powers)
        outliers = len(body) // 8  # a lost packet or a click
        hop = self._hop / self.sample_rate
        bursts.append(
            Burst(
                start=max(0.0, (run.first + int(loud[0]) - 0.5) * hop),
                end=(run.first + int(loud[-1]) + 0.5) * hop,
                frequencies=frequencies,
                clean_start=run.before < level * _EDGE,
                clean_end=over and max(run.gap[-2:]) < level * _EDGE,
                purity=purity,
                flatness=float(body[outliers] / body[-1 - outliers]),
                backdrop=max(run.before, min(run.gap, default=0.0)) / level,
                over=over,
            )
        )


def _components(audio: _Samples, sample_rate: int) -> tuple[tuple[float, ...], float]:
    """The one or two strongest frequencies, and their share of the power."""
    size = 1 << (2 * len(audio)).bit_length()
    step = sample_rate / size
    power = np.abs(np.fft.rfft(audio * np.hanning(len(audio)), size)) ** 2
    power[: int(_LOW_BIN * _BIN_HZ / step)] = 0
    power = power[: int(_HIGH_BIN * _BIN_HZ / step)]
    total = float(power.sum()) or math.inf
    found: list[tuple[float, float]] = []
    for _ in range(2):
        peak = int(power.argmax())
        # The window's own lobe, or the wobble of a tape machine.
        width = int(max(2 * sample_rate / len(audio), 0.025 * peak * step) / step) + 1
        low = max(0, peak - width)
        lobe = power[low : peak + width + 1]
        if (held := float(lobe.sum())) > 0.12 * total:
            found.append(((low + float(lobe @ np.arange(len(lobe))) / held) * step, held / total))
        lobe[:] = 0
    return tuple(sorted(frequency for frequency, _ in found)), sum(share for _, share in found)
