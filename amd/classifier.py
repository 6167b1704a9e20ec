"""The asyncio driver of the detector: one loop timer and at most one LLM request."""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal

from livekit import rtc
from livekit.agents.llm import LLM

from . import events as ev
from . import judge
from .detector import Detector, Output
from .thresholds import Thresholds, check_seconds
from .trace import MAX_EVENTS
from .turn import SilenceTrigger
from .verdict import CLOSED, AMDPredictionEvent, Reader

logger = logging.getLogger("livekit.plugins.pickup")

_VISIBLE_TIMERS = ("silence", "eot", "detection", "no_speech")


@dataclass(frozen=True)
class ClassifierState:
    deadlines: Mapping[str, float]
    """Loop time of each armed timer: `silence`, `eot`, `detection`, `no_speech`."""
    silence_trigger: SilenceTrigger | None
    silence_reached: bool
    eot_reached: bool
    pending: AMDPredictionEvent | None
    speech_ended_at: float | None


class Driver:
    """Runs a `Detector` on the event loop, and tells `observer` of every step."""

    def __init__(
        self,
        detector: Detector,
        llm: LLM[Any] | None,
        prompt: str,
        observer: Callable[[list[Output]], None],
    ) -> None:
        if not isinstance(prompt, str):
            raise TypeError(f"prompt must be text, not {type(prompt).__name__}")
        self.detector = detector
        self.llm = llm
        self.llm_requests = 0
        self.log: list[tuple[float, ev.Event]] | None = None
        """Set to a list to have every event recorded in it."""
        self._prompt = prompt
        self._observer = observer
        self._timer: asyncio.TimerHandle | None = None
        self._request: tuple[str, asyncio.Task[None]] | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def push(self, event: ev.Event) -> None:
        if self.detector.finished:
            return
        now = asyncio.get_running_loop().time()
        if self.log is not None and len(self.log) < MAX_EVENTS:
            self.log.append((now, event))
        if isinstance(event, ev.Answer) and self._request and self._request[0] == event.question:
            self._request = None  # let it run on to its usage report
        self._step(lambda: self.detector.handle(event, now))

    async def aclose(self) -> None:
        self.detector.finish()
        self._step(list)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _on_timer(self, due: float) -> None:
        self._step(lambda: self.detector.advance(max(due, asyncio.get_running_loop().time())))

    def _step(self, move: Callable[[], list[Output]]) -> None:
        try:
            outputs = move()
        except Exception:  # a stuck detector would hold the agent's speech for good
            logger.exception("detection failed, and has ended")
            self.detector.finish()
            outputs = []
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if (due := self.detector.next_deadline()) < math.inf:
            self._timer = asyncio.get_running_loop().call_at(due, self._on_timer, due)

        question = self.detector.turn.question
        if self._request and self._request[0] != question:
            self._request[1].cancel()
            self._request = None
        if question is not None and self._request is None and self.llm is not None:
            task = asyncio.create_task(judge.ask(self.llm, self._prompt, question, self.push))
            task.add_done_callback(self._tasks.discard)
            self._tasks.add(task)
            self._request = (question, task)
            self.llm_requests += 1
        self._observer(outputs)


class AMDClassifier(rtc.EventEmitter[Literal["amd_prediction"]]):
    """Tells who picked up from speech events and transcripts. It knows no session or audio.

    Args:
        llm: Judges what `reader` cannot. None means no LLM.
        prompt: The LLM's instructions.
        reader: Reads a transcript locally, as `read_greeting` does.
        **thresholds: Seconds, and `wait_until_finished`; see docs/thresholds.md.
    """

    def __init__(
        self,
        llm: LLM[Any] | None,
        *,
        prompt: str = judge.PROMPT,
        reader: Reader | None = None,
        **thresholds: float,
    ) -> None:
        super().__init__()
        if llm is not None and not callable(getattr(llm, "chat", None)):
            raise TypeError(f"llm must be an LLM or None, not {type(llm).__name__}")
        if reader is not None and not callable(reader):
            raise TypeError(f"reader must be a function or None, not {type(reader).__name__}")
        self._detector = Detector(Thresholds.parse(thresholds), reader)
        self._driver = Driver(self._detector, llm, prompt, self._observe)
        self._first: AMDPredictionEvent | None = None
        self._decided = asyncio.Event()

    @property
    def state(self) -> ClassifierState:
        detector, turn = self._detector, self._detector.turn
        timers = {k: due for k, due in detector.timers.items() if k in _VISIBLE_TIMERS}
        return ClassifierState(
            deadlines=MappingProxyType(timers),
            silence_trigger=turn.silence_trigger,
            silence_reached=turn.silence_reached,
            eot_reached=turn.speech.turn_ended,
            pending=turn.pending,
            speech_ended_at=turn.speech.ended_at,
        )

    def start_listening(self) -> None:
        self._driver.push(ev.Listen())

    def start_detection_timer(self) -> None:
        self._driver.push(ev.StartTimeout())

    def on_user_speech_started(self) -> None:
        self._driver.push(ev.SpeechStarted())

    def on_user_speech_ended(self, silence_duration: float = 0.0) -> None:
        """Speech stopped `silence_duration` seconds ago."""
        check_seconds("silence_duration", silence_duration)
        self._driver.push(ev.SpeechEnded(silence_duration))

    def push_text(self, text: str) -> None:
        """Add a final transcript."""
        self._driver.push(ev.Words(text))

    def on_end_of_turn(self) -> None:
        self._driver.push(ev.EndOfTurn())

    async def wait(self) -> AMDPredictionEvent:
        """The first verdict; uncertain, with the reason `closed`, if closed before one."""
        await self._decided.wait()
        return self._first or CLOSED

    async def close(self) -> None:
        self._decided.set()
        await self._driver.aclose()

    def _observe(self, outputs: list[Output]) -> None:
        if self._detector.finished:
            self._decided.set()
        for output in outputs:
            if isinstance(output, AMDPredictionEvent):
                self._first = self._first or output
                self._decided.set()
                emit_safely(self, "amd_prediction", output)


def emit_safely(emitter: rtc.EventEmitter[Any], name: str, event: object) -> None:
    """Emit, although a listener raises TypeError, the one error that LiveKit lets through."""
    try:
        emitter.emit(name, event)
    except TypeError:
        logger.exception("a listener of %s failed", name)
