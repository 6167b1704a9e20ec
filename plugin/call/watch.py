"""One call's events, gathered from its session, its detection and its router."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from livekit import rtc
from livekit.agents import (
    AgentSession,
    ConversationItemAddedEvent,
    SpeechCreatedEvent,
    llm,
)

from ..amd import read_greeting
from ..amd.classifier import emit_safely
from ..amd.verdict import SPOKEN_TO
from ..routing import mark_crisis
from ..routing.context import is_user, text_of
from ..routing.llm import RouterLLM
from . import telemetry
from .record import CallRecord
from .wiring import Pulse, Wiring, agent_of, model_of

if TYPE_CHECKING:
    from .amd import AMD

CallEvent = Literal["crisis", "amd_prediction", "message_delivered", "route_decision", "degraded"]

# LiveKit announces a speech just before it makes that speech's tasks, which inherit these.
# They hold ids alone: a context outlives its call, and must not keep the session alive.
current_speech: ContextVar[str | None] = ContextVar("pickup_speech", default=None)
current_call: ContextVar[object] = ContextVar("pickup_call", default=None)

_calls: weakref.WeakValueDictionary[int, Call] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class CrisisEvent:
    score: float
    item_id: str | None
    """The message in `session.history` that raised it; None if the app marked the call."""


class Call(rtc.EventEmitter[CallEvent]):
    """Get one with `watch(session)`."""

    def __init__(self, session: AgentSession[Any]) -> None:
        super().__init__()
        self.session = session
        self.in_crisis = False
        self.tags: list[str] = []
        """The labels that rules have put on this call."""
        self.amd: AMD | None = None
        self.record: CallRecord | None = None
        self.held_turn = False
        """AMD held the agent's speech, and the agent has not spoken since."""
        self.answered_id: str | None = None
        self.committed = Pulse()
        self.wiring = Wiring()
        self._alerted = False
        self._router: RouterLLM | None = None
        self._token = object()
        self.wiring.on(session, "speech_created", self._speech_created)
        self.wiring.on(session, "conversation_item_added", self._item_added)
        self.wiring.on(session, "close", self._closed)

    def mark_crisis(self) -> None:
        """Treat the rest of this call as a crisis, and raise the event if none was raised."""
        self._alert(CrisisEvent(1.0, None))

    @property
    def router(self) -> RouterLLM | None:
        return self._router

    def publish(self, name: CallEvent, event: object) -> None:
        emit_safely(self, name, event)

    def enter(self) -> None:
        """Claim the LLM requests that the current task, and those it starts, will make."""
        current_call.set(self._token)
        model = model_of(self.session, "llm")
        if isinstance(model, RouterLLM) and model is not self._router:
            first, self._router = self._router is None, model
            for name in ("route_decision", "degraded"):
                self.wiring.on(model, name, self._relay(name))
            for item in self.session.history.items if first else ():
                self._examine_soon(item)

    def _relay(self, name: Any) -> Callable[[object], None]:
        def relay(event: object) -> None:
            if current_call.get() is self._token:
                self.publish(name, event)

        return relay

    def _speech_created(self, event: SpeechCreatedEvent) -> None:
        current_speech.set(event.speech_handle.id)
        self.enter()
        if self.in_crisis:  # a handoff or an edit may have dropped the words that began it
            self.wiring.override(agent_of(self.session), "llm_node", self._marking)

    def _marking(self, llm_node: Callable[..., object]) -> Callable[..., object]:
        def marked(chat_ctx: llm.ChatContext, *rest: object) -> object:
            if isinstance(model_of(self.session, "llm"), RouterLLM):
                chat_ctx = chat_ctx.copy()
                mark_crisis(chat_ctx)
            return llm_node(chat_ctx, *rest)

        return marked

    def _item_added(self, event: ConversationItemAddedEvent) -> None:
        self.committed.fire()
        if isinstance(event.item, llm.ChatMessage):
            self.held_turn = self.held_turn and event.item.role != "assistant"
            self._examine_soon(event.item)

    def _examine_soon(self, item: llm.ChatItem) -> None:
        if self._router is not None and is_user(item) and not self._alerted:
            self.wiring.spawn(self._examine(self._router, item))

    async def _examine(self, router: RouterLLM, item: llm.ChatItem) -> None:
        [score] = await router.core.triage.scores([text_of(item)])
        if score is None or score < router.core.triage.threshold:
            return
        if self.record is not None and await self.record.spoken_by_machine():
            return
        if self.record is None or self.record.ended_at is not None:
            reading = await asyncio.to_thread(read_greeting, text_of(item))
            final = self.record is not None and self.record.last.is_human
            if reading.category not in SPOKEN_TO and not final:
                return
        self.in_crisis = True
        if score >= router.core.crisis_event_threshold:
            self._alert(CrisisEvent(score, item.id))

    def _alert(self, event: CrisisEvent) -> None:
        self.in_crisis = True
        if not self._alerted:
            self._alerted = True
            telemetry.crisis(event.score)
            self.publish("crisis", event)
            if self._router is not None:
                self._router.emit("crisis", event)

    def _closed(self, _: object) -> None:
        _calls.pop(id(self.session), None)
        self.wiring.undo()


def watch(session: AgentSession[Any]) -> Call:
    """This session's `Call`, which emits `crisis` among other events. It works with any agent."""
    call = _calls.get(id(session))
    if call is None:  # the session's listeners keep it alive
        call = _calls[id(session)] = Call(session)
    return call
