"""Which model should answer: scenes, tiers, the budget, crisis detection and compaction."""

from .budget import BudgetConfig, BudgetGuard
from .compaction import condense
from .core import DegradedEvent
from .crisis import is_crisis
from .router import ModelRouter, RouteDecision, build_router
from .scenes import CONTEXT_BUDGET, NEVER_NONE, Scene, Tier, floor_for, is_model_scene
from .tasks import BackgroundTask
from .triage import mark_crisis

__all__ = [
    "CONTEXT_BUDGET",
    "NEVER_NONE",
    "BackgroundTask",
    "BudgetConfig",
    "BudgetGuard",
    "DegradedEvent",
    "ModelRouter",
    "RouteDecision",
    "Scene",
    "Tier",
    "build_router",
    "condense",
    "floor_for",
    "is_crisis",
    "is_model_scene",
    "mark_crisis",
]
