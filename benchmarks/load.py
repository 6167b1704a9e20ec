"""Detection and routing under load. Usage: load.py simultaneous | soak [CALLS] | lag | long"""

from __future__ import annotations

import asyncio
import contextlib
import gc
import json
import logging
import random
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import psutil
from common import percentiles

from livekit import agents
from livekit.plugins import pickup, silero
from livekit.plugins.pickup import fake_llm as kit
from livekit.plugins.pickup.meter import estimate_tokens
from livekit.plugins.pickup.offline.audio import read_audio
from livekit.plugins.pickup.store import open_store, sqlite

EXAMPLES = Path(__file__).parent.parent / "examples"
SCRIPTS = {
    "human": [kit.Speech("Hello?", 0.4), kit.Pause(1.4), kit.Speech("Who is this?", 0.6)],
    "machine-vm": [kit.Speech("Please leave a message.", 1), kit.Pause(0.3), kit.Tone(1000, 0.3)],
    "machine-unavailable": [kit.Speech("This number is not in service.", 1)],
    "uncertain": [kit.Speech("Zorblat", 0.5)],
}


def megabytes() -> float:
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def model(text: str = "Fine.", ttft: float = 0.3) -> kit.FakeLLM:
    return kit.FakeLLM(default=kit.FakeLLMResponse(content=text, ttft=ttft))


async def watch_lag(lags: list[float]) -> None:
    while True:
        began = time.perf_counter()
        await asyncio.sleep(0.005)
        lags.append(time.perf_counter() - began - 0.005)


async def simultaneous(count: int = 500) -> None:
    """Real sessions, all at once, under virtual time: CPU time shows what they would need."""

    async def one(number: int, detect: bool) -> bool:
        label = [*SCRIPTS][number % 3]
        callee = kit.ScriptedCallee(SCRIPTS[label])
        session = callee.session(llm=model())
        await session.start(agents.Agent(instructions=""))
        async with pickup.AMD(session) if detect else contextlib.nullcontext() as amd:
            await asyncio.sleep(5)
        await session.aclose()
        return detect and amd.verdict.category == label

    for detect in (False, True):
        cpu = time.process_time()
        right = sum(await asyncio.gather(*(one(number, detect) for number in range(count))))
        share = (time.process_time() - cpu) / (5 * count)
        print(f"{count} sessions, AMD {detect}: {right} right, {share:.2%} of a core each")
    await asyncio.sleep(1)
    print("tasks left:", len(asyncio.all_tasks()) - 1)


async def soak_call(rng: random.Random, path: str, totals: Counter[str]) -> None:
    tiers = {"high": model(ttft=rng.choice([0.3, 1.0])), "standard": model(), "low": model()}
    for tier in tiers.values():
        tier.fail, tier.hang = rng.random() < 0.1, rng.random() < 0.05
    router = pickup.RouterLLM(**tiers, daily_tokens=10**9, store=path, first_token_timeout=1.5)
    callee = kit.ScriptedCallee(rng.choice([*SCRIPTS.values()]))
    session = callee.session(llm=router)
    await session.start(pickup.RoutedAgent(instructions="Be brief."))
    loop, lock = asyncio.get_running_loop(), sqlite3.connect(path, isolation_level=None)
    faults = {
        "hang-up": lambda: callee.room.remove("callee"),
        "handoff": lambda: session.update_agent(pickup.RoutedAgent(instructions="Take over.")),
        "store away": lambda: lock.execute("BEGIN IMMEDIATE"),
    }
    chosen = [name for name in faults if rng.random() < 0.15]
    timers = [loop.call_later(rng.uniform(0, 2.5), faults[name]) for name in chosen]
    totals.update(chosen)
    async with pickup.AMD(session, room=callee.room, api=callee.api) as amd:
        if (await amd.execute()).category == "machine-vm":
            await amd.leave_message("Call us.")
        await asyncio.sleep(3.6 - callee.now)
    for timer in timers:
        timer.cancel()
    await session.aclose()
    lock.close()
    await router.aclose()
    totals["results"] += bool(json.dumps(amd.outcome()) and amd.verdict)
    for request in (request for tier in tiers.values() for request in tier.requests):
        totals["reported"] += request.usage.total_tokens if request.usage else 0
        totals["unreported prompts"] += (
            0 if request.usage else sum(map(estimate_tokens, request.chat_ctx.items))
        )


async def soak(count: int = 10_000) -> None:
    rng, totals = random.Random(0), Counter()
    # A locked store fails at once here, as it would after five seconds of real waiting.
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(sqlite, "_POLLS", ()):
        path = f"{folder}/store.db"
        open_store(path).spending("default")
        for number in range(1, count + 1):
            await soak_call(rng, path, totals)
            if number % (count // 10) == 0:
                await asyncio.sleep(1)
                tasks = len(asyncio.all_tasks()) - 1
                print(f"{number} calls: {megabytes():.0f} MB, {tasks} tasks left", flush=True)
        rows = open_store(path).spending("default")
    totals["ledger, estimated"] = sum(row.estimated_tokens for row in rows)
    totals["ledger"] = sum(row.prompt_tokens + row.completion_tokens for row in rows)
    totals["ledger, reported"] = totals["ledger"] - totals["ledger, estimated"]
    print(dict(totals))


async def full_call(turns: int, lags: list[float] | None = None) -> None:
    """Everything on: Silero, detection, SQLite, the crisis model, the lead, summaries and rules."""
    voice = read_audio(EXAMPLES / "calls/receptionist.wav").samples
    said = [
        kit.Speech(f"Question {n}: " + "tell me more about that " * 8, audio=voice)
        for n in range(turns)
    ]
    callee = kit.ScriptedCallee([step for speech in said for step in (speech, kit.WaitForAgent())])
    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/store.db"
        tiers = {"high": model("It is fine.", 1.2), "standard": model(), "low": model()}
        router = pickup.RouterLLM(**tiers, daily_tokens=10**9, store=store)
        automation = pickup.Automation(EXAMPLES / "rules.yaml", store=store)
        session = callee.session(llm=router, vad=silero.VAD.load())
        automation.attach(session)
        await session.start(pickup.RoutedAgent(instructions="Be brief."))
        watcher = asyncio.create_task(asyncio.sleep(0) if lags is None else watch_lag(lags))
        before, cpu = megabytes(), time.process_time()
        await asyncio.sleep(0.1)
        (lags or []).clear()
        async with pickup.AMD(session):
            await callee.finished.wait()
        watcher.cancel()
        cpu = time.process_time() - cpu
        for tier in tiers.values():
            tier.requests.clear()
        print(
            f"{turns} turns, {callee.now:.0f} s: {cpu / turns * 1000:.0f} ms of CPU a turn, "
            f"{megabytes() - before:+.0f} MB"
        )
        for part in (session, automation, router):
            await part.aclose()


def main() -> None:
    logging.disable(logging.CRITICAL)
    pickup.prewarm()
    match sys.argv[1:]:
        case ["simultaneous"]:
            kit.run_virtual(simultaneous())
        case ["soak", *count]:
            kit.run_virtual(soak(*map(int, count)))
        case ["lag"]:
            asyncio.run(full_call(6, lags := []))
            print(f"event-loop lag: {percentiles(lags)}, most {max(lags) * 1000:.1f} ms")
        case ["long"]:
            for turns in (20, 200):
                kit.run_virtual(full_call(turns))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
