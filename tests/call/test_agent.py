import pytest
from kit import VOICEMAIL, detecting, make_router, running, says, texts, tool_call

from livekit.agents import Agent, function_tool
from livekit.plugins import pickup
from livekit.plugins.pickup.fake_llm import FakeLLM, FakeLLMResponse, Pause, Speech, WaitForAgent
from livekit.plugins.pickup.routing.lead import NOTE
from livekit.plugins.pickup.routing.llm import CRISIS_LINE, FALLBACK_LINE

pytestmark = pytest.mark.virtual_time

ASK = Speech("What about Friday?", 1)


def agent(**options):
    return pickup.RoutedAgent(instructions="Be brief.", fillers=["Okay."], **options)


def slow(**options):
    tiers = {"high": says("Friday works.", 2, model="high")}
    tiers["standard"] = says("I see. It costs 5 dollars.", 0.25, model="standard")
    router, tiers = make_router(**tiers | options)
    scenes = []
    router.on("route_decision", lambda decision: scenes.append(decision.scene))
    return router, tiers, scenes


async def test_slow_turn_has_three_parts_and_counts_each_token_once():
    router, tiers, scenes = slow()
    async with running([ASK], agent=agent(), llm=router) as call:
        await call.until(6)
        usage = {
            u.model: u.input_tokens + u.output_tokens
            for u in call.session.usage.model_usage
            if u.type == "llm_usage"
        }
        assert texts(call.session.history, "assistant") == ["Okay. I see. Friday works."]
    async with running([ASK], llm=says("Friday works.", 2)) as bare:
        await bare.until(6)
    assert [u.text for u in call.heard] == ["Okay.", "I see.", "Friday works."]
    assert (call.heard[0].start - 1, bare.heard[0].start - 1) == pytest.approx((0.9, 2.3), abs=0.01)
    assert call.heard[2].start == pytest.approx(bare.heard[0].start, abs=0.02)
    assert scenes == ["dialogue_main", "filler", "speculative_second"]
    [main], [second] = tiers.high.requests, tiers.standard.requests
    assert texts(main.chat_ctx)[-2:] == [ASK.text, NOTE]
    assert usage == {"high": main.usage.total_tokens, "standard": second.usage.total_tokens}
    assert router.guard.used == sum(usage.values())


@pytest.mark.parametrize(
    ("options", "heard"),
    [
        ({"high": says("Friday works.", 0.5)}, []),
        ({"standard": says("Late.", 3)}, ["Okay."]),
        ({"standard": FakeLLM(fail=True), "low": None}, ["Okay."]),
    ],
    ids=["fast main", "late second", "failed second"],
)
async def test_lead_gives_way(options, heard):
    router, _, _ = slow(**options)
    errors = []
    async with running([ASK], agent=agent(), llm=router) as call:
        call.session.on("error", errors.append)
        await call.until(8)
    assert ([u.text for u in call.heard], errors) == ([*heard, "Friday works."], [])


async def test_barge_in_cancels_every_stream_and_settles_on_an_estimate():
    router, tiers, _ = slow(high=says("Never.", 4), standard=says("Never.", 4))
    async with running([ASK, Pause(1.5), Speech("Wait.", 1)], agent=agent(), llm=router) as call:
        await call.until(4.2)
        assert [t.strip() for t in texts(call.session.history, "assistant")] == ["Okay."]
        await call.until(7)
    assert (tiers.high.requests[0].usage, tiers.standard.requests[0].usage) == (None, None)
    assert router.core.ledger.committed == router.guard.used > 0


async def test_no_lead_for_an_opener_or_after_a_tool():
    @function_tool
    async def look():
        """Look it up."""
        return "found"

    script = [FakeLLMResponse(ASK.text, ttft=0.1, tool_calls=[tool_call("look")])]
    router, _, scenes = slow(high=FakeLLM(script, default=FakeLLMResponse(content="Slow.", ttft=2)))
    async with running([WaitForAgent(), ASK], agent=agent(tools=[look]), llm=router) as call:
        call.session.generate_reply(instructions="Greet.")
        await call.until(12)
    assert [u.text for u in call.heard] == ["Slow.", "Slow."]
    assert scenes == ["proactive_message", "dialogue_main", "dialogue_main"]


async def test_no_lead_on_the_held_turn_or_to_a_menu():
    router, _, _ = slow()
    steps = [Speech("Hello?"), WaitForAgent(), ASK]
    async with detecting(steps, agent=agent(), session={"llm": router}) as call:
        await call.until(14)
    assert [u.text for u in call.heard][:2] == ["Friday works.", "Okay."]
    steps = [Speech("For sales press one."), WaitForAgent(), Speech("Now press two.")]
    async with detecting(steps, agent=agent(), session={"llm": router}) as call:
        await call.until(16)
    assert [u.text for u in call.heard] == ["Friday works."] * 2


async def test_fillers_vary():
    router, _, _ = slow()

    class Mine(pickup.RoutedAgentMixin, Agent):
        second_segment = False

    async with running([ASK, Pause(5)] * 5, agent=Mine(instructions=""), llm=router) as call:
        await call.callee.finished.wait()
    fillers = [u.text for u in call.heard[::2]]
    assert len(fillers) == 5
    assert all(map(str.__ne__, fillers, fillers[1:]))


@pytest.mark.parametrize("make", [agent, lambda: Agent(instructions="")])
async def test_crisis_has_no_lead_raises_one_event_and_survives_a_handoff(make):
    router, _, scenes = slow(daily_tokens=1)
    steps = [Speech("It is a crisis."), WaitForAgent()] * 2 + [Pause(2), ASK]
    events = []
    async with running(steps, agent=make(), llm=router) as call:
        pickup.watch(call.session).on("crisis", events.append)
        await call.until(12)
        call.session.update_agent(make())
        await call.until(20)
    assert [u.text for u in call.heard] == ["Friday works."] * 3
    assert (set(scenes), len(events)) == ({"crisis"}, 1)
    async with running([ASK], agent=make(), llm=router) as other:
        await other.until(4)
    assert [u.text for u in other.heard] == ["From low."]


@pytest.mark.parametrize(
    ("words", "score"), [(f"In a crisis dial 911. {VOICEMAIL}", 1.0), ("A mild crisis.", 0.7)]
)
async def test_no_event_for_a_machine_or_a_low_score(words, score):
    router, _, _ = slow(crisis_detector=lambda text: score)
    events = []
    async with detecting([Speech(words, 3)], agent=agent(), session={"llm": router}) as call:
        pickup.watch(call.session).on("crisis", events.append)
        await call.until(12)
        assert events == []
        pickup.watch(call.session).mark_crisis()
        assert [event.item_id for event in events] == [None]


async def test_failing_high_tier_in_a_crisis_is_never_silence():
    router, tiers, _ = slow(high=FakeLLM(fail=True))
    async with running([Speech("A crisis.", 1)], agent=agent(), llm=router) as call:
        await call.until(12)
    assert [u.text for u in call.heard] == [CRISIS_LINE]
    assert call.heard[0].start < 2
    assert (len(tiers.high.requests), tiers.standard.requests, tiers.low.requests) == (3, [], [])


async def test_every_tier_failing_never_ends_the_call():
    router, _, _ = slow(**{tier: FakeLLM(fail=True) for tier in ("high", "standard", "low")})
    errors = []
    async with running([ASK, WaitForAgent()] * 6, agent=agent(), llm=router) as call:
        call.session.on("error", errors.append)
        await call.callee.finished.wait()
    assert [u.text for u in call.heard] == [FALLBACK_LINE] * 6
    assert len(errors) == 6
