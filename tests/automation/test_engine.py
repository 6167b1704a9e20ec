import asyncio
import hashlib
import hmac
import json
from datetime import datetime
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from livekit.plugins import pickup
from livekit.plugins.pickup.automation import ApprovalError, Gear, Rule

EVENT = {"source": "app", "type": "ping"}


def rule(gear="G2", action="p1", **changes):
    trigger = {"kind": "event", **EVENT}
    return {
        "id": "r",
        "room": "out-*",
        "trigger": trigger,
        "gear": gear,
        "action": action,
    } | changes


@pytest.fixture
def world(location):
    world = SimpleNamespace(now=1_800_000_000.0, ran=[], location=location)

    def start(*rules, **options):
        options = {"store": location, "clock": lambda: world.now} | options
        automation = pickup.Automation(rules or None, **options)
        for power in ("P1", "P2"):
            automation.register(power.lower(), lambda c: world.ran.append(c.run.id), power=power)
        automation.register("p3", lambda c: world.ran.append(c.run.id))
        return automation

    world.start = start
    return world


async def fire(automation):
    [run] = await automation.fire("out-1", EVENT)
    return run


async def grant(automation):
    card = (await fire(automation)).escalation
    for person in ("first", "second"):
        await automation.approve(card, by=person)
    return card


def test_gears_are_ordered_and_closed():
    assert Gear.G0 < Gear.G3 < Gear.G4
    assert (Gear.G4.cap("G2"), Gear.G1.cap(Gear.G3)) == (Gear.G2, Gear.G1)
    with pytest.raises(ValueError, match="G5"):
        Gear("G5")
    parsed = Rule.model_validate(rule(params={"a": [1, None]}))
    assert Rule.model_validate_json(parsed.model_dump_json()) == parsed


@pytest.mark.parametrize(
    ("gear", "granted", "expected"),
    [
        ("G0", False, "PROPOSED@G0 PROPOSED@G0 PROPOSED@G0"),
        ("G1", False, "PROPOSED@G1 PROPOSED@G1 PROPOSED@G1"),
        ("G2", False, "EXECUTED@G2 STAGED@G2 STAGED@G2"),
        ("G4", False, "GATE_REQUIRED/EXECUTED@G2 GATE_REQUIRED/STAGED@G2 STAGED@G4"),
        ("G3", True, "EXECUTED@G3 STAGED@G3"),
        ("G4", True, "EXECUTED@G4 EXECUTED@G4"),
    ],
)
async def test_gear_table(world, gear, granted, expected):
    for action, outcome in zip(("p1", "p2", "p3"), expected.split(), strict=False):
        automation, suggested = world.start(rule(gear, action)), []
        automation.on("suggestion", suggested.append)
        if granted:
            await grant(automation)
        run = await fire(automation)
        assert f"{'/'.join(filter(None, (run.status, run.underlying)))}@{run.gear}" == outcome
        assert (run.id in world.ran, bool(suggested)) == ("EXECUTED" in outcome, gear == "G1")
        assert await automation.fire("in-1", EVENT) == []


async def test_denied_and_capped(world):
    run = await fire(world.start(rule("G3"), escalate_on_demand=False))
    assert (run.status, run.gear, world.ran) == ("DENIED", "G3", [])
    assert (await fire(world.start(rule("G4"), max_gear="G0"))).status == "PROPOSED"


async def test_grant_needs_two_people_and_one_card(world):
    automation = world.start(rule("G4", "p2"))
    runs = await asyncio.gather(*(fire(world.start(rule("G4", "p2"))) for _ in range(4)))
    [card] = {run.escalation for run in runs}
    await automation.approve(card, by="first")
    for card_id, person in ((card, " FIRST\u200b"), (card, ""), ("forged", "second")):
        with pytest.raises(ApprovalError):
            await automation.approve(card_id, by=person)
    assert (await fire(automation)).status == "GATE_REQUIRED"
    await automation.approve(card, by="second")
    with pytest.raises(ApprovalError, match="already"):
        await automation.approve(card, by="third")
    assert (await fire(world.start())).status == "EXECUTED"
    assert [e.by for e in await automation.audit() if e.event == "approval"] == ["first", "second"]


@pytest.mark.parametrize("ending", ["edit", "edit and revert", "expire", "revoke"])
async def test_grant_ends(world, ending):
    automation = world.start(rule("G4", "p2"))
    await grant(automation)
    if "edit" in ending:
        automation = world.start(rule("G4", "p2", room="*"))
        await automation.rules()
    if "revert" in ending:
        automation = world.start(rule("G4", "p2"))
    if ending == "revoke":
        await automation.revoke("r", by="first")
    world.now += 91 * 86_400 * (ending == "expire")
    assert (await fire(automation)).status == "GATE_REQUIRED"
    assert world.ran == []


@pytest.mark.parametrize(("action", "people"), [("p2", ["first"]), ("p3", ["first", "second"])])
async def test_staged_action_runs_once_if_confirmed_in_time(world, action, people):
    automation = world.start(rule("G2", action))
    confirmed, rejected, late = [await fire(automation) for _ in range(3)]
    for person in people:
        assert world.ran == []
        await automation.approve(confirmed.card, by=person)
    await automation.reject(rejected.card, by="first")
    world.now += 301
    for run in (confirmed, rejected, late):
        with pytest.raises(ApprovalError):
            await automation.approve(run.card, by="third")
    await automation.tick()
    assert world.ran == [confirmed.id]
    results = {entry.run.id: entry.run.status for entry in await automation.audit() if entry.run}
    assert list(results.values()) == ["EXECUTED", "CANCELLED", "CANCELLED"]


