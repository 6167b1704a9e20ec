"""An agent whose slow turns open with a lead, and whose every request names its scene."""

from __future__ import annotations

import contextlib
import random
from collections.abc import AsyncIterable, Sequence
from typing import TYPE_CHECKING, Any

from livekit.agents import Agent, ModelSettings, llm

from ..amd.thresholds import check_seconds
from ..amd.verdict import SPOKEN_TO
from ..routing import Scene, lead
from ..routing.context import is_user
from ..routing.llm import RouterLLM
from .watch import Call, watch
from .wiring import model_of

FILLERS = ("Mm-hm.", "Okay.", "Right.", "One moment.", "Let me see.")

if TYPE_CHECKING:
    _Base = Agent
else:
    _Base = object


class RoutedAgentMixin(_Base):
    """Put it before `Agent` among your agent's bases. Without a `RouterLLM` it changes nothing.

    Args:
        speculate_after: Seconds without a first token before the lead begins; None for no lead.
        fillers: What the lead may open with. Empty means no filler.
        second_segment: Whether a sentence from the standard tier follows the filler.
    """

    speculate_after: float | None = 0.6
    fillers: Sequence[str] = FILLERS
    second_segment = True
    _last_filler: str | None = None

    def __init__(self, *args: Any, **options: Any) -> None:
        for name in ("speculate_after", "fillers", "second_segment"):
            if name in options:
                setattr(self, name, options.pop(name))
        if self.speculate_after is not None:
            check_seconds("speculate_after", self.speculate_after)
        if isinstance(self.fillers, str):
            raise TypeError("fillers must be a list of lines, not one string")
        super().__init__(*args, **options)

    def llm_node(
        self, chat_ctx: llm.ChatContext, tools: list[llm.Tool], model_settings: ModelSettings
    ) -> Any:
        router = model_of(self.session, "llm")
        if not isinstance(router, RouterLLM):
            return super().llm_node(chat_ctx, tools, model_settings)
        return self._routed(router, chat_ctx, tools, model_settings)

    async def _routed(
        self,
        router: RouterLLM,
        chat_ctx: llm.ChatContext,
        tools: list[llm.Tool],
        model_settings: ModelSettings,
    ) -> AsyncIterable[lead.Part]:
        call = watch(self.session)
        call.enter()
        after_tool = bool(chat_ctx.items) and chat_ctx.items[-1].type == "function_call_output"
        turn = None if after_tool else self._new_turn(call, chat_ctx)
        scene = Scene.DIALOGUE_MAIN if turn or after_tool else Scene.PROACTIVE_MESSAGE
        may_lead = turn and self.speculate_after is not None and not _no_lead(call)

        async def allowed() -> bool:
            # A preemptive reply may be thrown away, and none of it is heard until its turn ends.
            await call.committed.until(lambda: turn and self.session.history.get_by_id(turn))
            return not _no_lead(call)

        main = router.for_scene(Scene.CRISIS if call.in_crisis else scene).chat(
            chat_ctx=lead.with_note(chat_ctx) if may_lead else chat_ctx,
            tools=tools,
            tool_choice=model_settings.tool_choice,
            conn_options=self.session.conn_options.llm_conn_options,
        )
        parts = lead.speak(
            main,
            after=self.speculate_after or 0.0,
            allowed=allowed if may_lead else None,
            filler=lambda: self._filler(router),
            second=router.for_scene(Scene.SPECULATIVE_SECOND) if self.second_segment else None,
        )
        async with contextlib.aclosing(parts):
            async for part in parts:
                yield part

    def _new_turn(self, call: Call, chat_ctx: llm.ChatContext) -> str | None:
        """The id of the message that this request answers; None if the agent speaks first."""
        history = self.session.history
        for item in reversed(chat_ctx.items):
            if is_user(item):
                fresh, call.answered_id = item.id != call.answered_id, item.id
                return item.id if fresh else None
            if item.type == "message" and item.role == "assistant" and history.get_by_id(item.id):
                break
        return None

    def _filler(self, router: RouterLLM) -> str | None:
        if not self.fillers:
            return None
        router.core.announce(router.core.router.route(Scene.FILLER))
        others = [line for line in self.fillers if line != self._last_filler]
        self._last_filler = random.choice(others or self.fillers)
        return self._last_filler


class RoutedAgent(RoutedAgentMixin, Agent):
    """An `Agent` for sessions whose LLM is a `RouterLLM`. See `RoutedAgentMixin`."""


def _no_lead(call: Call) -> bool:
    verdict = call.amd.verdict if call.amd else None
    maybe_machine = call.amd is not None and not (verdict and verdict.category in SPOKEN_TO)
    return call.in_crisis or call.held_turn or maybe_machine
