"""Keeping the stored state in order: rules, retention, export and import."""

from __future__ import annotations

import itertools
import json
import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from . import approvals
from .records import (
    AuditEntry,
    Baseline,
    CallTags,
    Card,
    ClosedCard,
    Crossing,
    Pause,
    Record,
    Run,
    StoredRule,
    Transaction,
)
from .rules import Rule

logger = logging.getLogger("livekit.plugins.pickup")

FORMAT, VERSION = "pickup-automation", 1
MAX_BYTES = 500_000_000
# Grants and cards are left out: a file that anyone can edit must not be able to confer trust.
_EXPORTED = (StoredRule, Pause, Baseline, Crossing, CallTags, Run, AuditEntry)
_PRUNED_AT_ONCE = 500


def save_rules(tx: Transaction, rules: Sequence[Rule], source: str) -> None:
    """Make the store hold these rules, and none that `source` has dropped."""
    wanted = {rule.id: rule for rule in rules}
    stored = {record.id: record for record in tx.all(StoredRule)}
    for record in stored.values():
        if record.source == source and record.id not in wanted:
            tx.delete(StoredRule, record.id)
            tx.delete(Baseline, record.id)
            approvals.void(tx, record.id)
            tx.audit("rule_removed", rule=record.id)
    for rule in rules:
        unchanged = rule.id in stored and stored[rule.id].rule.digest == rule.digest
        if not unchanged and not approvals.is_current(tx, rule):
            tx.put(StoredRule(id=rule.id, at=tx.now, rule=rule, source=source))
            approvals.void(tx, rule.id)
            if rule.id in stored:
                tx.audit("rule_edited", rule=rule.id)


def prune(tx: Transaction, before: float) -> bool:
    """Close cards that have run out and delete old history. True if there may be more."""
    for listed in tx.all(Card):
        if listed.expires_at <= tx.now and (card := tx.get(Card, listed.id)) == listed and card:
            approvals.close(tx, card, "expired")
    more = False
    for kind in (Run, AuditEntry, ClosedCard, Crossing, CallTags):
        by_time = kind not in (Crossing, CallTags)
        if by_time and all(record.at >= before for record in tx.all(kind, 1)):
            continue
        old = [r for r in tx.all(kind, _PRUNED_AT_ONCE if by_time else None) if r.at < before]
        for record in old[:_PRUNED_AT_ONCE]:
            tx.delete(kind, record.id)
        more = more or len(old) >= _PRUNED_AT_ONCE
    return more


def export_state(tx: Transaction, path: Path) -> None:
    read_export(path)  # puts a corrupt file aside, and refuses to overwrite a newer one
    records = {kind.KIND: [r.model_dump(mode="json") for r in tx.all(kind)] for kind in _EXPORTED}
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        json.dump({"format": FORMAT, "version": VERSION, "records": records}, file, indent=1)
    os.replace(file.name, path)


def import_records(tx: Transaction, records: Sequence[Record]) -> int:
    """Add what the store lacks. What it has is newer, or the same."""
    missing = [record for record in records if tx.get(type(record), record.id) is None]
    for record in missing:
        tx.put(record)
    return len(missing)


def read_export(path: Path) -> list[Record]:
    if not path.exists():
        return []
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path}: an export may have at most {MAX_BYTES:,} bytes")
    try:
        data = json.loads(path.read_bytes())
        version = data["version"] if data["format"] == FORMAT else None
        if not isinstance(version, int) or version < VERSION:
            raise ValueError("not an export")
        if version == VERSION:
            rows = data["records"]
            return [kind.model_validate(r) for kind in _EXPORTED for r in rows.get(kind.KIND, [])]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        names = (path.with_name(f"{path.name}.corrupt-{n}") for n in itertools.count(1))
        aside = path.rename(next(name for name in names if not name.exists()))
        logger.warning("%s is corrupt: it counts as empty, and is kept as %s", path, aside.name)
        return []
    raise ValueError(f"{path}: version {version} needs a newer pickup")
