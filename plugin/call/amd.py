"""`AMD`: detection on a live `AgentSession`."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from types import TracebackType
from typing import Any, Literal

from livekit import rtc
from livekit.agents import NOT_GIVEN, AgentSession, NotGivenOr, inference
from livekit.agents.llm import LLM
from livekit.agents.stt import STT
from livekit.agents.utils import aio, is_given
from livekit.agents.voice import SpeechHandle
from livekit.api import LiveKitAPI

from ..amd import AMDCategory, AMDPredictionEvent, Trace, read_greeting
from ..amd import events as ev
from ..amd.classifier import Driver, emit_safely
from ..amd.detector import Detector, Output
from ..amd.judge import PROMPT
from ..amd.thresholds import Thresholds, check_seconds
from ..amd.verdict import DEAD_ENDS, Reader
from ..log import logger
from ..routing import Scene
from ..routing.llm import RouterLLM
from . import telemetry
from .ear import Ear
from .leg import NO_ANSWER, Leg, explain_dial_error
from .record import CallRecord
from .responder import Manners, Responder
from .voicemail import Mailbox, Message, Recording
from .watch import watch
from .wiring import Pulse, Wiring, agent_of, model_of, room_of

SCREENER_REPLY = "Hello, this is an automated assistant. I'd like a brief word, please."


class AMD(rtc.EventEmitter[Literal["amd_prediction"]]):
    """Tells who picked up, holding the agent's speech until it knows.

    Enter it before dialling. docs/detection.md describes it, and docs/thresholds.md every option.
    """

    def __init__(
        self,
        session: AgentSession[Any],
        *,
        llm: NotGivenOr[LLM[Any] | str | None] = NOT_GIVEN,
        stt: NotGivenOr[STT[Any] | str | None] = NOT_GIVEN,
        participant_identity: NotGivenOr[str | None] = NOT_GIVEN,
        reader: Reader | None = read_greeting,
        probe: str | Literal[False] | None = "Hello?",
        probe_after: float = 4.0,
        screener_reply: str | None = SCREENER_REPLY,
        early_media: bool = False,
        ring_timeout: float = 120.0,
        trace: str | os.PathLike[str] | None = None,
        room: rtc.Room | None = None,
        api: LiveKitAPI | None = None,
        interrupt_on_machine: bool = True,
        ivr_detection: bool = True,
        suppress_compatibility_warning: bool = False,
        detection_options: NotGivenOr[Mapping[str, Any] | None] = NOT_GIVEN,
        **thresholds: Any,
    ) -> None:
        super().__init__()
        check_seconds("probe_after", probe_after)
        check_seconds("ring_timeout", ring_timeout)
        for name, line in (("probe", probe), ("screener_reply", screener_reply)):
            if line and not isinstance(line, str):
                raise TypeError(f"{name} must be text or None, not {line!r}")
        options = {**(detection_options or {}), **thresholds}
        prompt = options.pop("prompt", PROMPT)
        self._detector = Detector(Thresholds.for_call(options), reader)
        self._driver = Driver(self._detector, None, prompt, self._observe)
        self._session, self._reader, self._trace = session, reader, trace
        self._llm = inference.LLM(llm) if isinstance(llm, str) else llm
        self._stt = inference.STT(stt) if isinstance(stt, str) else stt or None
        self._owned = [
            made
            for given, made in ((llm, self._llm), (stt, self._stt))
            if made and isinstance(given, str)
        ]
        self._manners = Manners(
            interrupt_on_machine, ivr_detection, probe or None, probe_after, screener_reply
        )
        self._early_media, self._ring_timeout = early_media, ring_timeout
        self._leg = Leg(room, participant_identity or None, api)
        self._wiring, self._changed = Wiring(), Pulse()
        self._record: CallRecord | None = None
        self._responder: Responder | None = None
        self._mailbox = Mailbox(self._driver, self._changed, lambda: self._entered().gone)
        self._one_message = asyncio.Lock()
        self._cleanup: asyncio.Task[None] | None = None
        self._attached = False
        if trace is not None:
            self._driver.log = []

    @property
    def verdict(self) -> AMDPredictionEvent | None:
        """The latest verdict."""
        return self._detector.verdict

    async def __aenter__(self) -> AMD:
        if self._record is not None:
            raise RuntimeError("an AMD serves one call; make another for the next")
        loop, session = asyncio.get_running_loop(), self._session
        self._call = watch(session)
        self._record = CallRecord(loop.time(), self._driver, self._leg, self._changed)
        self._span = telemetry.detection_span()
        if self._reader is read_greeting:
            loop.run_in_executor(None, read_greeting, "")
        self._ear = Ear(session, self._wiring, self._push, self._stt)
        self._wiring.on(session, "close", lambda _: self._push(ev.CallEnded("closed")))
        ringing = loop.call_later(self._ring_timeout, self._stop_ringing)
        self._wiring.defer(ringing.cancel)

        linked = session.room_io.linked_participant if room_of(session) else None
        self._leg.identity = self._leg.identity or (linked.identity if linked else None)
        # A second leg's verdict must not silence the agent for the person on the first.
        if linked is None or linked.identity == self._leg.identity:
            self._responder = Responder(session, self._wiring, self._detector, self._manners)
            self._call.amd, self._call.record, self._call.held_turn = self, self._record, True
        if agent_of(session) is None:
            self._wiring.on(session, "agent_state_changed", lambda _: self._attach())
        else:
            self._attach()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        unanswered = self._detector.answered_at is None
        explained = explain_dial_error(error) if error and unanswered else None
        if explained is not None:
            self._never_answered(explained[0])
        if error is not None or self.verdict is None or self._detector.finished:
            await self.aclose()
        return explained is not None and explained[1]

    async def execute(self) -> AMDPredictionEvent:
        """The first verdict other than `wait`, once the greeting that gave it is over."""
        record = self._entered()
        await self._changed.until(lambda: self._detector.finished or record.first)
        return record.first or record.last

    async def settled(self) -> AMDPredictionEvent:
        """The verdict once it can be acted on for good."""
        record, detector = self._entered(), self._detector
        await self._changed.until(
            lambda: detector.finished or detector.mailbox_ready or detector.category in DEAD_ENDS
        )
        return record.last

    async def leave_message(
        self,
        text: str | None = None,
        *,
        instructions: str | None = None,
        audio: Recording | None = None,
    ) -> bool:
        """Leave a voicemail after the beep, and return whether all of it was played."""
        record = self._entered()
        message = Message(self._session, text, instructions, audio)
        async with self._one_message:
            preparing = asyncio.create_task(message.prepare(), name="pickup.prepare_message")
            try:
                delivered = await self._mailbox.deliver(message, lambda: self._speak(message))
            except RuntimeError:  # the session is closed
                delivered = False
            finally:
                await aio.cancel_and_wait(preparing)
        if delivered:
            record.message_delivered = True
            self._call.publish("message_delivered", self.verdict)
        return delivered

    async def hang_up(self) -> None:
        """End the callee's leg; with no room or server to ask, close the session."""
        self._entered().hung_up = True
        self._push(ev.CallEnded("hung_up"))
        try:
            removed = await self._leg.hang_up()
        except Exception as error:
            logger.warning("the server did not hang up (%s)", type(error).__name__)
            removed = False
        if not removed and self._responder is not None:
            self._session.shutdown(drain=False)
        await self.aclose()

    def outcome(self) -> dict[str, Any]:
        """The call so far, ready for JSON. It holds none of the callee's words."""
        return self._entered().to_json(self._mailbox.started_at, self._call.tags)

    async def aclose(self) -> None:
        """Stop listening now, and give the session its speech back."""
        if self._record is not None:
            self._driver.push(ev.CallEnded("closed"))
        if self._cleanup is not None:
            await asyncio.shield(self._cleanup)

    def _entered(self) -> CallRecord:
        if self._record is None:
            raise RuntimeError("enter the AMD first: async with AMD(session) as amd")
        return self._record

    def _attach(self) -> None:
        if self._attached:
            return
        self._attached = True
        model = self._llm if is_given(self._llm) else model_of(self._session, "llm")
        if isinstance(model, RouterLLM):
            self._driver.llm = model.for_scene(Scene.AMD)
        elif isinstance(model, LLM):
            self._driver.llm = model
            if model is model_of(self._session, "llm"):
                # A session closes after a few errors of its LLM, and would count ours too.
                self._wiring.on(model, "error", lambda _: setattr(self._driver, "llm", None))
        self._leg.room = self._leg.room or room_of(self._session)
        self._leg.follow(self._wiring, self._joined, self._push)

    def _joined(self, participant: rtc.RemoteParticipant | None, answered: bool) -> None:
        detector = self._detector
        if detector.finished or detector.answered_at is not None:
            return
        if not (answered or self._early_media):
            return
        first = detector.listening_since is None
        self._push(ev.Listen(answered))
        if answered:
            self._push(ev.StartTimeout())
        if answered and self._responder is not None:
            self._responder.answered()
        if first and self._responder is not None:
            self._ear.listen_to_session()
        elif first and participant is not None:
            self._ear.listen_to(participant)

    def _stop_ringing(self) -> None:
        if self._detector.answered_at is None:
            self._push(NO_ANSWER)

    def _never_answered(self, ending: ev.CallEnded) -> None:
        self._push(ending)
        verdict = self._entered().last
        # The participant may leave, for a vaguer reason, just before the error arrives.
        if verdict.category is AMDCategory.UNCERTAIN and verdict.reason != ending.reason:
            better = AMDPredictionEvent(category=ending.category, reason=ending.reason)
            self._detector.verdict = better
            self._observe([better])

    def _push(self, event: ev.Event) -> None:
        if isinstance(event, ev.CallEnded):
            self._entered().gone = True
            if self._responder and self._responder.hold.holding and not self._detector.finished:
                self._responder.hold.drop_everything()
        self._driver.push(event)
        self._changed.fire()

    def _speak(self, message: Message) -> SpeechHandle:
        if self._responder is None:
            return message.play()
        self._responder.hold.drop_replies()
        return self._responder.hold.exempt(message.play)

    def _observe(self, outputs: list[Output]) -> None:
        record, now = self._entered(), asyncio.get_running_loop().time()
        if self._responder is not None and self._cleanup is None:
            try:
                self._responder.step(outputs)
            except Exception:  # whatever went wrong, nobody is left in silence
                logger.exception("detection failed; the agent's speech is released")
                self._detector.finish()
        if self._detector.finished and self._cleanup is None:
            record.ended_at = now
            self._wiring.undo()
            self._cleanup = asyncio.create_task(self._clean_up(), name="pickup.clean_up")
        self._changed.fire()
        for output in outputs:
            previous = record.verdicts[-1][1] if record.verdicts else None
            record.add(now, output)
            if isinstance(output, AMDPredictionEvent):
                logger.info("verdict: %s (%s)", output.category, output.reason)
                telemetry.verdict(self._span, output, previous)
                emit_safely(self, "amd_prediction", output)
                if self._responder is not None:
                    self._call.held_turn = True
                    self._call.publish("amd_prediction", output)

    async def _clean_up(self) -> None:
        self._span.end()
        closing = [self._driver.aclose(), *self._wiring.tasks]
        await asyncio.gather(*closing, return_exceptions=True)
        await asyncio.gather(*(model.aclose() for model in self._owned), return_exceptions=True)
        if self._trace is not None and (log := self._driver.log):
            trace = Trace(tuple((at - log[0][0], event) for at, event in log))
            try:
                await asyncio.to_thread(trace.save, self._trace)
            except OSError as error:
                logger.warning("the trace was not saved: %s", error)
