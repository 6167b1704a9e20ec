"""One turn of the callee's: its words, its two gates, and the verdict that they hold back."""

from __future__ import annotations

import logging
import math
from dataclasses import dataclass, replace
from typing import Literal

from .events import Answer, Words
from .thresholds import Thresholds
from .verdict import CONFIDENT, SPOKEN_TO, AMDCategory, AMDPredictionEvent, Reader, Reading

logger = logging.getLogger("livekit.plugins.pickup")

SilenceTrigger = Literal["short_speech", "long_speech"]

MAX_TRANSCRIPT = 4000  # characters, some four minutes of speech; the newest are kept
MAX_POSTPONEMENTS = 3
MAX_POSTPONEMENT = 10.0
_LLM_CONFIDENCE = 0.8
_GUESS_CONFIDENCE = 0.6
# Speech that ran on this long past the last transcript may say anything.
_UNREAD_SPEECH = 1.2
# Words that come this soon after a sound belong to it; a first transcript may take longer.
_LATE_WORDS, _LATE_FIRST_WORDS = 2.0, 6.0
# Fewer words than these are not worth a request: mid-speech, and in reply to our agent.
_WORDS_MID_SPEECH, _WORDS_AFTER_HUMAN = 12, 6
# An LLM alone may call a number dead only on something as long as an announcement.
_ANNOUNCEMENT_SECONDS, _ANNOUNCEMENT_WORDS = 2.0, 8

_UNSURE = Reading(AMDCategory.UNCERTAIN, 0.0)


@dataclass(frozen=True)
class Speech:
    """The latest stretch of speech. It outlives a turn, since its words may come late."""

    began_at: float | None = None
    ended_at: float | None = None
    inferred: bool = False
    """Known from a transcript alone, with no voice activity."""
    transcribed: bool = False
    turn_ended: bool = False

    @property
    def ongoing(self) -> bool:
        return self.began_at is not None and self.ended_at is None


