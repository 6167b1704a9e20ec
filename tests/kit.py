"""What several test modules share."""

import asyncio
import contextlib
import json
import sys
import wave
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from livekit.agents import Agent, llm
from livekit.plugins import pickup
from livekit.plugins.pickup.amd import Trace
from livekit.plugins.pickup.amd import events as ev
from livekit.plugins.pickup.cli import main
from livekit.plugins.pickup.fake_llm import FakeLLM, FakeLLMResponse, ScriptedCallee
from livekit.plugins.pickup.offline.audio import read_audio

ROOT = Path(__file__).parent.parent
CALLS = ROOT / "examples" / "calls"
SAMPLES = ROOT / "tests" / "samples"

REPLY = "Hi, this is the clinic."
VOICEMAIL = "You've reached Sam. Please leave a message after the tone."
SCREENER = "If you record your name and reason for calling, I'll see if this person is available."
MESSAGE = "Please call us back when you can."


def tool_call(name, **arguments):
    return llm.FunctionToolCall(name=name, arguments=json.dumps(arguments), call_id=f"call_{name}")


def says(text=REPLY, ttft=0.4, **options):
    """An LLM with one answer to everything."""
    return FakeLLM(default=FakeLLMResponse(content=text, ttft=ttft), **options)


def judge(label, ttft=0.3):
    calls = [tool_call("save_prediction", label=label)]
    return FakeLLM(default=FakeLLMResponse(ttft=ttft, tool_calls=calls))


def context(*texts, instructions="Be brief."):
    """A chat context of alternating user and assistant messages."""
    chat = llm.ChatContext.empty()
    chat.add_message(role="system", content=instructions)
    for number, text in enumerate(texts):
        chat.add_message(role=("user", "assistant")[number % 2], content=text)
    return chat


def texts(chat, role=None):
    return [i.text_content for i in chat.items if i.type == "message" and role in (None, i.role)]


def make_router(**options):
    tiers = {name: says(f"From {name}.", 0.1, model=name) for name in ("high", "standard", "low")}
    options = {"store": ":memory:", "crisis_detector": lambda text: "crisis" in text} | options
    return pickup.RouterLLM(**tiers | options), SimpleNamespace(**tiers | options)


async def ask(model, *said):
    return (await model.chat(chat_ctx=context(*said or ["Hello"])).collect()).text


def recording(name):
    """An example call at 16 kHz."""
    return read_audio(CALLS / name).samples


def write_wav(path, samples, rate=8000):
    samples = np.asarray(samples, np.int16)
    with wave.open(str(path), "wb") as file:
        file.setparams((1 if samples.ndim == 1 else samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return str(path)


@contextlib.asynccontextmanager
async def running(steps, *, agent=None, room_name="test-call", **options):
    """A started session on a scripted line."""
    callee = ScriptedCallee(steps, room_name=room_name)
    session = callee.session(**{"llm": says()} | options)
    await session.start(agent or Agent(instructions="Be brief."))

    async def until(moment):
        await asyncio.sleep(moment - callee.now)

    try:
        yield SimpleNamespace(callee=callee, session=session, until=until, heard=callee.heard)
    finally:
        await session.aclose()


@contextlib.asynccontextmanager
async def detecting(steps, *, agent=None, session=None, room_name="test-call", **options):
    """The same, inside an AMD. `verdicts` collects (time, category, reason)."""
    async with running(steps, agent=agent, room_name=room_name, **session or {}) as call:
        callee = call.callee
        options = {"llm": None, "room": callee.room, "api": callee.api} | options
        call.amd, call.verdicts = pickup.AMD(call.session, **options), []
        call.amd.on(
            "amd_prediction",
            lambda v: call.verdicts.append((round(callee.now, 2), v.category.value, v.reason)),
        )
        call.categories = lambda: [category for _, category, _ in call.verdicts]
        async with call.amd:
            yield call


def cli(capsys, *arguments):
    """Run the command. Returns its exit code, standard output's lines and standard error."""
    with (
        mock.patch.object(sys, "argv", ["pickup", *map(str, arguments)]),
        pytest.raises(SystemExit) as stop,
    ):
        main()
    out, err = capsys.readouterr()
    lines = [json.loads(line) if "--json" in arguments else line for line in out.splitlines()]
    return stop.value.code or 0, lines, err


def write_trace(path, text, length=1.0, stt_delay=0.2):
    spoken = [(0.5, ev.SpeechStarted()), (0.5 + length, ev.SpeechEnded())]
    words = [(0.5 + length + stt_delay, ev.Words(text)), (1.5 + length + stt_delay, ev.EndOfTurn())]
    Trace(((0.0, ev.Listen()), (0.0, ev.StartTimeout()), *spoken, *words)).save(path)
    return path
