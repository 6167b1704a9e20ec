import asyncio
import itertools
import logging

import pytest
from kit import ROOT, ask, context, make_router, says, texts

from livekit.agents import APIError, llm
from livekit.plugins import pickup
from livekit.plugins.pickup.fake_llm import FakeLLM
from livekit.plugins.pickup.meter import estimate_tokens
from livekit.plugins.pickup.routing import Tier, crisis, embedding, is_crisis, mark_crisis
from livekit.plugins.pickup.routing.llm import CRISIS_LINE

virtual = pytest.mark.virtual_time


@virtual
@pytest.mark.parametrize("fault", ["fail", "hang"])
async def test_a_tier_falls_one_rung(fault):
    router, tiers = make_router(high=FakeLLM(**{fault: True}))
    events = []
    router.on("degraded", events.append)
    assert await ask(router) == "From standard."
    assert (len(tiers.high.requests), tiers.low.requests) == (1, [])
    assert [(e.decision.effective, bool(e.line)) for e in events] == [("standard", True)]


@virtual
async def test_other_scenes_raise_or_are_skipped():
    router, _ = make_router(low=FakeLLM(fail=True), daily_tokens=1000)
    with pytest.raises(APIError):
        await ask(router.for_scene("fact_extract"))
    router.guard.record(1000)
    assert await ask(router.for_scene("fact_extract")) == await ask(router.for_scene("tick")) == ""
    with pytest.raises(ValueError, match="unknown scene"):
        router.for_scene("nap")


@virtual
async def test_requests_in_flight_count_against_the_budget():
    router, _ = make_router(daily_tokens=200)
    answers = await asyncio.gather(*(ask(router) for _ in range(4)))
    assert sorted(answers) == ["From high.", "From high.", "From low.", "From standard."]
    assert router.core.ledger.committed == router.guard.used


@virtual
async def test_crisis_comes_from_the_context_and_only_in_dialogue():
    router, _ = make_router(daily_tokens=0)
    assert await ask(router, "a crisis", "Oh.", "Anyway") == "From high."
    assert await ask(router, "Hello", "a crisis", "Anyway") == "From low."
    assert await ask(router.for_scene("amd"), "a crisis") == "From low."
    mark_crisis(marked := context("Hello"))
    assert (await router.chat(chat_ctx=marked).collect()).text == "From high."


@virtual
async def test_crisis_tries_its_peers():
    router, _ = make_router(high=FakeLLM(hang=True), crisis_peers=[says("From a peer.")])
    assert await ask(router, "a crisis") == f"{CRISIS_LINE} From a peer."


@virtual
@pytest.mark.parametrize("detector", [lambda text: 1 / 0, asyncio.Event.wait])
async def test_broken_detector_never_means_a_weaker_model(detector):
    async def hangs(text):
        await asyncio.Event().wait()

    chosen = hangs if detector is asyncio.Event.wait else detector
    router, _ = make_router(daily_tokens=0, crisis_detector=chosen)
    assert await ask(router) == "From high."
    await router.aclose()


def test_crisis_model():
    if crisis.load().embed is None:
        pytest.skip("the crisis model is not downloaded")
    lines = (ROOT / "benchmarks/data/crisis-test.tsv").read_text("utf-8").splitlines()
    crises = [line.split("\t")[1] for line in lines if line.startswith("crisis")]
    assert sum(map(is_crisis, crises)) >= 0.9 * len(crises)
    assert is_crisis("I'd like to move my appointment to next week. " * 20 + crises[20])
    greeting = "Our clinic is closed. If you are having chest pain, hang up and dial 911."
    assert not any(map(is_crisis, ["", "Can I pay my bill by card?", greeting]))


def test_phrases_serve_when_the_model_is_missing(monkeypatch, caplog):
    monkeypatch.setattr(embedding, "REVISION", "0" * 40)
    scorer = crisis.Scorer()
    assert "crisis model is missing" in caplog.text
    said = ["I want to kill myself", "no puedo respirar", "je veux mourir", "Er schlägt mich"]
    assert min(map(scorer, [*said, "voglio morire", "quero morrer"])) > 0.9
    assert scorer("I don't want to live in Leeds") == 0


