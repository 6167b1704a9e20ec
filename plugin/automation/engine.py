"""The front of automation: what an app, a worker and the command line call."""

from __future__ import annotations

import asyncio
import difflib
import functools
import json
import logging
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from livekit import rtc

from . import approvals, state, triggers
from .actions import NOTIFY_TIMEOUT, Action, ActionContext, Handler, LiveCall, notify
from .gears import Gear, Power
from .records import AuditEntry, CallTags, Card, Pause, Run, Store, StoredRule, Transaction
from .rules import Rule, RuleIndex, ScheduleTrigger, ThresholdTrigger
from .runner import Firing, Runner

logger = logging.getLogger("livekit.plugins.pickup")

MAX_EVENT = 10_000  # characters, as JSON
_DAY = 86_400
_PRUNE_EVERY = 3600
_IMPORTED_AT_ONCE = 500


class Engine(rtc.EventEmitter[Literal["run", "suggestion"]]):
    """Emits `run` for each run, and `suggestion` too for one at G1."""

    def __init__(
        self,
        rules: Sequence[Rule] | None,
        store: Store,
        *,
        source: str = "",
        max_gear: Gear | str = Gear.G4,
        escalate_on_demand: bool = True,
        confirm_within: float = 300.0,
        grant_days: float = 90.0,
        retention_days: float = 90.0,
        clock: Callable[[], float] | None = None,
    ) -> None:
        super().__init__()
        for name, value in (
            ("confirm_within", confirm_within),
            ("grant_days", grant_days),
            ("retention_days", retention_days),
        ):
            if not 0 < value <= 1e9:
                raise ValueError(f"{name} must be more than zero, not {value!r}")
        clock = clock or (lambda: time.time())
        self._runner = Runner(store, clock, Gear(max_gear), escalate_on_demand, confirm_within)
        self._given, self._source = rules, source
        self._index = RuleIndex(rules or ())
        self._grant_ttl, self._retention = grant_days * _DAY, retention_days * _DAY
        self._loaded = False
        self._pruned_at = -math.inf
        self.register("tag", self._tag, power=Power.P1, needs=["label"])
        self.register("notify", notify, power=Power.P1, timeout=NOTIFY_TIMEOUT, needs=["url"])

    def register(
        self,
        name: str,
        handler: Handler,
        *,
        power: Power | str = Power.P3,
        timeout: float = 10.0,
        needs: Iterable[str] = (),
    ) -> None:
        """Add an action. A rule that uses it must give one of the params in `needs`."""
        self._runner.actions[name] = Action(handler, Power(power), timeout, tuple(needs))

    def check(self, *, others: Iterable[str] = ()) -> None:
        """Raise for a rule whose action is neither registered nor in `others`, or lacks a param."""
        actions = self._runner.actions
        for rule in self._index.by_id.values():
            if rule.action not in actions and rule.action not in others:
                near = difflib.get_close_matches(rule.action, actions, n=1)
                hint = f"did you mean {near[0]!r}?" if near else f"there are {', '.join(actions)}"
                raise ValueError(f"rule {rule.id!r}: action: {rule.action!r} is unknown; {hint}")
            needs = actions[rule.action].needs if rule.action in actions else ()
            if needs and all(rule.params.get(name) in (None, "") for name in needs):
                raise ValueError(f"rule {rule.id!r}: params.{' or '.join(needs)} is missing")

    async def rules(self) -> list[Rule]:
        """The rules given, which this also saves; with none given, those in the store."""
        given = self._given
        if given is None:
            stored = await self._runner.transact(lambda tx: tx.all(StoredRule))
            if (rules := [record.rule for record in stored]) != list(self._index.by_id.values()):
                self._index = RuleIndex(rules)
        elif not self._loaded:
            await self._runner.transact(lambda tx: state.save_rules(tx, given, self._source))
            self._loaded = True
        return list(self._index.by_id.values())

    async def fire(
        self, room: str, event: Mapping[str, Any], *, call: LiveCall | None = None
    ) -> list[Run]:
        """Run the rules that match an event, which has at least `source` and `type`."""
        if not all(isinstance(event.get(key), str) for key in ("source", "type")):
            raise ValueError("an event needs a source and a type")
        if len(encoded := json.dumps(dict(event), allow_nan=False)) > MAX_EVENT:
            raise ValueError(f"an event has at most {MAX_EVENT:,} characters as JSON")
        try:
            await self.rules()
        except OSError:
            if call is None:  # on a live call, some rules can do without the store
                raise
        matched = self._index.matching(room, event["source"], event["type"])
        trigger = json.loads(encoded) | {"kind": "event"}
        return await self._fire([Firing(rule, room, trigger, call) for rule in matched])

    async def observe(
        self,
        room: str,
        metrics: Mapping[str, float | None],
        *,
        shared: bool = False,
        call: LiveCall | None = None,
    ) -> list[Run]:
        """Take readings. A `shared` metric is one for all rooms, and so crosses once for all."""
        await self.rules()
        firings = []
        for metric, value in metrics.items():
            if value is None or not math.isfinite(value):
                continue
            for rule in self._index.matching(room, metric):
                assert isinstance(rule.trigger, ThresholdTrigger)
                subject, holds = "" if shared else room, rule.trigger.holds(value)
                claim = functools.partial(
                    triggers.has_crossed, rule=rule, subject=subject, holds=holds
                )
                reading = {"kind": "threshold", "metric": metric, "value": value}
                firings.append(Firing(rule, room, reading, call, claim=claim))
        return await self._fire(firings)

    async def tick(self) -> list[Run]:
        """Fire what is due, run what has been confirmed, and now and then prune the history."""
        firings = [
            Firing(
                rule,
                rule.room,
                rule.trigger.model_dump(exclude_none=True),
                claim=functools.partial(triggers.is_due, rule=rule, trigger=rule.trigger),
            )
            for rule in await self.rules()
            if isinstance(rule.trigger, ScheduleTrigger)
        ]
        runs = await self._fire(firings) + await self._run_confirmed()
        if (now := self._runner.clock()) >= self._pruned_at + _PRUNE_EVERY:
            more = await self._runner.transact(lambda tx: state.prune(tx, now - self._retention))
            self._pruned_at = -math.inf if more else now
        return runs

    async def run(self, interval: float = 1.0) -> None:
        """Tick until cancelled. A slow action does not hold up the next tick."""
        ticks: set[asyncio.Task[None]] = set()

        async def tick() -> None:
            try:
                await self.tick()
            except OSError as error:
                logger.warning("the scheduler waits for its store: %s", error)

        try:
            while True:
                if len(ticks) < 8:  # a store that hangs must not pile them up
                    ticks.add(task := asyncio.create_task(tick(), name="pickup.tick"))
                    task.add_done_callback(ticks.discard)
                await asyncio.sleep(interval)
        finally:
            for task in ticks:
                task.cancel()
            await asyncio.gather(*ticks, return_exceptions=True)

    async def replay(self, run_id: str) -> Run:
        """Fire a past run's trigger again, under today's rule and gates."""
        await self.rules()
        source = await self._runner.transact(lambda tx: tx.get(Run, run_id))
        if source is None:
            raise ValueError(f"there is no run {run_id!r}")
        if (rule := self._index.by_id.get(source.rule)) is None:
            raise ValueError(f"the rule {source.rule!r} no longer exists")
        call = next((c for c in self._runner.calls.values() if c.room == source.room), None)
        runs = await self._fire([Firing(rule, source.room, source.trigger, call, source.id)])
        if not runs:
            raise ValueError(f"the rule {rule.id!r} is paused")
        return runs[0]

    async def pause(self, rule_id: str | None = None, *, by: str | None = None) -> None:
        """Pause one rule, or everything."""
        await self._set_paused(rule_id, by, paused=True)

    async def resume(self, rule_id: str | None = None, *, by: str | None = None) -> None:
        """Lift one rule's pause, or the pause on everything."""
        await self._set_paused(rule_id, by, paused=False)

    async def paused(self, rules: Sequence[Rule] | None = None) -> set[str]:
        """The ids of the rules that are paused, for either reason."""
        rules = await self.rules() if rules is None else rules
        ids = {pause.id for pause in await self._runner.transact(lambda tx: tx.all(Pause))}
        return {rule.id for rule in rules if triggers.EVERYTHING in ids or rule.id in ids}

    async def cards(self) -> list[Card]:
        """Cards that await a decision, and approved ones that are still in force."""
        await self.rules()
        return await self._runner.transact(
            lambda tx: [c for c in tx.all(Card) if tx.now < c.expires_at]
        )

    async def approve(self, card_id: str, *, by: str) -> Card:
        """`by` must come from the host app's own sign-in, never from the request."""
        card = await self._decide(
            functools.partial(approvals.approve, grant_ttl=self._grant_ttl), card_id, by
        )
        await self._run_confirmed()
        return card

    async def reject(self, card_id: str, *, by: str) -> Card:
        return await self._decide(approvals.reject, card_id, by)

    async def revoke(self, card_or_rule_id: str, *, by: str) -> Card:
        """Withdraw a grant, or a confirmation that has not run yet."""
        return await self._decide(approvals.revoke, card_or_rule_id, by)

    async def audit(self, limit: int | None = None) -> list[AuditEntry]:
        """The newest `limit` entries, oldest first."""
        return await self._runner.transact(lambda tx: tx.all(AuditEntry, limit, newest=True))

    async def tags(self, room: str) -> list[str]:
        record = await self._runner.transact(lambda tx: tx.get(CallTags, room))
        return list(record.labels) if record else []

    async def export_state(self, path: str | os.PathLike[str]) -> None:
        await self.rules()
        await self._runner.transact(lambda tx: state.export_state(tx, Path(path)))

    async def import_state(self, path: str | os.PathLike[str]) -> int:
        """Add an export's records to the store, and return how many were new."""
        records = await asyncio.to_thread(state.read_export, Path(path))
        added = 0
        for start in range(0, len(records), _IMPORTED_AT_ONCE):
            some = records[start : start + _IMPORTED_AT_ONCE]
            added += await self._runner.transact(
                functools.partial(state.import_records, records=some)
            )
        return added

    async def aclose(self) -> None:
        await asyncio.to_thread(self._runner.store.close)

    async def _decide(
        self, decide: Callable[[Transaction, str, str], Card], card_id: str, by: str
    ) -> Card:
        name = approvals.person(by)
        await self.rules()
        try:
            return await self._runner.transact(lambda tx: decide(tx, card_id, name))
        except approvals.ApprovalError:
            await self._runner.transact(lambda tx: tx.audit("refused", card=card_id[:64], by=name))
            raise

    async def _set_paused(self, rule_id: str | None, by: str | None, *, paused: bool) -> None:
        if rule_id not in (None, *(rule.id for rule in await self.rules())):
            raise ValueError(f"there is no rule {rule_id!r}")

        def change(tx: Transaction) -> None:
            if paused:
                tx.put(Pause(id=rule_id or triggers.EVERYTHING, at=tx.now))
            else:
                tx.delete(Pause, rule_id or triggers.EVERYTHING)
            tx.audit("paused" if paused else "resumed", rule=rule_id, by=by)

        await self._runner.transact(change)

    async def _fire(self, firings: list[Firing]) -> list[Run]:
        results = await asyncio.gather(*map(self._runner.fire, firings), return_exceptions=True)
        runs = self._announce([result for result in results if isinstance(result, Run)])
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return runs

    async def _run_confirmed(self) -> list[Run]:
        return self._announce(await self._runner.run_confirmed())

    def _announce(self, runs: list[Run]) -> list[Run]:
        for run in runs:
            self.emit("run", run)
            if run.gear is Gear.G1:
                self.emit("suggestion", run)
        return runs

    async def _tag(self, context: ActionContext) -> None:
        room, label = context.run.room, str(context.params["label"])

        def add(tx: Transaction) -> None:
            old = tx.get(CallTags, room)
            labels = tuple(dict.fromkeys([*(old.labels if old else ()), label]))
            tx.put(CallTags(id=room, at=tx.now, labels=labels))

        await self._runner.transact(add)
        if context.call is not None:
            context.call.tag(label)
