"""What a call costs with each lever, against all on the high tier. The providers are scripted.

Every provider, the baseline's too, caches prefixes. A real AgentSession makes the requests.
"""

from __future__ import annotations

import asyncio
import json
import logging
import os

from livekit.agents import Agent, llm
from livekit.plugins import pickup
from livekit.plugins.pickup import fake_llm as kit
from livekit.plugins.pickup.meter import estimate_tokens
from livekit.plugins.pickup.routing.context import text_of

# Dollars for a million tokens: input, cached input, output.
PRICES = {"high": (2.0, 0.5, 8.0), "standard": (0.4, 0.1, 1.6), "low": (0.1, 0.025, 0.4)}
CACHE_FROM, CACHE_STEP = 1024, 128  # tokens
INSTRUCTIONS = "You are the clinic's assistant, and you keep to its policies. " * 80  # 1,240 tokens
QUESTION = "there is something else I wanted to ask about, to do with the dates we talked of before"
ANSWER = "Certainly, and here is what you should know about that, put as briefly as I can. " * 2
TASK = "List the lasting facts that this excerpt gives about the speaker."
SLOW_EVERY = 3  # one turn in three is slow enough for a lead

ALL = {"routed": True, "compress": True, "batch": True, "lead": True}
VARIANTS = {
    "Baseline: all on the high tier": {},
    "Baseline whose instructions change each turn": {"restless": True},
    "Stable prefix alone": {"restless": True, "routed": True},
    "Compression alone": {"routed": True, "compress": True},
    "Batching alone": {"routed": True, "batch": True},
    "The lead alone": {"routed": True, "lead": True},
    "All together": ALL,
    'All together, `context_budgets={"high": 2000}`': ALL | {"budget": 2000},
    "The same without the lead": ALL | {"budget": 2000, "lead": False},
}


def bill(tier: str, model: kit.FakeLLM) -> float:
    fresh, cached, output = PRICES[tier]
    total, seen = 0.0, []
    for request in model.requests:
        prompt = "\n".join(map(text_of, request.chat_ctx.items))
        tokens = sum(map(estimate_tokens, request.chat_ctx.items))
        prefixes = (os.path.commonprefix([prompt, old]) for old in seen[-8:])  # noqa: RUF071
        shared = max(map(len, prefixes), default=0)
        hit = int(tokens * shared / len(prompt)) // CACHE_STEP * CACHE_STEP
        hit = hit if hit >= CACHE_FROM else 0
        written = request.usage.completion_tokens if request.usage else 0
        total += ((tokens - hit) * fresh + hit * cached + written * output) / 1e6
        seen.append(prompt)
    return total


def answer(context: llm.ChatContext) -> kit.FakeLLMResponse:
    first, last = text_of(context.items[0]), text_of(context.items[-1])
    fact = "The speaker is asking about dates."
    if first == TASK:
        return kit.FakeLLMResponse(content=fact)
    if last.startswith('[{"id"'):
        return kit.FakeLLMResponse(content=json.dumps({i["id"]: fact for i in json.loads(last)}))
    if last.startswith('{"notes"'):
        return kit.FakeLLMResponse(content="A note on the call. " * 40, ttft=1)
    if not first.startswith(INSTRUCTIONS):
        return kit.FakeLLMResponse(content="I see what you mean about the dates.", ttft=0.25)
    turn = next(
        int(t.split()[1]) for t in map(text_of, context.items[::-1]) if t.startswith("Turn ")
    )
    return kit.FakeLLMResponse(content=ANSWER, ttft=0.4 if turn % SLOW_EVERY else 2)


async def call(turns: int, **levers: int) -> float:
    tiers = {tier: kit.FakeLLM(default=answer) for tier in PRICES}
    budget = levers.get("budget") if levers.get("compress") else 10**9
    limits = {"context_budgets": {"high": budget}} if budget else {}
    router = pickup.RouterLLM(**tiers, store=":memory:", crisis_detector=None, **limits)
    model = router if levers.get("routed") else tiers["high"]
    session = kit.ScriptedCallee([]).session(llm=model)
    session.input.audio = None
    agent = (pickup.RoutedAgent if levers.get("lead") else Agent)(instructions=INSTRUCTIONS)
    await session.start(agent)
    for turn in range(turns):
        said = f"Turn {turn} {QUESTION}"
        context = agent.chat_ctx.copy()
        if levers.get("restless"):  # such as the time of day, in LiveKit's dynamic instructions
            note = {"role": "system", "content": [f"It is minute {turn}."]}
            context.items.insert(
                1, llm.ChatMessage(id="lk.agent_task.instructions.dynamic", **note)
            )
        await session.generate_reply(user_input=said, chat_ctx=context)
        # One background task a turn, on that turn's exchange.
        if levers.get("batch"):
            await router.tasks.submit("fact_extract", f"{said} {ANSWER}")
        else:
            task = llm.ChatContext.empty()
            task.add_message(role="system", content=TASK)
            task.add_message(role="user", content=f"{said} {ANSWER}")
            await tiers["high"].chat(chat_ctx=task).collect()
        await asyncio.sleep(3)
    await router.tasks.flush()
    await session.aclose()
    await router.aclose()
    return sum(bill(tier, model) for tier, model in tiers.items())


def main() -> None:
    logging.disable(logging.WARNING)
    print("| | 5 turns | 100 turns |\n|---|---|---|")
    baseline = None
    for name, levers in VARIANTS.items():
        costs = [kit.run_virtual(call(turns, **levers)) for turns in (5, 100)]
        baseline = baseline or costs
        cells = (
            f"{cost * 100:.2f} ¢ ({cost / base:.0%})"
            for cost, base in zip(costs, baseline, strict=True)
        )
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
