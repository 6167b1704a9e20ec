"""Whether a schedule or a threshold fires now. The store decides, so a fleet fires once."""

from __future__ import annotations

import json

from .records import Baseline, Crossing, Pause, Transaction
from .rules import Rule, ScheduleTrigger

EVERYTHING = ""
"""The id of the pause that covers all rules."""


def is_paused(tx: Transaction, rule: Rule) -> bool:
    return bool(tx.get(Pause, EVERYTHING) or tx.get(Pause, rule.id))


def is_due(tx: Transaction, rule: Rule, trigger: ScheduleTrigger) -> bool:
    spelled = trigger.model_dump_json(exclude_defaults=True)
    baseline = tx.get(Baseline, rule.id)
    known = baseline is not None and baseline.trigger == spelled
    if known and baseline and tx.now < baseline.due:
        return False
    tx.put(Baseline(id=rule.id, at=tx.now, trigger=spelled, due=trigger.next_after(tx.now)))
    return known or trigger.cron is None


def has_crossed(tx: Transaction, rule: Rule, subject: str, holds: bool) -> bool:
    key = json.dumps([rule.id, rule.digest[:16], subject])
    was = tx.get(Crossing, key)
    if not holds:
        tx.delete(Crossing, key)
    elif was is None or tx.now - was.at > 3600:  # keep it from being pruned while it lasts
        tx.put(Crossing(id=key, at=tx.now))
    return holds and was is None
