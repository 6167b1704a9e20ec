"""Time added before the first token; the meter; rule matching; tuning. Needs redis-server."""

from __future__ import annotations

import asyncio
import functools
import logging
import multiprocessing
import random
import subprocess
import tempfile
import time
from pathlib import Path

from common import percentiles, rows, time_each

from livekit.agents import llm
from livekit.plugins import pickup
from livekit.plugins.pickup.amd import Trace
from livekit.plugins.pickup.amd import events as ev
from livekit.plugins.pickup.amd.thresholds import Thresholds
from livekit.plugins.pickup.automation.rules import RuleIndex, parse_rules
from livekit.plugins.pickup.fake_llm import FakeLLM, FakeLLMResponse
from livekit.plugins.pickup.meter import Append, Replace, ShadowPrice, TokenMeter
from livekit.plugins.pickup.offline.labels import Labelled
from livekit.plugins.pickup.offline.tune import tune

PROCESSES = 8


async def first_tokens(kind: str, count: int, pause: float) -> list[float]:
    """Seconds from chat() to the first token of a model that answers at once."""
    logging.disable(logging.WARNING)
    fake = FakeLLM(default=FakeLLMResponse(content="Yes."))
    model = {"bare": fake, "FallbackAdapter": llm.FallbackAdapter([fake])}.get(kind) or (
        pickup.RouterLLM(high=fake, daily_tokens=10**12, store=kind, crisis_detector=None)
    )
    times = []
    for number in range(count):
        if number % 20 == 0:  # calls of twenty turns
            context = llm.ChatContext.empty()
            context.add_message(role="system", content="Be brief. " * 200)
        context.add_message(role="user", content="Could you tell me a little more about that?")
        await asyncio.sleep(random.uniform(0, 2 * pause))
        began = time.perf_counter()
        async with model.chat(chat_ctx=context) as stream:
            await anext(stream)
            times.append(time.perf_counter() - began)
            async for _ in stream:
                pass
        context.add_message(role="assistant", content="Of course, here is a little more about it.")
        fake.requests.clear()
    await model.aclose()
    return times[5:]


def in_process(kind: str) -> list[float]:
    return asyncio.run(first_tokens(kind, 300, 0.05))


def routing() -> None:
    for kind in ("bare", "FallbackAdapter", ":memory:"):
        print(f"{kind}: {percentiles(asyncio.run(first_tokens(kind, 3000, 0)))}")
    with tempfile.TemporaryDirectory() as folder:
        command = ["redis-server", "--port", "0", "--unixsocket", f"{folder}/redis", "--save", ""]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
            stores = {"bare": "bare", "SQLite": f"{folder}/db", "Redis": f"unix://{folder}/redis"}
            for name, kind in stores.items():
                with multiprocessing.get_context("fork").Pool(PROCESSES) as pool:
                    times = [t for some in pool.map(in_process, [kind] * PROCESSES) for t in some]
                print(
                    f"{name}, {PROCESSES} processes at 20 requests a second: {percentiles(times)}"
                )
            server.terminate()


def meter() -> None:
    item = llm.ChatMessage(role="user", content=["Could you tell me more?"])
    cycle = [Append(item)] * 8 + [ShadowPrice(0, 3, 40), Replace(0, 3, item)]
    for count in (100, 10_000, 1_000_000):
        counter, began = TokenMeter(), time.perf_counter()
        for event in cycle * (count // 10):
            counter.apply(event)
        each = (time.perf_counter() - began) / count
        print(
            f"meter, {count:,} events: {each * 1e6:.1f} µs each, "
            f"checkpoint {len(counter.checkpoint())} bytes"
        )


def rules() -> None:
    trigger = {"kind": "event", "source": "amd", "type": "human"}  # the worst case: all the same
    listed = [
        {"id": n, "room": f"team-{n}-*", "trigger": trigger, "action": "tag"} for n in range(1000)
    ]
    index = RuleIndex(parse_rules({"rules": listed}))
    events = (
        functools.partial(index.matching, f"team-{n}-call", "amd", "human") for n in range(5000)
    )
    print("matching among 1,000 rules:", percentiles(time_each(events)))


def tuning() -> None:
    rng, calls = random.Random(0), []
    for number in range(1000):
        label, _, text = rng.choice(rows("greetings-test.tsv"))
        end = 0.5 + 0.3 * len(text.split())
        words = end + rng.uniform(0.1, 0.9)
        events = [(0.0, ev.Listen()), (0.0, ev.StartTimeout()), (0.5, ev.SpeechStarted())]
        events += [(end, ev.SpeechEnded()), (words, ev.Words(text)), (words + 0.3, ev.EndOfTurn())]
        calls.append((Labelled(str(number), Path(), label), Trace(tuple(events))))
    [seconds] = time_each([lambda: tune(calls, Thresholds(wait_until_finished=True), 0.01)])
    print(f"tuning on 1,000 calls: {seconds:.0f} s")


if __name__ == "__main__":
    for part in (routing, meter, rules, tuning):
        part()
