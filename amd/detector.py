"""The call-long state machine: it judges turn after turn, weighs tones and revises verdicts.

It does no I/O and has no clock. The caller passes `now` with each event, asks for
`next_deadline()`, and calls `advance()` when that time has come.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from . import events as ev
from .thresholds import Thresholds
from .turn import MAX_TRANSCRIPT, Turn
from .verdict import (
    CONFIDENT,
    DEAD_ENDS,
    GATEWAYS,
    SPOKEN_TO,
    AMDCategory,
    AMDPredictionEvent,
    Reader,
)

HUMAN, UNCERTAIN = AMDCategory.HUMAN, AMDCategory.UNCERTAIN
VOICEMAIL, SCREENING = AMDCategory.MACHINE_VM, AMDCategory.MACHINE_SCREENING

_TONE_VERDICTS: dict[str, AMDCategory] = {
    "sit": AMDCategory.MACHINE_UNAVAILABLE,
    "busy": AMDCategory.MACHINE_UNAVAILABLE,
    "fax": AMDCategory.MACHINE_FAX,
}
_TONE_CONFIDENCE = 0.95
# A beep can beat the transcript that shows it to be a screener's; wait this long after speech.
_TRANSCRIPT_GRACE = 0.8
# Timers that are due together fire in this order, so that a gate opens before a timeout.
_TIMERS = (
    *("silence", "eot", "beep", "dead_air", "no_speech"),
    *("detection", "hard_timeout", "mailbox", "window"),
)


@dataclass(frozen=True)
class TurnJudged:
    """A turn of the callee's is over. `category` is uncertain if nobody could tell whose it was."""

    category: AMDCategory


Output = AMDPredictionEvent | TurnJudged


