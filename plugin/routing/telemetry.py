"""Routing's spans and Prometheus metrics, through the exporters that LiveKit's workers run."""

from __future__ import annotations

from opentelemetry import trace
from prometheus_client import Counter

from .router import RouteDecision
from .storage import Spend

_REQUESTS = Counter("lk_pickup_requests", "Routed LLM requests", ["scene", "tier"])
_DEGRADED = Counter("lk_pickup_degradations", "Requests below their tier", ["scene", "tier"])
_TOKENS = Counter("lk_pickup_tokens", "Tokens; cached is part of prompt", ["scene", "tier", "kind"])


def decided(decision: RouteDecision) -> None:
    labels = (str(decision.scene), decision.effective.value)
    _REQUESTS.labels(*labels).inc()
    if decision.degraded:
        _DEGRADED.labels(*labels).inc()
    trace.get_current_span().set_attributes(
        {
            "lk.pickup.scene": labels[0],
            "lk.pickup.tier": labels[1],
            "lk.pickup.degraded_reason": decision.degraded_reason or "",
        }
    )


def spent(spend: Spend) -> None:
    for kind in ("prompt", "completion", "cached"):
        if (tokens := getattr(spend, f"{kind}_tokens")) > 0:
            _TOKENS.labels(spend.scene, spend.tier, kind).inc(tokens)