async def long_call(router, turns, *, first="Hello", pause=5, edit=None):
    chat = context()
    for turn in range(turns):
        chat.add_message(role="user", content=first if turn == 0 else f"{turn} " + "word " * 30)
        if turn % 4 == 1:
            chat.items.append(llm.FunctionCall(call_id=str(turn), name="look", arguments="{}"))
            chat.items.append(llm.FunctionCallOutput(call_id=str(turn), output="x", is_error=False))
        before = list(chat.items)
        reply = (await router.chat(chat_ctx=chat).collect()).text
        assert chat.items == before
        chat.add_message(role="assistant", content=reply)
        await asyncio.sleep(pause)
        if edit:
            edit(chat, turn)
    return chat


BUDGETS = {Tier.HIGH: 1000, Tier.STANDARD: 500, Tier.LOW: 2000}


@virtual
@pytest.mark.parametrize("low", [says("The gist."), FakeLLM(fail=True), says("Late.", 4.9), None])
async def test_long_call_stays_within_its_context_budget(low):
    router, tiers = make_router(context_budgets=BUDGETS, low=low)
    sizes = []
    router.on("route_decision", lambda d: d.scene == "crisis" and sizes.append(d.context_tokens))
    await long_call(router, 60, first="a crisis", pause=1)
    sent = [request.chat_ctx for request in tiers.high.requests]
    assert [sum(map(estimate_tokens, chat.items)) for chat in sent] == sizes
    assert max(sizes) <= 1000
    for turn, chat in enumerate(sent):
        assert texts(chat)[0] == "Be brief."
        assert "a crisis" in texts(chat)
        assert turn < 2 or texts(chat, "user")[-2].startswith(f"{turn - 1} ")
        kinds = [item.type for item in chat.items]
        assert kinds.count("function_call") == kinds.count("function_call_output")
    kept = sum(texts(b)[: len(texts(a))] == texts(a) for a, b in itertools.pairwise(sent))
    assert kept >= 50
    assert ("Notes on" in texts(sent[-1])[1]) is bool(low and not low.fail)
    await router.aclose()


@virtual
async def test_meter_follows_edits_and_a_lower_tier_gets_less():
    def edit(chat, turn):
        if turn % 7 == 0:
            chat.items[-3].content = ["edited"]
        if turn == 30:
            chat.truncate(max_items=12)

    router, tiers = make_router(context_budgets=BUDGETS)
    sizes = []
    router.on(
        "route_decision", lambda d: d.scene != "memory_gist" and sizes.append(d.context_tokens)
    )
    chat = await long_call(router, 43, edit=lambda chat, turn: turn % 4 != 1 and edit(chat, turn))
    assert [request.usage.prompt_tokens for request in tiers.high.requests] == sizes
    tiers.high.fail = True
    chat.add_message(role="user", content="word " * 200)
    await router.chat(chat_ctx=chat).collect()
    assert tiers.standard.requests[0].usage.prompt_tokens <= 500
    await router.aclose()


@virtual
async def test_restless_instructions_warn_once(caplog):
    def edit(chat, turn):
        chat.items[0].content = [f"It is turn {turn}."]

    await long_call(make_router()[0], 12, edit=edit)
    assert [r.levelno for r in caplog.records if "prefix" in r.message] == [logging.WARNING]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("routing: {tick: low}", "routing.tick"),
        ("routing: {crisis: standard}", "routing.crisis"),
        ("routing: {crisis: {floor: low}}", "routing.crisis"),
        ("routing: {dialogue_main: {floor: none}}", "routing.dialogue_main"),
        ("routing: {amd: huge}", "routing.amd"),
        ("budget: {daily_token: 5}", "budget.daily_token"),
        ("budget: {timezone: Mars}", "budget.timezone"),
        ("tiers: {low: b}", "'tiers' is given twice"),
    ],
)
def test_bad_config_names_its_key(tmp_path, content, named):
    (path := tmp_path / "models.yaml").write_text(f"tiers: {{high: a}}\n{content}")
    with pytest.raises(ValueError, match=named):
        pickup.RouterLLM.from_config(path)


@virtual
async def test_edit_during_a_summary_discards_it():
    router, tiers = make_router(context_budgets=BUDGETS, low=says("Stale.", 4))
    sizes = []
    router.on(
        "route_decision", lambda d: d.scene != "memory_gist" and sizes.append(d.context_tokens)
    )

    def edit(chat, turn):
        if len(tiers.low.requests) == 1 and tiers.low.requests[0].usage is None:
            chat.items[1].content = ["redacted " * 9]

    await long_call(router, 24, pause=1, edit=edit)
    assert ["redacted" in texts(r.chat_ctx)[1] for r in tiers.low.requests[:2]] == [False, True]
    assert [request.usage.prompt_tokens for request in tiers.high.requests] == sizes
    await router.aclose()