async def test_failing_handlers_harm_no_other_rule(world):
    automation = world.start(*(rule(action=name, id=name) for name in ("raises", "hangs", "p1")))
    automation.register("raises", lambda _: 1 / 0, power="P1")
    automation.register("hangs", lambda _: asyncio.Event().wait(), power="P1", timeout=0.3)
    runs = await automation.fire("out-1", EVENT)
    assert [run.status for run in runs] == ["FAILED", "FAILED", "EXECUTED"]


async def test_threshold_fires_on_crossing_even_across_restarts(world):
    watch = rule(trigger={"kind": "threshold", "metric": "m", "op": ">=", "value": 5})
    readings = [
        {"m": 1},
        {"m": 5},
        {"m": 9},
        {"other": 0},
        {"m": None},
        {"m": 9},
        {"m": 4},
        {"m": 6},
    ]
    fired = [len(await world.start(watch).observe("out-1", reading)) for reading in readings]
    assert fired == [0, 1, 0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("trigger", "expected"),
    [
        ({"every": 3600}, [1, 0, 0, 1, 0]),
        ({"cron": "30 2 * * *", "timezone": "Europe/Paris"}, [0, 1, 0, 1, 0]),
    ],
)
async def test_schedule_fires_once_among_workers(world, trigger, expected):
    # 02:30 comes twice on this night.
    world.now = datetime.fromisoformat("2026-10-25T02:29:00+02:00").timestamp()
    scheduled, fired = rule(trigger={"kind": "schedule", **trigger}), []
    for step in (0, 60, 3500 if "every" in trigger else 3660, 9 * 86_400, 0):
        world.now += step
        ticks = await asyncio.gather(*(world.start(scheduled).tick() for _ in range(3)))
        fired.append(sum(map(len, ticks)))
    assert fired == expected


@pytest.mark.parametrize("target", ["r", None])
async def test_pause_covers_ticks_events_and_metrics(world, target):
    metric = {"kind": "threshold", "metric": "m", "op": ">", "value": 0}
    for trigger in (rule()["trigger"], metric, {"kind": "schedule", "every": 1}):
        automation = world.start(rule(trigger=trigger))
        for change, count in ((automation.pause, 0), (automation.resume, 1)):
            await change(target)
            runs = await automation.fire("out-1", EVENT) + await automation.tick()
            assert len(runs + await automation.observe("out-1", {"m": 1})) == count


async def test_replay_passes_todays_gates(world):
    first = await fire(world.start(rule("G2")))
    automation = world.start(rule("G0"))
    again = await automation.replay(first.id)
    assert (again.status, again.replay_of, again.trigger) == ("PROPOSED", first.id, first.trigger)
    assert (await automation.audit(1))[0].event == "replay"
    with pytest.raises(ValueError, match="no run"):
        await automation.replay("unknown")


async def test_retention(world):
    automation = world.start(rule(), retention_days=1)
    await fire(automation)
    world.now += 2 * 86_400
    kept = await fire(automation)
    await automation.tick()
    assert [entry.run.id for entry in await automation.audit()] == [kept.id]


async def test_export_and_import(world, tmp_path, caplog):
    automation = world.start(rule("G4", "p2"))
    await grant(automation)
    await automation.export_state(path := tmp_path / "state.json")
    copy = world.start(store=":memory:")
    assert await copy.import_state(tmp_path / "missing.json") == 0
    assert await copy.import_state(path) > 0 == await copy.import_state(path)
    assert await copy.audit() == await automation.audit()
    assert (await fire(copy)).status == "GATE_REQUIRED"
    for number, use in enumerate((copy.import_state, copy.export_state), 1):
        path.write_text("{ precious")
        await use(path)
        assert (tmp_path / f"state.json.corrupt-{number}").read_text() == "{ precious"
    assert "corrupt" in caplog.text


@pytest.mark.parametrize(
    ("statuses", "result"), [([500, 200], "EXECUTED"), ([503] * 3, "FAILED"), ([404], "FAILED")]
)
async def test_webhook_is_signed_and_its_retries_bounded(monkeypatch, statuses, result):
    received = []

    async def hook(request):
        received.append((await request.read(), request.headers["X-Pickup-Signature"]))
        return web.Response(status=statuses[len(received) - 1])

    monkeypatch.setenv("PICKUP_WEBHOOK_SECRET", "key")
    monkeypatch.setattr("livekit.plugins.pickup.automation.actions._PAUSES", (0, 0, None))
    app = web.Application()
    app.router.add_post("/", hook)
    async with TestServer(app, host="127.0.0.1") as server:
        notify = rule(action="notify", params={"url": str(server.make_url("/"))})
        run = await fire(pickup.Automation([notify], store=":memory:"))
    assert (run.status, len(received)) == (result, len(statuses))
    body, signature = received[0]
    assert signature == f"sha256={hmac.new(b'key', body, hashlib.sha256).hexdigest()}"
    assert json.loads(body)["run_id"] == run.id
