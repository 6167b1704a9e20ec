"""Where the agent's audio and text go in a test."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from livekit import rtc
from livekit.agents.voice import io


@dataclass
class Utterance:
    """One stretch of the agent's audio, in seconds from the start of the script."""

    start: float
    end: float
    text: str = ""
    interrupted: bool = False


class Captions(io.TextOutput):
    def __init__(self) -> None:
        super().__init__(label="ScriptedCallee", next_in_chain=None)
        self.text = ""
        self.unclaimed: deque[str] = deque()
        self.listener: Callable[[], None] = lambda: None

    async def capture_text(self, text: str) -> None:
        self.text += text
        self.unclaimed.append(text)
        self.listener()

    def flush(self) -> None:
        pass


class Loudspeaker(io.AudioOutput):
    """Plays in loop time and can pause, as a room's output does. It notes what was heard."""

    def __init__(self, clock: Callable[[], float], captions: Captions) -> None:
        capabilities = io.AudioOutputCapabilities(pause=True)
        super().__init__(label="ScriptedCallee", capabilities=capabilities)
        self.heard: list[Utterance] = []
        self.playing: Utterance | None = None
        self._clock, self._captions = clock, captions
        self._timer: asyncio.TimerHandle | None = None
        self._pushed = self._unplayed = 0.0
        self._running_since: float | None = None
        self._paused = self._flushed = False
        captions.listener = self._claim_text

    async def capture_frame(self, frame: rtc.AudioFrame) -> None:
        await super().capture_frame(frame)
        self._stop()
        self._pushed += frame.duration
        self._unplayed += frame.duration
        self._go()

    def flush(self) -> None:
        super().flush()
        self._stop()
        self._flushed = self._pushed > 0
        if not self._flushed:
            self._captions.unclaimed.clear()
        self._go()

    def pause(self) -> None:
        self._stop()
        self._paused = True

    def resume(self) -> None:
        self._stop()
        self._paused = False
        self._go()

    def clear_buffer(self) -> None:
        self._finish(interrupted=True)
        self._captions.unclaimed.clear()

    def _stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._running_since is not None and self.playing is not None:
            played = min(self._unplayed, self._clock() - self._running_since)
            self._unplayed -= played
            self.playing.end = self._running_since + played
        self._running_since = self._timer = None

    def _go(self) -> None:
        if self._paused or not self._pushed:
            return
        self._running_since = now = self._clock()
        if self.playing is None:
            self.playing = Utterance(now, now)
            self.heard.append(self.playing)
            self._claim_text()
            self.on_playback_started(created_at=time.time())
        if self._flushed:
            self._timer = asyncio.get_running_loop().call_later(self._unplayed, self._finish)

    def _claim_text(self) -> None:
        while self.playing is not None and self._captions.unclaimed:
            self.playing.text += self._captions.unclaimed.popleft()

    def _finish(self, interrupted: bool = False) -> None:
        self._stop()
        if self.playing is not None:
            self.playing.text, self.playing.interrupted = self.playing.text.strip(), interrupted
        pushed, position = self._pushed, self._pushed - self._unplayed
        self.playing, self._pushed, self._unplayed, self._flushed = None, 0.0, 0.0, False
        if pushed:
            self.on_playback_finished(playback_position=position, interrupted=interrupted)
