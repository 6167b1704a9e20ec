"""The decision itself: a scene, a budget and the providers at hand give a tier."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from livekit.agents.llm import LLM

from .budget import BudgetGuard, check_number
from .scenes import CONTEXT_BUDGET, LADDER, PLACEMENTS, Placement, Scene, Tier, place

logger = logging.getLogger("livekit.plugins.pickup")

ScenePlacements = Mapping[str, Tier | str | Mapping[str, Tier | str | None]]


@dataclass(frozen=True)
class RouteDecision:
    scene: str
    requested: Tier
    effective: Tier
    provider: LLM[Any] | None
    degraded_reason: str | None
    context_budget: int
    context_tokens: int = 0
    """The estimated size of the context, if this decides a real request."""

    @property
    def degraded(self) -> bool:
        return self.degraded_reason is not None

    @property
    def is_rule_based(self) -> bool:
        """Whether no model is called: the scene needs none, or it is skipped."""
        return self.effective is Tier.NONE

    def __str__(self) -> str:
        why = f" (instead of {self.requested}: {self.degraded_reason})" if self.degraded else ""
        return f"{self.scene} -> {self.effective}{why}"


class ModelRouter:
    def __init__(
        self,
        providers: Mapping[Tier, LLM[Any] | None] | None = None,
        *,
        guard: BudgetGuard | None = None,
        scenes: ScenePlacements | None = None,
        context_budgets: Mapping[Tier, int] | None = None,
    ) -> None:
        self.guard = guard
        self.providers = {Tier(t): p for t, p in (providers or {}).items() if p is not None}
        if Tier.NONE in self.providers:
            raise ValueError("the tier 'none' takes no provider")
        self.context_budgets = dict(CONTEXT_BUDGET)
        for tier, tokens in (context_budgets or {}).items():
            check_number(f"context_budgets.{tier}", tokens)
            self.context_budgets[Tier(tier)] = tokens
        self._placements = dict(PLACEMENTS)
        for scene, where in (scenes or {}).items():
            given = where if isinstance(where, Mapping) else {"tier": where}
            self._placements[scene] = place(scene, given.get("tier"), given.get("floor"))
        if Tier.HIGH not in self.providers:
            logger.warning("there is no high tier: a crisis will get the best model that there is")

    def placement(self, scene: Scene | str) -> Placement:
        if scene not in self._placements:
            known = ", ".join(self._placements)
            raise ValueError(f"unknown scene {scene!r}; the scenes are {known}")
        return self._placements[scene]

    def route(self, scene: Scene | str, estimated_tokens: int = 0) -> RouteDecision:
        check_number("estimated_tokens", estimated_tokens)
        return self.route_at(self.guard.used if self.guard else 0, scene, estimated_tokens)

    def route_at(self, committed: float | None, scene: Scene | str, estimate: int) -> RouteDecision:
        """Route as if `committed` tokens were spent or reserved; None if nobody knows how many."""
        requested, floor = self.placement(scene)
        tier, reason = requested, None
        if self.guard is not None and requested is not floor:
            config, one_down = self.guard.config, LADDER[requested.rank - 1]
            if committed is None:
                tier, reason = one_down, "the budget's store gave no figure"
            elif config.ratio(committed) >= config.hard_stop_ratio:
                tier, reason = floor, "the daily budget is at its hard threshold"
            elif estimate > max(0, config.daily_tokens - committed):
                tier, reason = one_down, "the request does not fit the remaining budget"
        effective = self._available(tier, floor)
        if effective is not tier:
            missing = f"no provider for the {tier} tier"
            reason = f"{reason}; {missing}" if reason else missing
        return RouteDecision(
            scene=Scene(scene) if scene in PLACEMENTS else scene,
            requested=requested,
            effective=effective,
            provider=self.providers.get(effective),
            degraded_reason=None if effective is requested else reason,
            context_budget=self.context_budgets[effective],
        )

    def skipped_from(self, scene: Scene | str, estimate: int) -> float:
        """The least committed figure at which a request is skipped, and so reserves nothing."""
        if self.providers and self.placement(scene).floor is not Tier.NONE:
            return math.inf
        steps = [0]
        if self.guard is not None and (daily := self.guard.config.daily_tokens) < math.inf:
            tight = math.ceil(min(daily * self.guard.config.hard_stop_ratio, 1e18))
            steps += [max(0, tight - 1), tight, tight + 1, max(0, int(daily) - estimate + 1)]
        skipped = (n for n in sorted(steps) if self.route_at(n, scene, estimate).is_rule_based)
        return next(skipped, math.inf)

    def below(self, failed: RouteDecision, reason: str) -> RouteDecision | None:
        """The next rung with a provider, if there is one down to the floor."""
        rungs = LADDER[self.placement(failed.scene).floor.rank : failed.effective.rank]
        tier = next((tier for tier in reversed(rungs) if tier in self.providers), None)
        if tier is None:
            return None
        return replace(
            failed,
            effective=tier,
            provider=self.providers[tier],
            degraded_reason=reason,
            context_budget=self.context_budgets[tier],
        )

    def _available(self, tier: Tier, floor: Tier) -> Tier:
        order = list(reversed(LADDER[floor.rank : tier.rank + 1]))
        if floor is not Tier.NONE:
            order += [*LADDER[tier.rank + 1 :], *reversed(LADDER[: floor.rank])]
        return next((rung for rung in order if rung in self.providers), Tier.NONE)


def build_router(
    providers: Mapping[Tier, LLM[Any] | None] | None = None, *, guard: BudgetGuard | None = None
) -> ModelRouter:
    return ModelRouter(providers, guard=guard)
