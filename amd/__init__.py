"""Who answered: the timer state machine, the greeting reader, tones and the LLM judge."""

from .classifier import AMDClassifier
from .greeting import GreetingReader, read_greeting
from .trace import Trace
from .verdict import AMDCategory, AMDPredictionEvent, Reading

__all__ = [
    "AMDCategory",
    "AMDClassifier",
    "AMDPredictionEvent",
    "GreetingReader",
    "Reading",
    "Trace",
    "read_greeting",
]
