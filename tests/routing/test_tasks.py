import asyncio
import json

import pytest
from kit import make_router, texts

from livekit.agents import APIStatusError
from livekit.plugins.pickup.fake_llm import FakeLLM, FakeLLMResponse

pytestmark = pytest.mark.virtual_time


def shouting():
    def answer(chat):
        items = json.loads(texts(chat)[-1])
        if any(item["text"] == "poison" for item in items):
            raise APIStatusError("refused", status_code=400)
        results = {item["id"]: item["text"].upper() for item in items if item["text"] != "skipped"}
        return FakeLLMResponse(content=f"```json\n{json.dumps(results)}\n```", ttft=1)

    return FakeLLM(default=answer)


async def results(router):
    return {task.text: task.result or task.error for task in await router.tasks.results()}


async def test_tasks_outlive_the_call_and_go_out_as_one_request_a_scene(location):
    async with make_router(store=location)[0] as caller:
        for scene, text in (("fact_extract", "a"), ("life_event", "b"), ("fact_extract", "c")):
            await caller.tasks.submit(scene, text, key="customer")
    model = shouting()
    routers = [make_router(store=location, low=model)[0] for _ in range(2)]
    runners = [asyncio.create_task(router.tasks.run()) for router in routers]
    await asyncio.sleep(1790)
    assert model.requests == []
    await asyncio.sleep(100)
    assert len(model.requests) == 2
    assert await results(routers[0]) == {"a": "A", "b": "B", "c": "C"}
    await routers[1].tasks.acknowledge((await routers[0].tasks.results())[0])
    assert list(await results(routers[0])) == ["b", "c"]
    for runner, router in zip(runners, routers, strict=True):
        runner.cancel()
        await router.aclose()


async def test_full_batch_goes_at_once_and_a_bad_item_sinks_nothing():
    router, _ = make_router(low=shouting(), batch_size=6)
    for text in ("a", "poison", "b", "skipped", "c", "d"):
        await router.tasks.submit("memory_gist", text)
    assert await router.tasks.flush(only_due=True) == 4
    for _ in range(2):
        await asyncio.sleep(61)
        await router.tasks.flush()
    found = await results(router)
    assert [found[text] for text in "abcd"] == list("ABCD")
    assert "refused" in found["poison"]
    assert "no result" in found["skipped"]


async def test_tight_budget_and_outage_defer():
    model = shouting()
    router, _ = make_router(low=model, daily_tokens=100_000)
    await router.tasks.submit("fact_extract", "a")
    model.fail = True
    for _ in range(5):
        assert await router.tasks.flush() == 0
        await asyncio.sleep(61)
    model.fail, asked = False, len(model.requests)
    router.guard.record(10**6)
    assert (await router.tasks.flush(), len(model.requests)) == (0, asked)
    await asyncio.sleep(86_400)
    await router.tasks.flush()
    assert await results(router) == {"a": "A"}
