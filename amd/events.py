"""The inputs of the detector. A live call, a recording and a trace all reduce to these."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .verdict import AMDCategory

ToneKind = Literal[
    "onset",  # a steady tone is sounding; another event says what it was
    "beep",
    "possible_beep",  # a record beep only if a mailbox is known to be speaking
    "sit",
    "fax",
    "busy",
    "ringback",
    "other",
]


@dataclass(frozen=True)
class Listen:
    """Start to listen: at the answer, or to early media before it."""

    answered: bool = True


@dataclass(frozen=True)
class StartTimeout:
    """Arm the detection timer."""


@dataclass(frozen=True)
class SpeechStarted:
    pass


@dataclass(frozen=True)
class SpeechEnded:
    ago: float = 0.0


@dataclass(frozen=True)
class NotSpeech:
    """The latest stretch of speech turned out to be a tone."""


@dataclass(frozen=True)
class Words:
    text: str
    final: bool = True


@dataclass(frozen=True)
class EndOfTurn:
    pass


@dataclass(frozen=True)
class Tone:
    kind: ToneKind
    duration: float
    ago: float = 0.0
    """Seconds since the tone ended."""


@dataclass(frozen=True)
class Answer:
    """What the LLM said about `question`: a label, a request for more audio, or nothing."""

    question: str
    label: AMDCategory = AMDCategory.UNCERTAIN
    postpone: float = 0.0


@dataclass(frozen=True)
class Message:
    """Our voicemail message began or stopped playing."""

    playing: bool


@dataclass(frozen=True)
class CallEnded:
    reason: str
    category: AMDCategory = AMDCategory.UNCERTAIN


Event = (
    Listen
    | StartTimeout
    | SpeechStarted
    | SpeechEnded
    | NotSpeech
    | Words
    | EndOfTurn
    | Tone
    | Answer
    | Message
    | CallEnded
)