class Detector:
    def __init__(self, options: Thresholds, reader: Reader | None) -> None:
        self.options = options
        self.turn = Turn(options, reader)
        self.verdict: AMDPredictionEvent | None = None
        self.listening_since: float | None = None
        self.answered_at: float | None = None
        self.beep_at: float | None = None
        """When the latest record beep ended."""
        self.tone_ended_at = -math.inf
        self.tone_sounding = False
        self.finished = False
        self._timers: dict[str, float] = {}
        self._outputs: list[Output] = []
        self._now = -math.inf
        self._timed_out = self._message_playing = False
        self._no_speech_due = math.inf
        self._possible_beep_at: float | None = None

    @property
    def category(self) -> AMDCategory | None:
        return self.verdict.category if self.verdict else None

    @property
    def timers(self) -> dict[str, float]:
        return self._timers | self.turn.timers

    @property
    def quiet_since(self) -> float:
        """When the callee last stopped speaking; the answer, if it never spoke."""
        ended_at = self.turn.speech.ended_at
        return (self.answered_at or 0.0) if ended_at is None else ended_at

    @property
    def beeped(self) -> bool:
        """Whether a record beep is the last thing heard."""
        began_at = self.turn.speech.began_at
        return self.beep_at is not None and (began_at is None or began_at <= self.beep_at)

    @property
    def mailbox_ready(self) -> bool:
        pending = self.turn.pending
        return (
            self.category is VOICEMAIL
            and self.answered_at is not None
            and not (self.turn.speech.ongoing or self.tone_sounding)
            and (pending is None or pending.category is VOICEMAIL)
            and (self.beeped or self._now >= self.quiet_since + self.options.beep_timeout)
        )

    def next_deadline(self) -> float:
        return min((*self._timers.values(), *self.turn.timers.values()), default=math.inf)

    def handle(self, event: ev.Event, now: float) -> list[Output]:
        self._now = max(self._now, now)
        early = isinstance(event, ev.Listen | ev.StartTimeout | ev.CallEnded)
        if not self.finished and (early or self.listening_since is not None):
            self._apply(event)
            self._review()
        return self._drain()

    def advance(self, now: float) -> list[Output]:
        """Fire every timer that is due by `now`."""
        while (due := self.next_deadline()) <= now:
            self._now = max(self._now, due)
            timers = self.timers
            self._fire(next(name for name in _TIMERS if timers.get(name) == due))
            self._review()
        return self._drain()

    def finish(self) -> None:
        self.finished = True
        self._timers.clear()
        self.turn = self.turn.following(None)

    def _drain(self) -> list[Output]:
        outputs, self._outputs = self._outputs, []
        return outputs

    def _apply(self, event: ev.Event) -> None:
        now, turn = self._now, self.turn
        match event:
            case ev.Listen(answered):
                self._listen(answered)
            case ev.StartTimeout() if self.verdict is None and not self._timed_out:
                self._timers.setdefault("detection", now + self.options.timeout)
            case ev.SpeechStarted():
                turn.speech_started(now)
            case ev.SpeechEnded(ago):
                turn.speech_ended(now - ago, self.listening_since or 0.0)
            case ev.NotSpeech():
                turn.not_speech()
            case ev.Words(text, final) if text.strip():
                turn.hear(ev.Words(text[-MAX_TRANSCRIPT:], final), now, self.tone_ended_at)
                self._after_words(final)
            case ev.EndOfTurn():
                turn.end_of_turn()
            case ev.Answer():
                turn.answered(event, now)
            case ev.Tone():
                self._tone(event)
            case ev.Message(playing):
                self._message_playing = playing
                self._arm_window()
            case ev.CallEnded(reason, category):
                if turn.pending and (self.verdict is None or not turn.pending.is_human):
                    self._publish(turn.pending)
                elif self.verdict is None:
                    self._publish(turn.verdict(category, reason, float(category is not UNCERTAIN)))
                self.finish()

    def _fire(self, timer: str) -> None:
        turn = self.turn
        if timer in turn.timers:
            turn.fire(timer)
            return
        del self._timers[timer]
        match timer:
            case "no_speech":
                self._conclude(turn.verdict(UNCERTAIN, "no_speech_timeout", 0))
            case "detection":
                self._timed_out = True
            case "hard_timeout":
                self._conclude(turn.pending or turn.verdict(UNCERTAIN, "detection_timeout", 0))
            case "beep":
                self._beep(self.tone_ended_at, patient=False)
            case "window":
                if self.category is AMDCategory.WAIT and self.verdict:
                    self.verdict = self.verdict.model_copy(update={"reason": "hold_timeout"})
                    self._outputs.append(self.verdict)
                self.finish()

    def _listen(self, answered: bool) -> None:
        if self.listening_since is None:
            self.listening_since = self._now
        if answered and self.answered_at is None:
            self.answered_at = self._now
            if self.verdict is None:
                self._await_speech()
            self._arm_window()

    def _await_speech(self) -> None:
        self._no_speech_due = self._now + self.options.no_speech_threshold
        self._timers["hard_timeout"] = self._now + max(
            self.options.hard_timeout, self.options.timeout, self.options.no_speech_threshold
        )

    def _review(self) -> None:
        """Release what is ready, and arm the timers that follow from the state."""
        if self.finished:
            return
        turn = self.turn
        decision = turn.decision()
        if decision is None and self._timed_out:
            waiting = self.options.wait_until_finished and turn.open and not turn.speech.turn_ended
            if not waiting:
                decision = turn.pending or turn.verdict(UNCERTAIN, "detection_timeout", 0)
        if decision is not None:
            self._conclude(decision)

        self._timers.pop("no_speech", None)
        self._timers.pop("mailbox", None)
        if self.finished:
            return
        if self.verdict is None and self.answered_at is not None and not self.turn.open:
            self._timers["no_speech"] = self._no_speech_due
        if self.category is VOICEMAIL and not self.turn.speech.ongoing:
            due = self.quiet_since + self.options.beep_timeout
            if due > self._now:
                self._timers["mailbox"] = due

    def _after_words(self, final: bool) -> None:
        """Announce, ahead of the gates, what is worth knowing while the callee still talks."""
        pending = self.turn.pending
        if pending and pending.reason == "greeting" and pending.confidence >= CONFIDENT:
            guessed = self.category in SPOKEN_TO or (self.verdict and self.verdict.reason == "beep")
            if (guessed and pending.category not in SPOKEN_TO | DEAD_ENDS) or (
                pending.category is VOICEMAIL and not final and self.category not in DEAD_ENDS
            ):
                self._publish(pending)
        if final and self._timers.pop("beep", None) is not None:
            self._beep(self.tone_ended_at, patient=False)
        elif self._possible_beep_at is not None and pending and pending.category is VOICEMAIL:
            self._beep(self._possible_beep_at, patient=False)

    def _tone(self, tone: ev.Tone) -> None:
        self.tone_sounding = tone.kind == "onset"
        self.tone_ended_at = ended_at = self._now - tone.ago
        self._possible_beep_at = None
        pending = self.turn.pending
        known = pending.category if pending else self.category
        if tone.kind == "beep" or (tone.kind == "possible_beep" and known is VOICEMAIL):
            self._beep(ended_at, patient=True)
        elif tone.kind == "possible_beep":
            self._possible_beep_at = ended_at
        elif tone.kind == "ringback":
            self._still_ringing()
        elif tone.kind in _TONE_VERDICTS:
            guessed = self.verdict is not None and self.verdict.reason in ("beep", "short_greeting")
            if tone.kind == "busy":  # after any words, it only says that the other side hung up
                trusted = self.turn.words_at == -math.inf and known is not HUMAN
            else:
                trusted = guessed or known is not HUMAN
            if trusted:
                category, reason = _TONE_VERDICTS[tone.kind], f"{tone.kind}_tone"
                self._conclude(self.turn.verdict(category, reason, _TONE_CONFIDENCE))

    def _still_ringing(self) -> None:
        """An exchange that answered and rings on has not used up the callee's time."""
        if self.verdict is not None or self.answered_at is None:
            return
        if self._now < self.answered_at + self.options.hold_timeout:
            self._await_speech()
            if "detection" in self._timers:
                self._timers["detection"] = self._now + self.options.timeout

    def _beep(self, ended_at: float, *, patient: bool) -> None:
        turn, speech = self.turn, self.turn.speech
        self._possible_beep_at = None
        if speech.began_at is not None and speech.began_at > ended_at and not speech.inferred:
            return
        if self.beep_at is not None and abs(ended_at - self.beep_at) < 0.1:
            return  # a possible beep that was already counted
        if speech.ongoing:
            turn.speech_ended(ended_at, ended_at)
        grace = self.quiet_since + _TRANSCRIPT_GRACE
        if patient and turn.open and not turn.pending and turn.words_at < self.quiet_since:  # noqa: SIM102
            if self._now < grace:
                self._timers["beep"] = grace
                return
        monologue = turn.open and turn.duration(self._now) > self.options.human_speech_threshold
        latest = turn.pending or (None if monologue else self.verdict)
        if latest and latest.is_human and latest.confidence >= CONFIDENT:
            return
        if self.category in DEAD_ENDS and turn.pending is None:
            return
        asks = turn.pending is not None and turn.pending.category is AMDCategory.MACHINE_IVR
        if latest and (asks or latest.category is SCREENING):
            if turn.open:
                self._conclude(latest)
            return
        self.beep_at = ended_at
        if latest is None or latest.category is not VOICEMAIL:
            latest = turn.verdict(VOICEMAIL, "beep", _TONE_CONFIDENCE)
        self._conclude(latest)

    def _conclude(self, decision: AMDPredictionEvent) -> None:
        turn, standing, category = self.turn, self.category, decision.category
        if self.answered_at is None and category in SPOKEN_TO and not self._timed_out:
            self.turn = turn.following(self.verdict)  # nobody can have picked up yet
            return
        absorbed = (
            (category is UNCERTAIN and standing is not None)
            or (category is AMDCategory.WAIT and standing is SCREENING)
            or (category is AMDCategory.WAIT and standing is HUMAN and decision.reason == "llm")
            or (standing in DEAD_ENDS and category in GATEWAYS)
        )
        if not absorbed:
            self._publish(decision)
        spoke_again = turn.standing is HUMAN and turn.began_at is not None and bool(turn.words)
        if turn.words or not absorbed or standing is SCREENING:
            self._outputs.append(TurnJudged(category))
        self.turn = turn.following(self.verdict)
        if spoke_again and decision.is_human and decision.confidence >= CONFIDENT:
            self.finish()
        elif self.category is VOICEMAIL:
            self._arm_window()

    def _publish(self, verdict: AMDPredictionEvent) -> None:
        if verdict.category is self.category:
            return
        ended_at = self.turn.speech.ended_at
        self.verdict = verdict.model_copy(
            update={
                "speech_duration": self.turn.duration(self._now),
                "delay": 0.0 if ended_at is None else max(0.0, self._now - ended_at),
            }
        )
        if verdict.category is SCREENING:
            self.beep_at = None
        self._timed_out = False
        self._timers.clear()
        self._arm_window()
        self._outputs.append(self.verdict)

    def _arm_window(self) -> None:
        """Set when listening ends if nothing changes."""
        self._timers.pop("window", None)
        if self.verdict is None or self._message_playing:
            return
        options = self.options
        began = self.listening_since if self.answered_at is None else self.answered_at
        patience = (self._now if began is None else began) + options.hold_timeout
        window = options.revision_window
        if self.category is VOICEMAIL:  # whatever the window, a mailbox gets its message
            window = max(window, options.beep_timeout + options.no_speech_threshold)
        greeting = self.category is VOICEMAIL and self.turn.speech.ongoing
        due = (
            max(patience, self._now)
            if self.category in GATEWAYS or greeting
            else self._now + window
        )
        self._timers["window"] = min(due, patience + 2 * window)
