"""Feeds a call's events to the rules, and gives the rules their actions on calls."""

from __future__ import annotations

import asyncio
import contextlib
import uuid
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any

from livekit.agents import AgentSession

from ..amd import AMDCategory, AMDPredictionEvent
from ..automation import ActionContext, Power, Rule, Run, Status, approvals
from ..automation.actions import ActionError
from ..automation.engine import Engine
from ..automation.records import Card, Store, Transaction
from ..log import logger
from ..routing import DegradedEvent, RouteDecision
from ..routing.llm import RouterLLM
from ..routing.scenes import SPOKEN
from .amd import AMD
from .leg import Leg
from .watch import watch
from .wiring import Pulse, Wiring, room_of

_CARD_POLL = 1.0
_MESSAGE_TIMEOUT = 300.0
_CATEGORIES = frozenset(category.value for category in AMDCategory)


class AttachedCall:
    """A live call, as an action sees it."""

    def __init__(self, session: AgentSession[Any], room: str | None) -> None:
        self.id = uuid.uuid4().hex
        self.session, self.events, self._room = session, watch(session), room
        self.staged = False

    @property
    def amd(self) -> AMD | None:
        return self.events.amd

    @property
    def leg(self) -> Leg:
        if self.events.record is not None:
            return self.events.record.leg
        room = room_of(self.session)
        linked = self.session.room_io.linked_participant if room else None
        return Leg(room, linked.identity if linked else None, None)

    @property
    def room(self) -> str:
        if self._room is None and (room := self.leg.room) is not None:
            self._room = room.name
        return self._room or ""

    def stands(self, trigger: Mapping[str, Any]) -> bool:
        record = self.events.record
        if trigger.get("source") != "amd" or record is None or not record.verdicts:
            return True
        about = (
            trigger.get("type") if trigger.get("type") in _CATEGORIES else trigger.get("verdict")
        )
        return about is None or record.stands(AMDCategory(about))

    def tag(self, label: str) -> None:
        if label not in self.events.tags:
            self.events.tags.append(label)


class CallAutomation(Engine):
    def __init__(
        self,
        rules: Sequence[Rule] | None,
        store: Store,
        *,
        router: RouterLLM | None = None,
        **options: Any,
    ) -> None:
        super().__init__(rules, store, **options)
        self._router = router
        self._work, self._detached = Wiring(), Pulse()
        self.register("flush_batch", self._flush_batch, power=Power.P1, timeout=300)
        self.register("hang_up", _hang_up, power=Power.P2)
        self.register("transfer", _transfer, power=Power.P2, timeout=60, needs=["to"])
        self.register(
            "leave_message",
            _leave_message,
            power=Power.P2,
            timeout=_MESSAGE_TIMEOUT,
            needs=["text", "instructions", "audio"],
        )

    def attach(self, session: AgentSession[Any], *, room: str | None = None) -> AttachedCall:
        """Apply the rules to this session's call until it closes."""
        self.check()
        call = AttachedCall(session, room)
        self._runner.calls[call.id] = call

        def fire(source: str, kind: str, **facts: object) -> None:
            event = {"source": source, "type": kind, **facts}
            self._spawn(call, self.fire(call.room, event, call=call))

        def verdict(event: AMDPredictionEvent) -> None:
            fire("amd", event.category.value, reason=event.reason, confidence=event.confidence)

        def degraded(event: DegradedEvent) -> None:
            decision = event.decision
            fire("routing", "degraded", scene=decision.scene, reason=decision.degraded_reason)

        def decided(decision: RouteDecision) -> None:
            if decision.scene in SPOKEN and (router := call.events.router) is not None:
                size = {"context_tokens": decision.context_tokens}
                ratio = {
                    "budget_ratio": router.core.ledger.ratio() if router.core.has_budget else None
                }
                self._spawn(call, self.observe(call.room, size, call=call))
                self._spawn(call, self.observe(call.room, ratio, shared=True, call=call))

        call.events.on("amd_prediction", verdict)
        call.events.on(
            "message_delivered", lambda _: fire("amd", "message_delivered", verdict="machine-vm")
        )
        call.events.on("crisis", lambda event: fire("routing", "crisis", score=event.score))
        call.events.on("degraded", degraded)
        call.events.on("route_decision", decided)
        session.once("close", lambda _: self._detach(call.id))
        return call

    async def aclose(self) -> None:
        """Let the actions that are under way finish, and close the store."""
        self._detach(*self._runner.calls)
        while self._work.tasks:
            await asyncio.wait(self._work.tasks)
        await super().aclose()

    def _spawn(self, call: AttachedCall, firing: Coroutine[Any, Any, list[Run]]) -> None:
        async def run_rules() -> None:
            try:
                runs = await firing
            except OSError as error:
                logger.error("a rule could not run, since the store is away: %s", error)
                return
            if not call.staged and any(run.result is Status.STAGED for run in runs):
                call.staged = True
                self._work.spawn(self._await_confirmations(call))

        self._work.spawn(run_rules())

    async def _await_confirmations(self, call: AttachedCall) -> None:
        """A card may be confirmed in another process, but only this one has the call."""
        loop, calls = asyncio.get_running_loop(), self._runner.calls
        while not await self._detached.until(
            lambda: call.id not in calls, loop.time() + _CARD_POLL
        ):
            with contextlib.suppress(OSError):
                await self._run_confirmed()
        await self._runner.transact(lambda tx: _withdraw_cards(tx, call.id))

    def _detach(self, *call_ids: str) -> None:
        for call_id in call_ids:
            self._runner.calls.pop(call_id, None)
        self._detached.fire()

    async def _flush_batch(self, context: ActionContext) -> None:
        router = self._router or (context.call.events.router if context.call else None)
        if router is None:
            raise ActionError("flush_batch needs a router")
        await router.tasks.flush()


def _withdraw_cards(tx: Transaction, call_id: str) -> None:
    for listed in tx.all(Card):
        if listed.call == call_id and (card := tx.get(Card, listed.id)):
            approvals.close(tx, card, "expired")


def _live(context: ActionContext) -> AttachedCall:
    if not isinstance(context.call, AttachedCall):
        raise ActionError(f"{context.run.action} needs a live call")
    return context.call


async def _hang_up(context: ActionContext) -> None:
    call = _live(context)
    if call.amd is not None:
        await call.amd.hang_up()
    elif not await call.leg.hang_up():
        call.session.shutdown(drain=False)


async def _transfer(context: ActionContext) -> None:
    await _live(context).leg.transfer(str(context.params["to"]))


async def _leave_message(context: ActionContext) -> None:
    amd = _live(context).amd
    if amd is None:
        raise ActionError("leave_message needs an AMD on the call")
    message = {name: context.params.get(name) for name in ("text", "instructions", "audio")}
    if not await amd.leave_message(**message):
        raise ActionError("the message was not delivered")