class Turn:
    def __init__(self, options: Thresholds, reader: Reader | None) -> None:
        self._options = options
        self._reader = reader
        self.timers: dict[str, float] = {}
        self.speech = Speech()
        self.standing: AMDCategory | None = None
        """The verdict in force when this turn began."""
        self.began_at: float | None = None
        self.pending: AMDPredictionEvent | None = None
        self.question: str | None = None
        """The text that the LLM should be working on."""
        self.silence_trigger: SilenceTrigger | None = None
        self.silence_reached = False
        self.words_at = -math.inf
        self._dead_air = self._surely_human = False
        self._earlier = self._finals = self._interim = self._last_final = self._asked = ""
        self._postponements = 0
        self._before: tuple[Speech, float | None] | None = None

    def following(self, verdict: AMDPredictionEvent | None) -> Turn:
        """The next turn. An answer that the LLM still owes can revise this one."""
        turn, standing = Turn(self._options, self._reader), verdict.category if verdict else None
        turn._surely_human = bool(verdict and verdict.is_human and verdict.confidence >= CONFIDENT)
        turn.speech, turn.standing, turn.words_at = self.speech, standing, self.words_at
        turn.silence_reached = self.silence_reached
        if self.pending is None and standing is not None:
            turn.question = self.question
        if standing in SPOKEN_TO:  # what comes next may be the rest of the same greeting
            turn._earlier = self.transcript
        if self.speech.ongoing:
            turn.began_at = self.speech.began_at
        return turn

    @property
    def words(self) -> str:
        return _join(self._finals, self._interim)

    @property
    def transcript(self) -> str:
        return _join(self._earlier, self.words)

    @property
    def open(self) -> bool:
        """Whether there is speech or text that has not been judged yet."""
        return self.began_at is not None or bool(self.words) or self.pending is not None

    def duration(self, now: float) -> float:
        began = self.speech.began_at if self.began_at is None else self.began_at
        ended = now if self.speech.ended_at is None else self.speech.ended_at
        return 0.0 if began is None else max(0.0, ended - began)

    def verdict(self, category: AMDCategory, reason: str, confidence: float) -> AMDPredictionEvent:
        return AMDPredictionEvent(
            category=category, reason=reason, confidence=confidence, transcript=self.transcript
        )

    def decision(self) -> AMDPredictionEvent | None:
        """The verdict whose gates are open, if any."""
        if self.pending is None:
            return self.verdict(AMDCategory.UNCERTAIN, "dead_air", 0) if self._dead_air else None
        if self.pending.is_human:
            return self.pending if self.silence_reached or self._dead_air else None
        return self.pending if self.silence_reached and self.speech.turn_ended else None

    def speech_started(self, now: float) -> None:
        if not self.speech.ongoing:
            self._before = (self.speech, self.began_at)
            self.speech = Speech(began_at=now)
        self.speech = replace(self.speech, turn_ended=False)
        if self.began_at is None:
            self.began_at = now
        self._close_gates()

    def speech_ended(self, at: float, listening_since: float) -> None:
        if not self.speech.ongoing:  # its start was missed
            since = listening_since if self.speech.ended_at is None else self.speech.ended_at
            self.speech = replace(self.speech, began_at=min(since, at), inferred=False)
        if self.began_at is None:
            self.began_at = self.speech.began_at
        self.speech = replace(self.speech, ended_at=at)
        self._arm()
        if self._reader is not None:
            self._consult_llm()

    def not_speech(self) -> None:
        if self._before is None or self.speech.transcribed:
            return
        (self.speech, self.began_at), self._before = self._before, None
        self._close_gates()
        if self.open:
            self._arm()

    def end_of_turn(self) -> None:
        self.timers.pop("eot", None)
        self.speech = replace(self.speech, turn_ended=True)

    def hear(self, words: Words, now: float, tone_ended_at: float) -> None:
        was_open = self.open
        if words.final:
            self._finals, self._interim = _join(self._finals, words.text), ""
            self._last_final = words.text
        else:
            self._interim = words.text
        self.words_at = now
        if self._reader is not None:
            self._read()
        if self._reader is None and self.standing is None:
            if self.speech.began_at is None:
                self.timers["dead_air"] = now + self._options.max_dead_air
        elif not self.speech.ongoing and not self._explained(now, tone_ended_at):
            self.speech = Speech(began_at=now, ended_at=now, inferred=True)
            self.began_at = now if self.began_at is None else self.began_at
            was_open = False
        if words.final:
            self.speech = replace(self.speech, transcribed=True)
        if was_open:
            self._retime_silence()
        else:
            self._arm()
        self._consult_llm()

    def answered(self, answer: Answer, now: float) -> None:
        if answer.question != self.question:
            return
        self.question = None
        if answer.label is not AMDCategory.UNCERTAIN and self._credible(answer.label, now):
            was_open = self.open
            self.pending = self.verdict(answer.label, "llm", _LLM_CONFIDENCE).model_copy(
                update={"transcript": answer.question}
            )
            if not was_open:
                self._arm()
            elif self._reader is not None:
                self._retime_silence()
        elif answer.postpone > 0 and self.open and self._postponements < MAX_POSTPONEMENTS:
            self._postponements += 1
            due = now + min(answer.postpone, MAX_POSTPONEMENT)
            self._set_silence("long_speech", max(due, self.timers.get("silence", due)))

    def fire(self, timer: str) -> None:
        del self.timers[timer]
        if timer == "eot":
            self.end_of_turn()
        elif timer == "dead_air":
            self._dead_air = True
        else:
            if self.silence_trigger == "short_speech" and not self.words:
                self.pending = self.pending or self.verdict(
                    AMDCategory.HUMAN, "short_greeting", _GUESS_CONFIDENCE
                )
            self.silence_trigger = None
            self.silence_reached = not self.speech.ongoing

    def _explained(self, now: float, tone_ended_at: float) -> bool:
        """Whether words that arrive in silence belong to a sound that was heard."""
        if self.speech.ended_at is None or self.speech.inferred:
            return False
        limit = _LATE_WORDS if self.speech.transcribed else _LATE_FIRST_WORDS
        return now - max(self.speech.ended_at, tone_ended_at) <= limit

    def _close_gates(self) -> None:
        self.timers.clear()
        self.silence_trigger = None
        self.silence_reached = self._dead_air = False

    def _arm(self) -> None:
        ended_at = self.speech.ended_at
        if ended_at is None:
            return
        self._close_gates()
        trigger, pause = self._pause(ended_at)
        self._set_silence(trigger, ended_at + pause)
        self.timers["dead_air"] = ended_at + self._options.max_dead_air
        if not self.speech.turn_ended:
            self.timers["eot"] = ended_at + self._options.max_endpointing_delay

    def _retime_silence(self) -> None:
        """Move the silence timer if it was short, or should now be."""
        if self.speech.ended_at is not None:
            trigger, pause = self._pause(self.speech.ended_at)
            if "short_speech" in (trigger, self.silence_trigger):
                self._set_silence(trigger, self.speech.ended_at + pause)

    def _set_silence(self, trigger: SilenceTrigger, due: float) -> None:
        self.silence_trigger, self.silence_reached = trigger, False
        self.timers["silence"] = due

    def _pause(self, ended_at: float) -> tuple[SilenceTrigger, float]:
        """How long the callee must stay silent, given what is known."""
        options, pending = self._options, self.pending
        if not self.words and pending is None:
            short = self.duration(ended_at) <= options.human_speech_threshold + 1e-9
            if short and self.standing in (None, AMDCategory.UNCERTAIN):
                return "short_speech", options.human_silence_threshold
        elif self._reader and pending and pending.is_human and not self._unread(ended_at):
            if pending.confidence >= CONFIDENT:
                return "short_speech", options.human_silence_threshold
            if self.standing is not AMDCategory.MACHINE_VM:
                held = max(options.ambiguous_silence_threshold, options.human_silence_threshold)
                return "short_speech", held
        return "long_speech", options.machine_silence_threshold

    def _unread(self, ended_at: float) -> bool:
        return ended_at - max(self.words_at, self.speech.began_at or 0) > _UNREAD_SPEECH

    def _read(self) -> None:
        reading = self._reading(self.words)
        if reading.category is AMDCategory.UNCERTAIN and self._earlier:
            whole = self._reading(self.transcript)
            reading = reading if whole.category is AMDCategory.HUMAN else whole
        latest = self._interim or self._last_final
        if reading.category not in SPOKEN_TO and latest != self.words:
            last = self._reading(latest)
            if last.category is AMDCategory.HUMAN and last.confidence >= CONFIDENT:
                # Somebody may have picked up in the middle of the greeting.
                reading = Reading(AMDCategory.HUMAN, _GUESS_CONFIDENCE)
        if reading.category is not AMDCategory.UNCERTAIN:
            self.pending = self.verdict(reading.category, "greeting", reading.confidence)
            self.question = None
        elif self.pending and (self.pending.is_human or self.pending.reason == "greeting"):
            self.pending = None

    def _reading(self, text: str) -> Reading:
        try:
            reading = self._reader(text) if self._reader else _UNSURE
            return Reading(AMDCategory(reading.category), float(reading.confidence))
        except Exception as error:
            logger.warning("the greeting reader failed: %s", type(error).__name__)
            return _UNSURE

    def _consult_llm(self) -> None:
        text = _join(self._earlier, self._finals)
        if not self._finals or text == self._asked:
            return
        if self._reader is not None:
            count = len(self._finals.split())
            if (
                (self.pending and self.pending.reason == "greeting")
                or (self.speech.ongoing and count < _WORDS_MID_SPEECH)
                or self._surely_human
                or (self.standing is AMDCategory.HUMAN and count < _WORDS_AFTER_HUMAN)
            ):
                return
        self.question = self._asked = text

    def _credible(self, label: AMDCategory, now: float) -> bool:
        if self._reader is None or label is not AMDCategory.MACHINE_UNAVAILABLE:
            return True
        return self.standing is not AMDCategory.HUMAN and (
            self.duration(now) >= _ANNOUNCEMENT_SECONDS
            or len(self._asked.split()) >= _ANNOUNCEMENT_WORDS
        )


def _join(first: str, second: str) -> str:
    return (f"{first} {second}" if first and second else first or second)[-MAX_TRANSCRIPT:]
