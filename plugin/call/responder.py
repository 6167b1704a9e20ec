"""What the agent does about each state of detection: stay quiet, speak, probe or press keys."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from livekit.agents import AgentSession, llm
from livekit.agents.beta.tools import send_dtmf_events
from livekit.agents.voice import SpeechHandle

from ..amd import AMDCategory, AMDPredictionEvent
from ..amd.detector import Detector, Output
from ..amd.verdict import SPOKEN_TO
from .hold import Hold, Replies
from .wiring import Wiring, agent_of, model_of

IVR = AMDCategory.MACHINE_IVR

# A transcript that is coming at all has come by now; speaking sooner would cut across its reply.
_UNTRANSCRIBED_AFTER = 1.1
_GREET = "Somebody has answered, but their words were lost. Greet them and say why you are calling."
_NAVIGATE = (
    "An automated menu has answered. Use the keypad tool to choose what best serves your task. "
    "Speak only if the menu asks you to."
)


@dataclass(frozen=True)
class Manners:
    interrupt_on_machine: bool
    ivr_detection: bool
    probe: str | None
    probe_after: float
    screener_reply: str | None


def say(session: AgentSession[Any], text: str) -> SpeechHandle:
    """Say a fixed line, through a realtime model if there is nothing else to say it with."""
    model = model_of(session, "llm")
    realtime = isinstance(model, llm.RealtimeModel) and not model.capabilities.supports_say
    if realtime and model_of(session, "tts") is None:
        return session.generate_reply(instructions=f"Say exactly this and nothing else: {text}")
    return session.say(text)


class Responder:
    def __init__(
        self,
        session: AgentSession[Any],
        wiring: Wiring,
        detector: Detector,
        manners: Manners,
    ) -> None:
        self.hold = Hold(session, wiring)
        self._session, self._wiring, self._detector = session, wiring, detector
        self._manners = manners
        self._loop = asyncio.get_running_loop()
        self._announced = False
        """A machine verdict is out, but its greeting is still going on."""
        self._doubt_at: float | None = None
        """When a turn began that may have been a person's, although a machine verdict stands."""
        self._screener_answered = self._has_keypad = False
        self._timer: asyncio.TimerHandle | None = None
        wiring.defer(self._cancel_timer)

    def answered(self) -> None:
        self.hold.drop_replies()  # they answer whatever played before the answer
        if self._manners.probe and self._detector.verdict is None:
            self._at(self._loop.time() + self._manners.probe_after, self._probe)

    def step(self, outputs: list[Output]) -> None:
        for output in outputs:
            if isinstance(output, AMDPredictionEvent):
                self._verdict(output)
            else:
                self._judged(output.category)
        detector = self._detector
        decided = detector.verdict is not None and detector.answered_at is not None
        early = self._announced and self._manners.interrupt_on_machine
        self.hold.set(self._replies(), app_may_speak=decided and not early)

    def _replies(self) -> Replies:
        detector, manners = self._detector, self._manners
        standing, turn = detector.category, detector.turn
        pending = turn.pending.category if turn.pending else None
        conversing = {*SPOKEN_TO, *([IVR] if manners.ivr_detection else [])}
        if detector.answered_at is None:
            return Replies.SUSPEND
        if not manners.interrupt_on_machine:
            return Replies.PREPARE if standing is None else Replies.PLAY
        if standing is None:
            return Replies.PREPARE if pending in (None, AMDCategory.HUMAN) else Replies.SUSPEND
        if standing in conversing and not self._announced:
            ready = standing is not IVR or self._has_keypad
            agreed = pending in (None, standing, AMDCategory.HUMAN)
            return Replies.PLAY if ready and agreed else Replies.SUSPEND
        if turn.open:
            return Replies.PREPARE if pending is AMDCategory.HUMAN else Replies.SUSPEND
        doubted = self._doubt_at is not None and self._doubt_at == turn.speech.began_at
        return Replies.PLAY if doubted else Replies.DROP

    def _verdict(self, verdict: AMDPredictionEvent) -> None:
        self._cancel_timer()
        self._announced = verdict.category not in SPOKEN_TO
        self._has_keypad = False
        if self._announced:
            if self._manners.interrupt_on_machine:
                self.hold.drop_everything()
        elif self._detector.turn.speech.began_at is not None and not self._detector.finished:
            self._expect_reply(transcribed=bool(verdict.transcript))

    def _judged(self, category: AMDCategory) -> None:
        detector, manners = self._detector, self._manners
        standing, self._announced = detector.category, False
        if detector.answered_at is None or detector.finished:
            return
        if standing is IVR and manners.ivr_detection:
            if not self._has_keypad:
                self._wiring.spawn(self._navigate())
        elif category is AMDCategory.UNCERTAIN:
            # Words that nobody could place, where a person is due: silence would be worse.
            expected = standing in (AMDCategory.MACHINE_SCREENING, AMDCategory.WAIT)
            if expected or (standing is AMDCategory.MACHINE_VM and detector.beep_at is not None):
                self._doubt_at = detector.turn.speech.began_at
            if standing is AMDCategory.MACHINE_SCREENING:
                self._expect_reply(transcribed=detector.turn.speech.transcribed)
        elif standing is AMDCategory.MACHINE_SCREENING and not self._screener_answered:
            self._screener_answered = True
            if manners.screener_reply:
                self.hold.drop_replies()
                self._say(manners.screener_reply)

    async def _navigate(self) -> None:
        agent = agent_of(self._session)
        try:
            tools = [*self._session.tools, *agent.tools] if agent else []
            if agent and all(tool.id != send_dtmf_events.id for tool in tools):
                await agent.update_tools([*agent.tools, send_dtmf_events])
        finally:
            self.hold.drop_replies()  # they were made without the keypad
            self._has_keypad = True
            self.step([])
        if self._detector.category is IVR and not self._detector.turn.open:
            self._session.generate_reply(instructions=_NAVIGATE)

    def _expect_reply(self, *, transcribed: bool) -> None:
        """The session only replies to a turn that it commits, and it needs words for that."""
        wait = self._detector.options.max_endpointing_delay + 0.3
        self._at(
            self._detector.quiet_since + (wait if transcribed else _UNTRANSCRIBED_AFTER),
            self._greet,
        )

    def _greet(self) -> None:
        turn = self._detector.turn
        if self.hold.spoke_since(turn.speech.began_at or 0.0):
            return
        due = self._detector.quiet_since + _UNTRANSCRIBED_AFTER
        if turn.speech.ongoing or turn.words or turn.pending or self._loop.time() < due - 0.01:
            self._at(self._loop.time() + 0.25, self._greet)
        elif model_of(self._session, "llm") is None:
            self._say(self._manners.probe)
        else:
            with contextlib.suppress(RuntimeError):  # the session is closing
                self._session.generate_reply(instructions=_GREET).add_done_callback(self._greeted)

    def _greeted(self, handle: SpeechHandle) -> None:
        if not handle.interrupted and not handle.chat_items:  # the LLM failed
            self._say(self._manners.probe)

    def _probe(self) -> None:
        detector = self._detector
        # Ringback after the answer pauses for up to four seconds.
        due = detector.tone_ended_at + max(self._manners.probe_after, 4.5)
        if detector.turn.open or detector.tone_sounding or self._loop.time() < due:
            self._at(self._loop.time() + 0.5, self._probe)
        elif not self.hold.release_waiting():
            self._say(self._manners.probe)

    def _say(self, text: str | None) -> None:
        if text:
            with contextlib.suppress(RuntimeError):  # the session is closing, or has no voice
                self.hold.exempt(lambda: say(self._session, text))

    def _at(self, when: float, callback: Callable[[], None]) -> None:
        self._cancel_timer()
        self._timer = self._loop.call_at(when, callback)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
