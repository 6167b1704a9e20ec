"""Cards, and the grants that two people's approvals make of them."""

from __future__ import annotations

import unicodedata
from typing import Any

from .gears import Gear, Status
from .records import Card, ClosedCard, Grant, Run, StoredRule, Transaction
from .rules import Rule

_ESCALATION_TTL = 7 * 86_400


class ApprovalError(ValueError):
    """A decision was refused."""


def person(name: str) -> str:
    """One spelling for each person, so that "Ann" and " ann" are not two."""
    plain = unicodedata.normalize("NFKC", name) if isinstance(name, str) else ""
    plain = " ".join("".join(c for c in plain if c.isprintable()).casefold().split())
    if not plain:
        raise ApprovalError("a decision needs the name of who makes it")
    return plain


def is_granted(tx: Transaction, rule: Rule, gear: Gear) -> bool:
    grant = _standing(tx, rule, gear)
    return grant is not None and grant.expires_at is not None and tx.now < grant.expires_at


def escalate(tx: Transaction, rule: Rule, gear: Gear) -> str:
    """The id of the rule's one open escalation card."""
    grant = _standing(tx, rule, gear)
    card = tx.get(Card, grant.card) if grant else None
    if card is None or card.state != "open" or tx.now >= card.expires_at:
        void(tx, rule.id)
        card = open_card(tx, "escalation", rule, gear, needs=2, ttl=_ESCALATION_TTL)
        tx.put(Grant(id=rule.id, at=tx.now, card=card.id, digest=rule.digest, gear=gear))
    return card.id


def open_card(
    tx: Transaction, kind: Any, rule: Rule, gear: Gear, *, ttl: float, **rest: Any
) -> Card:
    card = Card(
        id=tx.new_id(), at=tx.now, kind=kind, rule=rule, gear=gear, expires_at=tx.now + ttl, **rest
    )
    tx.put(card)
    return card


def void(tx: Transaction, rule_id: str) -> None:
    """End a rule's grant or open escalation."""
    if (grant := tx.get(Grant, rule_id)) and (card := tx.get(Card, grant.card)):
        close(tx, card, "expired")


def close(tx: Transaction, card: Card, state: str, by: str | None = None) -> Card:
    closed = ClosedCard.model_validate(dict(card) | {"state": state})
    tx.delete(Card, card.id)
    tx.put(closed)
    if (grant := tx.get(Grant, card.rule.id)) and grant.card == card.id:
        tx.delete(Grant, grant.id)
    run = tx.get(Run, card.run) if card.run and state != "used" else None
    if run is not None:
        tx.put(run := run.ending(Status.CANCELLED, f"its card was {state}"))
    tx.audit(state, rule=card.rule.id, card=card.id, by=by, run=run)
    return closed


def approve(tx: Transaction, card_id: str, by: str, grant_ttl: float) -> Card:
    card = _live(tx, card_id, "open")
    if by in card.approvers:
        raise ApprovalError(f"{by} has already approved this card; it needs a second person")
    changes: dict[str, Any] = {"approvers": (*card.approvers, by)}
    if len(changes["approvers"]) >= card.needs:
        changes["state"] = "approved"
        if card.kind == "escalation":
            grant = tx.get(Grant, card.rule.id)
            if grant is None or grant.card != card.id:
                raise ApprovalError("this card is stale: another has replaced it")
            changes["expires_at"] = tx.now + grant_ttl
            tx.put(grant.model_copy(update={"expires_at": changes["expires_at"]}))
    tx.put(card := card.model_copy(update=changes))
    tx.audit("approval", rule=card.rule.id, card=card.id, by=by)
    return card


def reject(tx: Transaction, card_id: str, by: str) -> Card:
    return close(tx, _live(tx, card_id, "open"), "rejected", by)


def revoke(tx: Transaction, card_or_rule: str, by: str) -> Card:
    grant = tx.get(Grant, card_or_rule)
    card = _live(tx, grant.card if grant else card_or_rule, "open", "approved")
    return close(tx, card, "revoked", by)


def is_current(tx: Transaction, rule: Rule) -> bool:
    stored = tx.get(StoredRule, rule.id)
    return stored is not None and stored.rule.digest == rule.digest


def _standing(tx: Transaction, rule: Rule, gear: Gear) -> Grant | None:
    grant = tx.get(Grant, rule.id)
    return grant if grant and (grant.digest, grant.gear) == (rule.digest, gear) else None


def _live(tx: Transaction, card_id: str, *states: str) -> Card:
    card = tx.get(Card, card_id) or tx.get(ClosedCard, card_id)
    if card is None:
        raise ApprovalError(f"there is no card {card_id!r}")
    if card.state not in states:
        raise ApprovalError(f"this card is already {card.state}")
    if tx.now >= card.expires_at:
        raise ApprovalError("this card has expired")
    if not is_current(tx, card.rule):
        raise ApprovalError("this card is stale: its rule has changed")
    return card
