"""The same calls through no AMD, LiveKit's built-in AMD and ours, under virtual time.

The audio is synthetic and Silero is real. The STT, the LLMs and the TTS are scripted, the same for
all three; the LLM that judges greetings is always right. --write puts the table in the docs.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import random
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from common import g711, rows
from voices import PIPER, RATE, resample, speak, tone

from livekit import agents
from livekit.agents import llm
from livekit.plugins import pickup, silero
from livekit.plugins.pickup import fake_llm as kit

CALLS = 320
MESSAGE = "Please call us back when you can."
HELLO = "Hello?"
KINDS = {"hello": 5, "person": 5, "mailbox": 4, "paused mailbox": 1, "other machine": 4, "tone": 1}
TONES = {
    "machine-unavailable": [(0.274, 913.8), (0.274, 1370.6), (0.38, 1776.7)],
    "machine-fax": [(3.0, 2100)],
}


@dataclass
class Call:
    kind: str
    label: str
    steps: list
    speech_end: float = 0.0
    beep_end: float | None = None


def make_call(number: int) -> Call:
    rng, noise = random.Random(number), np.random.default_rng(number)
    kind = [kind for kind, share in KINDS.items() for _ in range(share)][number % 20]
    wanted = {"person": "human", "mailbox": "machine-vm", "paused mailbox": "machine-vm"}.get(kind)
    label, language, text = rng.choice(
        [
            row
            for row in rows("greetings-test.tsv")
            if (row[0] == wanted if wanted else row[0] not in ("human", "machine-vm"))
            and (kind != "paused mailbox" or row[1] == "en")
        ]
    )
    if kind == "hello":
        label, language, text = "human", "en", HELLO
    voice = rng.choice([*PIPER]) if language == "en" else language
    hiss = rng.choice([0.0003, 0.002, 0.008])  # about 48, 32 and 20 dB under the speech
    call, now = Call(kind, label, []), 0.0

    def add(samples: np.ndarray, words: str | None = None) -> None:
        nonlocal now
        samples = np.pad(samples, (0, -len(samples) % (RATE // 50)))
        line = resample(g711(samples + noise.normal(0, hiss, len(samples))), RATE, 2 * RATE)
        call.steps.append(kit.Audio(line) if words is None else kit.Speech(words, audio=line))
        now += len(samples) / RATE
        call.speech_end = call.speech_end if words is None else now

    add(tone(rng.uniform(0.3, 1.5)))
    if kind == "tone":
        call.label = rng.choice([*TONES])
        add(np.concatenate([tone(*segment) for segment in TONES[call.label]]))
    else:
        if kind == "paused mailbox":
            add(speak("Hi, it's Sam.", voice), "Hi, it's Sam.")
            add(tone(rng.uniform(1.2, 2.4)))
        add(speak(text, voice), text)
    if call.label == "machine-vm" and rng.random() < 0.9:
        add(tone(rng.uniform(0.2, 5.0)))
        add(tone(rng.uniform(0.2, 1.0), rng.uniform(400, 2000)))
        call.beep_end = now
    add(tone(11 if call.label == "machine-vm" else 6))
    return call


def perfect_judge(call: Call, *, broken: bool) -> kit.FakeLLM:
    def answer(context: llm.ChatContext) -> kit.FakeLLMResponse:
        heard = context.items[-1].text_content
        label = "human" if heard == "Hi, it's Sam." else call.label
        offered = [tool for tool in judge.requests[-1].tools if tool.id == "save_prediction"]
        if not hasattr(offered[0].info, "raw_schema"):  # the built-in has fewer categories
            label = {"machine-screening": "machine-ivr", "wait": "machine-ivr"}.get(label, label)
        arguments = json.dumps({"label": label})
        tool = llm.FunctionToolCall(name="save_prediction", arguments=arguments, call_id="1")
        return kit.FakeLLMResponse(ttft=0.4, tool_calls=[tool])

    judge = kit.FakeLLM(default=answer, hang=broken)
    return judge


async def place(call: Call, system: str, vad: silero.VAD, *, fault: str | None = None) -> dict:
    steps = call.steps
    if fault == "stt":
        steps = [kit.Audio(s.audio) if isinstance(s, kit.Speech) else s for s in steps]
    callee = kit.ScriptedCallee([*steps, *[kit.Pause(16)] * bool(fault)])
    reply = kit.FakeLLMResponse(content="Hi, this is the clinic.", ttft=0.4)
    session = callee.session(llm=kit.FakeLLM(default=reply), vad=vad)
    judge, verdicts = perfect_judge(call, broken=fault == "llm"), []
    await session.start(agents.Agent(instructions="Be brief."))

    async def work() -> None:
        if system == "ours":
            amd = pickup.AMD(session, llm=judge)
        else:
            options = {"stt": None, "ivr_detection": False, "suppress_compatibility_warning": True}
            amd = agents.AMD(session, llm=judge, **options)
        amd.on("amd_prediction", lambda v: verdicts.append((callee.now, v.category.value)))
        async with amd:
            verdict = await (amd.settled() if system == "ours" else amd.execute())
            if verdict.category == "machine-vm":
                await (amd.leave_message(MESSAGE) if system == "ours" else session.say(MESSAGE))

    task = asyncio.create_task(asyncio.sleep(0) if system == "none" else work())
    await callee.finished.wait()
    result = {
        "verdicts": list(verdicts),
        "requests": len(judge.requests),
        "first_audio": callee.heard[0].start - call.speech_end if callee.heard else None,
        "message_at": max((u.start for u in callee.heard if u.text == MESSAGE), default=None),
    }
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task
    await session.aclose()
    return result


def run_call(number: int) -> dict:
    logging.disable(logging.ERROR)
    call, vad = make_call(number), silero.VAD.load()
    runs = [("built-in", None), ("ours", None), *[("none", None)] * (call.kind == "hello")]
    if call.label == "human" and number // 20 % 4 == 0:
        runs += [(system, fault) for system in ("built-in", "ours") for fault in ("llm", "stt")]
    results = {run: kit.run_virtual(place(call, run[0], vad, fault=run[1])) for run in runs}
    return {**vars(call), "steps": None, "number": number, "results": results}


def column(calls: list[dict], system: str) -> list[str]:
    def of(call: dict, name: str, fault: str | None = None) -> object:
        return call["results"][system, fault][name]

    def final(call: dict) -> str:
        return (of(call, "verdicts") or [(0, "none")])[-1][1]

    hellos = [call for call in calls if call["kind"] == "hello"]
    audio = [of(call, "first_audio") for call in hellos]
    first = f"{np.median(audio):.2f} s"
    if system == "none":
        return [first, *["–"] * 7]
    added = [of(c, "first_audio") - c["results"]["none", None]["first_audio"] for c in hellos]
    silences = [
        of(call, "verdicts", fault)[0][0] - call["speech_end"]
        for call in calls
        for fault in (None, "llm", "stt")
        if call["label"] == "human" and (system, fault) in call["results"]
    ]
    known = [c for c in calls if c["label"] not in ("machine-screening", "wait", "machine-fax")]
    people = [call for call in calls if call["label"] == "human"]
    beeps = [call for call in calls if call["beep_end"]]
    starts = [(of(call, "message_at") or -99) - call["beep_end"] for call in beeps]
    if system == "ours":
        late = [
            (c["number"], round(s, 2))
            for c, s in zip(beeps, starts, strict=True)
            if not 0 <= s <= 0.3
        ]
        wrong = [
            (c["number"], c["label"], of(c, "verdicts")) for c in calls if final(c) != c["label"]
        ]
        print("ours, message off time:", late, "wrong:", wrong, file=sys.stderr)
    return [
        first,
        f"{np.median(added):+.2f} s, at most {max(added):+.2f} s",
        f"{max(silences):.2f} s",
        f"{np.mean([final(call) == call['label'] for call in calls]):.1%}",
        f"{np.mean([final(call) == call['label'] for call in known]):.1%}",
        f"{sum(final(call).startswith('machine') for call in people)} of {len(people)}",
        f"{np.mean([of(call, 'requests') == 0 for call in calls]):.1%}",
        f"{sum(0 <= start <= 0.3 for start in starts)} of {len(starts)}",
    ]


def main() -> None:
    with ProcessPoolExecutor(2) as pool:
        calls = list(pool.map(run_call, range(CALLS)))
    names = [
        'First agent audio after "Hello?", median',
        "Of which added by detection",
        "Longest wait of a person for a verdict, LLM or STT failing too",
        "Final category right",
        "The same, on categories that the built-in has",
        "People who end as a machine",
        "Calls with no LLM request for detection",
        "Message starts 0 to 0.3 s after the beep",
    ]
    columns = [column(calls, system) for system in ("none", "built-in", "ours")]
    header = f"| {CALLS} synthetic calls | No AMD | Built-in {version('livekit-agents')} | pickup |"
    lines = [f"| {' | '.join(row)} |" for row in zip(names, *columns, strict=True)]
    table = "\n".join([header, "|---|---|---|---|", *lines])
    print(table)
    for page in ("README.md", "docs/measurements.md") if "--write" in sys.argv else ():
        text = Path(page).read_text("utf-8")
        Path(page).write_text(
            re.sub(r"(?m)^\| \d+ synthetic calls.*(\n\|.*)*", table, text), "utf-8"
        )


if __name__ == "__main__":
    main()
