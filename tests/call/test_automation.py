import asyncio
import contextlib

import pytest
from kit import MESSAGE, REPLY, VOICEMAIL, detecting, make_router
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import REGISTRY

from livekit.agents.telemetry import tracer
from livekit.plugins import pickup
from livekit.plugins.pickup.fake_llm import Pause, Speech, Tone, WaitForAgent

pytestmark = pytest.mark.virtual_time

MAILBOX = [Speech(VOICEMAIL, 3), Pause(0.5), Tone()]


def on(event, action, gear="G2", **params):
    source, kind = event.split("/")
    trigger = {"kind": "event", "source": source, "type": kind}
    return {"id": event, "trigger": trigger, "gear": gear, "action": action, "params": params}


@contextlib.asynccontextmanager
async def automated(steps, *rules, store=None, **options):
    automation = pickup.Automation(rules, store=store)
    async with contextlib.aclosing(automation), detecting(steps, **options) as call:
        automation.attach(call.session)
        call.automation = automation
        yield call


async def confirm_elsewhere():
    operator = pickup.Automation()
    [card] = await operator.cards()
    await operator.approve(card.id, by="operator")
    await asyncio.sleep(1.1)


async def results(automation):
    return {e.run.rule: e.run.result for e in await automation.audit() if e.run}


async def test_message_then_hang_up_each_confirmed_in_another_process():
    rules = (
        on("amd/machine-vm", "leave_message", text=MESSAGE),
        on("amd/message_delivered", "hang_up"),
    )
    async with automated(MAILBOX, *rules) as call:
        for moment in (5, 10):
            await call.until(moment)
            await confirm_elsewhere()
        assert [u.text for u in call.heard] == [MESSAGE]
        assert call.callee.room.remote_participants == {}
    assert set((await results(call.automation)).values()) == {"EXECUTED"}


async def test_action_on_a_revised_verdict_does_not_run():
    async with automated(
        [*MAILBOX, Pause(1), Speech("Hello?")], on("amd/machine-vm", "hang_up")
    ) as call:
        await call.until(8)
        await confirm_elsewhere()
        assert call.callee.api.requests == []
    assert await results(call.automation) == {"amd/machine-vm": "CANCELLED"}


async def test_transfer_and_cards_end_with_their_call():
    async with automated(
        [Speech("Hello?")], on("amd/human", "transfer", to="tel:+15555550100")
    ) as call:
        await call.until(3)
        await confirm_elsewhere()
        assert call.callee.api.requests[0].transfer_to == "tel:+15555550100"
    async with automated([Speech("Hello?")], on("amd/human", "hang_up")) as call:
        await call.until(3)
    assert await call.automation.cards() == []


async def test_store_that_is_away_harms_no_call_and_still_pages(tmp_path):
    (tmp_path / "file").touch()
    paged = []
    rules = on("amd/human", "page"), on("amd/human", "hang_up", "G4") | {"id": "other"}
    automation = pickup.Automation(rules, store=tmp_path / "file" / "store.db")
    automation.register("page", paged.append, power="P1")
    async with contextlib.aclosing(automation), detecting([Speech("Hello?")]) as call:
        automation.attach(call.session)
        await call.until(3)
        assert ([u.text for u in call.heard], call.callee.api.requests) == ([REPLY], [])
    assert len(paged) == 1


async def test_routing_events_metrics_and_telemetry(monkeypatch):
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(tracer, "_tracer", provider.get_tracer("test"))
    series = {
        "verdicts_total": {"category": "human", "reason": "greeting"},
        "verdict_wait_seconds_count": {"category": "human"},
        "tokens_total": {"scene": "crisis", "tier": "high", "kind": "prompt"},
        "degradations_total": {"scene": "dialogue_main", "tier": "low"},
        "crises_total": {},
        "rule_runs_total": {"rule": "routing/crisis", "status": "EXECUTED"},
    }

    def read():
        return [REGISTRY.get_sample_value(f"lk_pickup_{k}", v) or 0 for k, v in series.items()]

    before = read()
    rules = [on(f"routing/{kind}", "tag", label=kind) for kind in ("crisis", "degraded")]
    for metric in ("budget_ratio", "context_tokens"):
        trigger = {"kind": "threshold", "metric": metric, "op": ">", "value": 0.5}
        rules.append(on(f"-/{metric}", "tag", label=metric) | {"trigger": trigger})
    session = {"llm": make_router(daily_tokens=0)[0]}
    steps = [Speech("Hello?"), WaitForAgent(), Speech("A crisis.")]
    async with automated(steps, *rules, session=session) as call:
        await call.until(10)
        assert sorted(call.amd.outcome()["tags"]) == [
            "budget_ratio",
            "context_tokens",
            "crisis",
            "degraded",
        ]
    assert len(await call.automation.tags("test-call")) == 4
    assert all(map(float.__gt__, map(float, read()), map(float, before)))
    assert {"pickup.amd", "pickup.crisis", "pickup.rule"} <= {
        s.name for s in spans.get_finished_spans()
    }
