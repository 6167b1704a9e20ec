"""A call's spans and Prometheus metrics. None of them holds the callee's words."""

from __future__ import annotations

from opentelemetry import trace
from prometheus_client import Counter, Histogram

from livekit.agents.telemetry import tracer

from ..amd import AMDPredictionEvent

_VERDICTS = Counter("lk_pickup_verdicts", "Verdicts, revisions included", ["category", "reason"])
_REVISIONS = Counter("lk_pickup_revisions", "Verdicts revised", ["previous", "category"])
_WAITS = Histogram(
    "lk_pickup_verdict_wait_seconds",
    "From the end of speech to a verdict",
    ["category"],
    buckets=(0.25, 0.5, 0.6, 0.75, 1, 1.5, 2, 3, 5, 10),
)
_CRISES = Counter("lk_pickup_crises", "Calls that raised a crisis event")


def detection_span() -> trace.Span:
    return tracer.start_span("pickup.amd")


def verdict(span: trace.Span, new: AMDPredictionEvent, old: AMDPredictionEvent | None) -> None:
    category = new.category.value
    _VERDICTS.labels(category, new.reason).inc()
    _WAITS.labels(category).observe(new.delay)
    if old is not None and old.category is not new.category:
        _REVISIONS.labels(old.category.value, category).inc()
    attributes: dict[str, str | float] = {
        "lk.pickup.category": category,
        "lk.pickup.reason": new.reason,
        "lk.pickup.delay": new.delay,
    }
    if span.is_recording():
        span.add_event("verdict", attributes)
        span.set_attributes(attributes)


def crisis(score: float) -> None:
    _CRISES.inc()
    tracer.start_span("pickup.crisis", attributes={"lk.pickup.score": score}).end()
