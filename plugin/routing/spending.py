"""A store's spend, summed up for people."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from .budget import BudgetConfig
from .storage import SpendRow, Store


def report(store: Store, name: str, clock: Callable[[], float] = time.time) -> dict[str, Any]:
    described = store.get("budget", name)
    config = json.loads(described) if described else None
    limits = BudgetConfig(**config) if config else BudgetConfig(0)
    day, rows = limits.day(clock()), store.spending(name)
    today = [row for row in rows if row.day == day]
    used = sum(_by("day", today).values())
    prompt, cached = (sum(getattr(r, f"{k}_tokens") for r in today) for k in ("prompt", "cached"))
    return {
        "budget_name": name,
        "day": day,
        "used": used,
        "daily_tokens": limits.daily_tokens if config else None,
        "remaining": max(0, limits.daily_tokens - used) if config else None,
        "cached_tokens": cached,
        "cache_hit_rate": cached / prompt if prompt else 0.0,
        "estimated_tokens": sum(row.estimated_tokens for row in today),
        "by_scene": _by("scene", today),
        "by_tier": _by("tier", today),
        "by_day": dict(sorted(_by("day", rows).items())),
        "config": config,
    }


def _by(column: str, rows: Iterable[SpendRow]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for row in rows:
        totals[getattr(row, column)] += row.prompt_tokens + row.completion_tokens
    return dict(totals.most_common())
