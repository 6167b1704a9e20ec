"""The far end of a call, played from a script into a real `AgentSession`."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livekit import rtc
from livekit.agents import AgentSession
from livekit.agents.voice import io

from .outputs import Captions, Loudspeaker, Utterance
from .providers import ScriptedSTT, ScriptedTTS, ScriptedVAD
from .room import FakeAPI, FakeRoom
from .script import SAMPLE_RATE, Answer, HangUp, Speech, Step, WaitForAgent

_FRAME = 0.02
_SAMPLES = round(_FRAME * SAMPLE_RATE)
_SILENCE = np.zeros(_SAMPLES, np.int16)
_TURN_GAP = 1.0


class ScriptedCallee(io.AudioInput):
    """Plays `steps` once the session starts, and then stays on the line in silence.

    `room` and `api` stand in for LiveKit's; give them to `AMD` to test ringing and hanging up.
    """

    def __init__(
        self, steps: Iterable[Step], *, identity: str = "callee", room_name: str = "test-call"
    ) -> None:
        super().__init__(label="ScriptedCallee")
        self._steps, self.identity = list(steps), identity
        room = FakeRoom(room_name)
        self.room: Any = room
        self.api: Any = FakeAPI(room)
        self._stt, self._captions = ScriptedSTT(), Captions()
        self._speaker = Loudspeaker(lambda: self.now, self._captions)
        self._frames = self._play()
        self._began: float | None = None
        self._sent = 0
        self._voiced = False
        room.set_status(identity, "ringing" if Answer() in self._steps else "active")
        self.finished = asyncio.Event()
        """Set when the script has run out."""

    @property
    def now(self) -> float:
        """Seconds since the script began."""
        return 0.0 if self._began is None else asyncio.get_running_loop().time() - self._began

    @property
    def heard(self) -> list[Utterance]:
        """What the agent has played so far."""
        return self._speaker.heard

    @property
    def captions(self) -> str:
        """All the text that the agent has sent to the room's transcript."""
        return self._captions.text

    def session(self, **options: Any) -> AgentSession[Any]:
        """A session on this line. Any `AgentSession` option replaces its scripted default."""
        turns = {"turn_detection": "vad"}
        defaults: dict[str, Any] = {
            "stt": self._stt,
            "tts": ScriptedTTS(),
            "vad": ScriptedVAD(lambda: self._voiced),
            "turn_handling": turns,
            "aec_warmup_duration": None,  # as on an outbound SIP call
            "user_away_timeout": None,
            "session_close_transcript_timeout": 0.0,
        }
        session: AgentSession[Any] = AgentSession(**defaults | options)
        session.input.audio = self
        session.output.audio, session.output.transcription = self._speaker, self._captions
        return session

    async def __anext__(self) -> rtc.AudioFrame:
        if self._began is None:
            self._began = asyncio.get_running_loop().time()
        await asyncio.sleep((self._sent + 1) * _FRAME - self.now)
        self._sent += 1
        samples = next(self._frames)
        if self.identity not in self.room.remote_participants:
            self.finished.set()
            raise StopAsyncIteration
        return rtc.AudioFrame(samples.tobytes(), SAMPLE_RATE, 1, _SAMPLES)

    def _play(self) -> Iterator[NDArray[np.int16]]:
        for step in self._steps:
            if isinstance(step, Answer):
                self.room.set_status(self.identity, "active")
            elif isinstance(step, HangUp):
                self.room.remove(self.identity)
            elif isinstance(step, WaitForAgent):
                yield from self._wait(step.timeout)
            else:
                sound = step.sound()
                sound = np.pad(sound, (0, -len(sound) % _SAMPLES))
                if isinstance(step, Speech):
                    self._schedule_words(step, len(sound) / SAMPLE_RATE)
                self._voiced = isinstance(step, Speech) and step.vad
                yield from sound.reshape(-1, _SAMPLES)
                self._voiced = False
        self.finished.set()
        while True:
            yield _SILENCE

    def _wait(self, timeout: float) -> Iterator[NDArray[np.int16]]:
        since = self.now
        while self.now < since + timeout:
            last = self.heard[-1] if self.heard and self._speaker.playing is None else None
            if last and since < last.end <= self.now - _TURN_GAP:
                return
            yield _SILENCE

    def _schedule_words(self, speech: Speech, duration: float) -> None:
        loop = asyncio.get_running_loop()
        for at, text in speech.interims:
            loop.call_later(at - _FRAME, self._stt.transcribe, text, False)
        if speech.text:
            due = duration + speech.stt_delay - _FRAME
            loop.call_later(due, self._stt.transcribe, speech.text, True)
