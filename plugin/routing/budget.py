"""One day's token budget, in this process."""

from __future__ import annotations

import functools
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timezone, tzinfo
from zoneinfo import ZoneInfo


def _zone(name: str) -> tzinfo:
    try:
        return timezone.utc if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"timezone {name!r} is not known; try 'Europe/Paris'") from None


@functools.lru_cache(maxsize=8)
def _day(second: int, zone: str) -> str:
    return datetime.fromtimestamp(second, _zone(zone)).date().isoformat()


def check_number(name: str, value: object, *, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= value <= most:
        bounds = "zero or more" if most == math.inf else f"from 0 to {most:g}"
        raise ValueError(f"{name} must be {bounds}, not {value!r}")


@dataclass(frozen=True)
class BudgetConfig:
    daily_tokens: float
    warn_ratio: float = 0.8
    hard_stop_ratio: float = 0.95
    timezone: str = "UTC"

    def __post_init__(self) -> None:
        for name in ("daily_tokens", "warn_ratio", "hard_stop_ratio"):
            check_number(name, getattr(self, name))
        _zone(self.timezone)

    def ratio(self, tokens: float) -> float:
        return tokens / self.daily_tokens if self.daily_tokens else max(1.0, self.hard_stop_ratio)

    def day(self, now: float) -> str:
        return _day(int(now), self.timezone)


class BudgetGuard:
    """Counts a day's tokens by scene. `today` pins the day; otherwise `clock` rolls it over."""

    def __init__(
        self,
        config: BudgetConfig,
        today: str | date | None = None,
        *,
        clock: Callable[[], float] | None = None,
    ) -> None:
        self.config = config
        self.clock = clock or (lambda: time.time())
        self._pinned = None if today is None else date.fromisoformat(str(today)).isoformat()
        self._day = ""
        self._spent: Counter[str] = Counter()

    @property
    def today(self) -> str:
        return self._pinned or self.config.day(self.clock())

    @property
    def used(self) -> int:
        return self._by_scene().total()

    def record(self, tokens: int, scene: str = "other") -> None:
        check_number("tokens", tokens, most=1e15)
        if tokens:
            self._by_scene()[str(scene)] += int(tokens)

    def record_usage(self, usage: Mapping[str, int | None], scene: str = "other") -> None:
        self.record(
            sum(usage.get(key) or 0 for key in ("prompt_tokens", "completion_tokens")), scene
        )

    def ratio(self) -> float:
        return self.config.ratio(self.used)

    def remaining(self) -> float:
        return max(0, self.config.daily_tokens - self.used)

    def is_warning(self) -> bool:
        return self.ratio() >= self.config.warn_ratio

    def is_tight(self) -> bool:
        return self.ratio() >= self.config.hard_stop_ratio

    def top_scenes(self, n: int | None = None) -> list[tuple[str, int]]:
        return self._by_scene().most_common(n)

    def summary(self) -> str:
        total = f"{self.today}: {self.used} of {self.config.daily_tokens} tokens used"
        return "\n".join([total, *(f"  {scene}: {tokens}" for scene, tokens in self.top_scenes())])

    def _by_scene(self) -> Counter[str]:
        if (day := self.today) != self._day:
            self._day, self._spent = day, Counter()
        return self._spent
