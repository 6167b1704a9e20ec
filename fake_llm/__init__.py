"""A test kit for agents: a scripted LLM, a scripted callee and virtual time."""

from .callee import ScriptedCallee
from .llm import FakeLLM, FakeLLMResponse
from .script import Answer, Audio, HangUp, Pause, Speech, Tone, WaitForAgent
from .virtual import run_virtual

__all__ = [
    "Answer",
    "Audio",
    "FakeLLM",
    "FakeLLMResponse",
    "HangUp",
    "Pause",
    "ScriptedCallee",
    "Speech",
    "Tone",
    "WaitForAgent",
    "run_virtual",
]
