"""Through the real OpenAI plugin, against a server on loopback."""

import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from kit import ask, context

from livekit.plugins import openai, pickup  # noqa: F401  (plugins register on the main thread)
from livekit.plugins.pickup.routing.llm import FALLBACK_LINE
from livekit.plugins.pickup.routing.spending import report
from livekit.plugins.pickup.store import open_store


@pytest.fixture
async def served(tmp_path, monkeypatch):
    modes, seen = {}, []

    async def complete(request):
        model = (await request.json())["model"]
        seen.append((model, request.headers["Authorization"]))
        if modes.get(model) == "429":
            return web.json_response({"error": {"message": "slow down"}}, status=429)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)

        async def send(delta=None, finish=None, **more):
            choices = [{"index": 0, "delta": delta, "finish_reason": finish}] if delta else []
            await response.write(
                f"data: {json.dumps({'id': '1', 'choices': choices, **more})}\n\n".encode()
            )

        if modes.get(model) == "tool":
            call = {"index": 0, "id": "c", "function": {"name": "look", "arguments": "{}"}}
            await send({"tool_calls": [call]}, "tool_calls")
        elif modes.get(model) != "drop early":
            await send({"content": "From "})
        if "drop" in modes.get(model, ""):
            await asyncio.sleep(0.05)
            request.transport.abort()
            return response
        await send({"content": model}, "stop")
        usage = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
        await send(usage=usage | {"prompt_tokens_details": {"cached_tokens": 80}})
        await response.write(b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    monkeypatch.setenv("TEST_KEY", "secret")
    async with TestServer(app, host="127.0.0.1") as server:
        endpoint = {"base_url": str(server.make_url("/v1")), "api_key_env": "TEST_KEY"}
        config = {
            "tiers": {name: {"model": name, **endpoint} for name in ("high", "standard")},
            "routing": {"translate": "standard"},
            "budget": {"daily_tokens": 10_000},
        }
        (path := tmp_path / "models.yaml").write_text(json.dumps(config))
        yield (
            pickup.RouterLLM.from_config(path, crisis_detector=None, store_timeout=10),
            modes,
            seen,
        )


async def test_streaming_tools_and_usage(served):
    router, modes, seen = served
    async with router:
        assert await ask(router) == "From high"
        assert await ask(router.for_scene("translate")) == "From standard"
        modes["high"] = "tool"
        reply = await router.chat(chat_ctx=context("Hi")).collect()
        assert ([call.name for call in reply.tool_calls], reply.usage.total_tokens) == (
            ["look"],
            107,
        )
    spent = report(open_store(None), "default")
    assert (spent["used"], spent["remaining"], spent["cache_hit_rate"]) == (321, 9679, 0.8)
    assert seen[0] == ("high", "Bearer secret")


@pytest.mark.parametrize(
    ("mode", "reply", "asked"),
    [
        ("429", "From standard", ["high", "standard"]),
        ("drop early", "From standard", ["high", "standard"]),
        ("drop", f"From  {FALLBACK_LINE}", ["high"]),
    ],
)
async def test_faults_never_repeat_speech(served, mode, reply, asked):
    router, modes, seen = served
    modes["high"] = mode
    async with router:
        assert await ask(router) == reply
    assert [model for model, _ in seen] == asked
