"""Takes one rule that has fired through its gates, and runs its action if they allow."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from prometheus_client import Counter

from livekit.agents.telemetry import tracer

from . import approvals
from .actions import Action, ActionContext, LiveCall
from .gears import Gear, Power, Status, rule_on
from .records import Card, Run, Store, Transaction, transact
from .rules import Rule
from .triggers import is_paused

logger = logging.getLogger("livekit.plugins.pickup")

_T = TypeVar("_T")
_RUNS = Counter("lk_pickup_rule_runs", "Runs of automation rules", ["rule", "status"])
_REVISED = "the verdict was revised"


@dataclass(frozen=True)
class Firing:
    rule: Rule
    room: str
    trigger: Mapping[str, Any]
    call: LiveCall | None = None
    replay_of: str | None = None
    claim: Callable[[Transaction], bool] | None = None
    """Decides, in the same transaction that records the run, whether it fires after all."""

    def as_run(self, run_id: str, at: float, **outcome: Any) -> Run:
        return Run(
            id=run_id,
            at=at,
            rule=self.rule.id,
            action=self.rule.action,
            room=self.room,
            trigger=dict(self.trigger),
            replay_of=self.replay_of,
            **outcome,
        )


@dataclass
class Runner:
    store: Store
    clock: Callable[[], float]
    max_gear: Gear
    may_escalate: bool
    confirm_within: float
    actions: dict[str, Action] = field(default_factory=dict)
    calls: dict[str, LiveCall] = field(default_factory=dict)
    _seen_paused: set[str] = field(default_factory=set)

    async def transact(self, work: Callable[[Transaction], _T]) -> _T:
        return await asyncio.to_thread(transact, self.store, self.clock(), work)

    async def fire(self, firing: Firing) -> Run | None:
        """The run; None if the rule is paused, or another worker has it."""
        try:
            run = await self.transact(lambda tx: self._open(tx, firing))
        except OSError:
            if (run := self._without_store(firing)) is None:
                raise
        if run is not None and run.result is Status.RUNNING:
            return await self._execute(run, firing.rule, firing.call)
        if run is not None:
            _RUNS.labels(run.rule, run.status.value).inc()
        return run

    async def run_confirmed(self) -> list[Run]:
        """Run, once, each confirmed action that this process is able to."""
        cards = await self.transact(lambda tx: tx.all(Card))
        ready = [
            card
            for card in cards
            if (card.kind, card.state) == ("confirmation", "approved")
            and card.rule.action in self.actions
            and (card.call is None or card.call in self.calls)
        ]
        return list(filter(None, await asyncio.gather(*map(self._use, ready))))

    async def _use(self, listed: Card) -> Run | None:
        def claim(tx: Transaction) -> Run | None:
            card = tx.get(Card, listed.id)
            if card is None or is_paused(tx, card.rule):
                return None
            run = tx.get(Run, card.run or "")
            if run is None or tx.now >= card.expires_at or not approvals.is_current(tx, card.rule):
                approvals.close(tx, card, "expired")
                return None
            approvals.close(tx, card, "used")
            tx.put(run := run.ending(Status.RUNNING))
            return run

        run = await self.transact(claim)
        return run and await self._execute(run, listed.rule, self.calls.get(listed.call or ""))

    def _without_store(self, firing: Firing) -> Run | None:
        """An outage must not swallow a page: a live call's P1 actions need no grant and no card."""
        rule, action = firing.rule, self.actions.get(firing.rule.action)
        live = firing.call is not None and firing.claim is None and firing.replay_of is None
        if (
            not live
            or rule.id in self._seen_paused
            or action is None
            or action.power is not Power.P1
        ):
            return None
        gear = rule.gear.cap(self.max_gear)
        ruling = rule_on(gear, action.power, granted=False, may_escalate=self.may_escalate)
        if ruling.status is not Status.EXECUTED:
            return None
        run_id = Transaction(self.store, self.clock()).new_id()
        return firing.as_run(run_id, self.clock(), gear=ruling.gear, status=Status.RUNNING)

    def _open(self, tx: Transaction, firing: Firing) -> Run | None:
        rule = firing.rule
        if is_paused(tx, rule):
            self._seen_paused.add(rule.id)
            return None
        self._seen_paused.discard(rule.id)
        if firing.claim is not None and not firing.claim(tx):
            return None
        power = self.actions[rule.action].power if rule.action in self.actions else Power.P3
        gear = rule.gear.cap(self.max_gear)
        granted = gear >= Gear.G3 and approvals.is_granted(tx, rule, gear)
        ruling = rule_on(gear, power, granted=granted, may_escalate=self.may_escalate)
        result = Status.RUNNING if ruling.status is Status.EXECUTED else ruling.status
        run_id, card = tx.new_id(), None
        if result is Status.STAGED:
            card = approvals.open_card(
                tx,
                "confirmation",
                rule,
                ruling.gear,
                ttl=self.confirm_within,
                needs=2 if power is Power.P3 else 1,
                run=run_id,
                call=firing.call.id if firing.call else None,
            ).id
        run = firing.as_run(
            run_id,
            tx.now,
            gear=ruling.gear,
            status=Status.GATE_REQUIRED if ruling.escalate else result,
            underlying=result if ruling.escalate else None,
            card=card,
            escalation=approvals.escalate(tx, rule, gear) if ruling.escalate else None,
        )
        _record(tx, run)
        return run

    async def _execute(self, run: Run, rule: Rule, call: LiveCall | None) -> Run:
        with tracer.start_as_current_span("pickup.rule") as span:
            if call is not None and not call.stands(run.trigger):
                ended = run.ending(Status.CANCELLED, _REVISED)
            else:
                problem = await self.actions[rule.action].run(ActionContext(run, rule.params, call))
                ended = run.ending(Status.FAILED if problem else Status.EXECUTED, problem)
            span.set_attributes({"lk.pickup.rule": rule.id, "lk.pickup.status": ended.result.value})
        _RUNS.labels(ended.rule, ended.status.value).inc()
        if ended.result is Status.FAILED:
            logger.warning("rule %s failed: %s", rule.id, ended.detail)
        try:
            await self.transact(lambda tx: _record(tx, ended))
        except OSError as error:
            logger.error("run %s was %s, but that was not stored: %s", run.id, ended.result, error)
        return ended


def _record(tx: Transaction, run: Run) -> None:
    tx.put(run)
    if run.result is not Status.RUNNING:
        tx.audit("replay" if run.replay_of else "run", rule=run.rule, run=run)
