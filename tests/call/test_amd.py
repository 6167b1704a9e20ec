import asyncio
import gc
import json
import logging
import weakref
from types import SimpleNamespace

import pytest
from kit import (
    CALLS,
    MESSAGE,
    REPLY,
    SCREENER,
    VOICEMAIL,
    detecting,
    judge,
    make_router,
    running,
    says,
    texts,
    tool_call,
)
from outbound_worker import place_call

from livekit import api
from livekit.agents import Agent, function_tool
from livekit.agents.voice.transcription import TranscriptSynchronizer
from livekit.plugins import pickup
from livekit.plugins.pickup.amd import Trace
from livekit.plugins.pickup.fake_llm import (
    Answer,
    FakeLLM,
    FakeLLMResponse,
    Pause,
    ScriptedCallee,
    Speech,
    Tone,
    WaitForAgent,
)

pytestmark = pytest.mark.virtual_time

HELLO = [Pause(0.5), Speech("Hello?", 0.5)]
LONG = " ".join(["word"] * 30)


class Opener(Agent):
    def __init__(self, **options):
        super().__init__(instructions="")
        self.options = options

    async def on_enter(self):
        self.session.say("An opener.", **self.options)


async def test_person_waits_no_longer_than_with_no_amd():
    async with running(HELLO) as bare:
        await bare.until(3)
    async with detecting(HELLO) as call:
        await call.until(3)
    assert call.heard[0].start == pytest.approx(bare.heard[0].start, abs=0.01)


async def test_session_is_as_it_was_once_a_person_is_final():
    async with running([*HELLO, WaitForAgent(), Speech("Yes, speaking.")]) as call:
        session = call.session
        parts = (session.output.audio, session.output.transcription, session.current_agent)
        before = [set(vars(part)) for part in parts], dict(session.options.interruption)
        async with pickup.AMD(session) as amd:
            assert (await amd.settled()).is_human
        assert call.callee.now < 8
        assert session.input.audio is call.callee
        assert ([set(vars(part)) for part in parts], session.options.interruption) == before


@pytest.mark.parametrize(("label", "person"), [("machine-vm", False), ("human", True)])
async def test_held_reply_runs_no_tool_and_leaves_no_trace(label, person):
    ran = []

    @function_tool
    async def book():
        """Book it."""
        ran.append(call.callee.now)

    model = FakeLLM([FakeLLMResponse("Zorblat.", "Booked.", 0.1, tool_calls=[tool_call("book")])])
    options = {"agent": Agent(instructions="", tools=[book]), "session": {"llm": model}}
    async with detecting([Speech("Zorblat.", 1)], llm=judge(label, 1.2), **options) as call:
        await call.until(6)
        assert ran == pytest.approx([2.45] * person, abs=0.06)
        assert call.callee.captions == "Booked." * person
        assert texts(call.session.history) == ["Zorblat.", *["Booked."] * person]


async def test_opener_begun_before_the_amd_is_held_and_dropped():
    async with detecting([Pause(1), Speech(VOICEMAIL, 3)], agent=Opener()) as call:
        await call.amd.execute()
        await call.session.say("After the verdict.")
        assert [u.text for u in call.heard] == ["After the verdict."]


async def test_uninterruptible_opener_plays_once_for_a_person():
    async with detecting(HELLO, agent=Opener(allow_interruptions=False)) as call:
        await call.until(8)
        assert [(round(u.start, 1), u.text) for u in call.heard] == [(1.5, "An opener.")]


async def test_revision_outlives_the_block_and_stops_the_agent():
    steps = [Speech("Hi, it's Sam.", 1), Pause(1.8), Speech("Leave a message.", 0.3), Pause(1)]
    turns = {"turn_detection": "vad", "interruption": {"enabled": False}}
    async with running(steps, llm=says(LONG), turn_handling=turns) as call:
        async with pickup.AMD(call.session, llm=None) as amd:
            assert (await amd.execute()).is_human
        await call.until(8)
        assert amd.verdict.category == "machine-vm"
        assert [(round(u.end, 1), u.interrupted) for u in call.heard] == [(3.3, True)]


async def test_hold_survives_a_handoff():
    async with detecting([Pause(1), Speech(VOICEMAIL, 4)]) as call:
        await call.until(0.5)
        call.session.update_agent(Opener())
        await call.amd.settled()
        assert await call.amd.leave_message(MESSAGE)
        assert [u.text for u in call.heard] == [MESSAGE]


@pytest.mark.parametrize(("probe", "heard"), [("Anyone there?", ["Anyone there?"]), (None, [])])
async def test_silent_line_is_probed_but_never_human(probe, heard):
    async with detecting([], probe=probe) as call:
        await call.amd.settled()
        assert call.verdicts == [(10, "uncertain", "no_speech_timeout")]
        assert [u.text for u in call.heard if 4 <= u.start < 4.3] == heard


async def test_ringing_after_the_answer_is_not_probed_or_timed_out():
    async with detecting([Tone((440, 480), 2), Pause(4)] * 4 + HELLO[1:]) as call:
        await call.until(27)
        assert call.categories() == ["human"]
        assert [u.text for u in call.heard] == [REPLY]


@pytest.mark.parametrize("words", ["Zorblat", ""])
async def test_unreadable_words_after_a_screener_get_a_reply(words):
    async with detecting(
        [Speech(SCREENER, 4), WaitForAgent(), Pause(5), Speech(words, 0.5)]
    ) as call:
        await call.until(25)
        assert call.categories() == ["machine-screening"]
        assert [u.text for u in call.heard[1:]] == [REPLY]


@pytest.mark.parametrize(
    ("rest", "starts"),
    [
        ([], [7]),
        ([Pause(3.5), Tone()], [7, 8.1]),
        ([Pause(5.2), Tone(900, 1)], [7, 10.3]),
        ([Pause(3.4), Speech("Speak after the tone.", 2), Pause(0.5), Tone()], [7, 10.5]),
    ],
    ids=["no beep", "beep cuts in", "beep after the end", "more greeting"],
)
async def test_message_restarts_after_the_beep(rest, starts):
    async with detecting([Speech(VOICEMAIL, 4), *rest]) as call:
        assert await call.amd.leave_message(MESSAGE)
        assert [u.start for u in call.heard] == pytest.approx(starts, abs=0.06)
        assert not call.heard[-1].interrupted
        assert call.callee.now >= 9.99


async def test_message_stops_for_a_person_even_late_in_it():
    steps = [Speech(VOICEMAIL, 3), Pause(0.5), Tone(), Pause(24), Speech("Hello? I'm here.", 1)]
    async with detecting(steps) as call:
        assert not await call.amd.leave_message(LONG * 4)
        await call.until(33)
        assert call.categories() == ["machine-vm", "human"]
        assert call.heard[0].end < 28.2
        assert call.heard[-1].text == REPLY


async def test_message_from_instructions_is_written_while_waiting():
    router, _ = make_router(high=says("Call us.", 2))
    steps = [Speech(VOICEMAIL, 3), Pause(4), Tone()]
    async with detecting(steps, session={"llm": router}, beep_timeout=6) as call:
        await call.amd.execute()
        assert await call.amd.leave_message(instructions="Ask for a call back.")
        assert [(round(u.start, 1), u.text) for u in call.heard] == [(7.6, "Call us.")]
        assert [scene for scene, _ in router.guard.top_scenes()] == ["proactive_message"]


async def test_message_from_a_recording():
    async with detecting([Pause(1), Tone()]) as call:
        with pytest.raises(FileNotFoundError):
            await call.amd.leave_message(audio="missing.wav")
        assert await call.amd.leave_message(audio=CALLS / "fax.wav")
        assert call.heard[0].end - call.heard[0].start == pytest.approx(3.7, abs=0.1)


@pytest.mark.parametrize(
    ("status", "category", "reason"),
    [
        (486, "machine-unavailable", "busy"),
        (603, "uncertain", "declined"),
        (480, "uncertain", "no_answer"),
        (404, "machine-unavailable", "bad_number"),
    ],
)
async def test_worker_maps_an_unanswered_call(status, category, reason, monkeypatch):
    monkeypatch.setenv("SIP_TRUNK_ID", "trunk")
    async with running([Pause(60), Answer()]) as call:
        call.callee.api.sip_status = status
        outcome = await place_call(call.session, call.callee.room, call.callee.api, "+15555550100")
    assert (outcome["category"], outcome["reason"], outcome["answered_at"]) == (
        category,
        reason,
        None,
    )


@pytest.mark.parametrize(
    ("steps", "categories", "delivered"),
    [
        (HELLO, ["human"], False),
        (
            [Speech("Hi, it's Sam."), Pause(1.8), Speech(VOICEMAIL), Pause(1), Tone()],
            ["human", "machine-vm"],
            True,
        ),
        ([Speech(VOICEMAIL), Pause(1), Tone(), Pause(1), *HELLO], ["machine-vm", "human"], False),
        ([Speech("This number is not in service.")], ["machine-unavailable"], False),
    ],
)
async def test_worker_call_logic(steps, categories, delivered, monkeypatch):
    monkeypatch.setenv("SIP_TRUNK_ID", "trunk")
    async with running([Pause(3), Answer(), *steps]) as call:
        outcome = await place_call(call.session, call.callee.room, call.callee.api, "+15555550100")
    outcome = json.loads(json.dumps(outcome))
    assert [verdict["category"] for verdict in outcome["verdicts"]] == categories
    assert outcome["message_delivered"] is delivered
    assert bool(call.callee.room.remote_participants) is (categories[-1] == "human")


async def test_our_own_fault_in_dialling_is_raised():
    with pytest.raises(api.TwirpError):
        async with detecting([Pause(9), Answer()]) as call:
            raise api.TwirpError("unauthenticated", "bad key", status=401)
    assert call.amd.verdict.reason == "dial_failed"


async def test_ringing_for_ever_ends():
    async with detecting([Pause(500), Answer()], ring_timeout=30) as call:
        assert (await call.amd.execute()).reason == "no_answer"


async def test_built_in_arguments_and_the_routers_amd_scene():
    router, _ = make_router(standard=judge("machine-vm"))
    options = {"detection_options": {"machine_silence_threshold": 1.0, "prompt": "Mine."}}
    options |= {"suppress_compatibility_warning": True, "interrupt_on_machine": False, "stt": None}
    async with running([Speech("Zorblat", 1)], llm=router) as call:
        with pytest.raises(TypeError, match="human_silence_treshold"):
            pickup.AMD(call.session, human_silence_treshold=1)
        async with pickup.AMD(call.session, **options) as amd:
            assert (await amd.execute()).delay == pytest.approx(1.0, abs=0.02)
            await call.until(4)
            assert "amd" in dict(router.guard.top_scenes())
            assert [u.text for u in call.heard] == ["From high."]


async def test_failing_session_llm_cannot_end_a_voicemail_call():
    steps = [step for _ in range(6) for step in (Speech("Zorblat", 1), Pause(0.3))]
    broken = FakeLLM(fail=True)
    async with detecting(
        [*steps, Tone()], llm=broken, session={"llm": broken}, reader=None
    ) as call:
        assert await call.amd.leave_message(MESSAGE)


@pytest.mark.parametrize("part", ["call.responder.Responder.step", "amd.turn.Turn.hear"])
async def test_a_fault_of_ours_releases_the_agent(monkeypatch, part):
    async with detecting(HELLO) as call:
        monkeypatch.setattr(f"livekit.plugins.pickup.{part}", lambda *_: 1 / 0)
        assert (await call.amd.execute()).category == "uncertain"
        await call.until(3)
        assert [u.text for u in call.heard] == [REPLY]


async def test_trace_replays_the_call_and_logs_hold_no_words(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "livekit.plugins.pickup")
    path = tmp_path / "call.json"
    async with detecting([Speech("Zorblat", 3)], llm=judge("machine-vm"), trace=path) as call:
        await call.amd.settled()
        await call.amd.hang_up()
        await asyncio.sleep(0)
    replayed = Trace.load(path).replay()
    assert (replayed.category, replayed.reason) == ("machine-vm", "llm")
    assert "Zorblat" not in str([vars(r) for r in caplog.records if "pickup" in r.name])


@pytest.mark.parametrize(
    ("steps", "said"), [(HELLO, REPLY), ([Speech(VOICEMAIL), Pause(1), Tone()], MESSAGE)]
)
async def test_through_the_transcript_synchronizer_that_a_room_adds(steps, said):
    callee = ScriptedCallee([Pause(1), *steps])
    session = callee.session(llm=says())
    output = session.output
    synced = TranscriptSynchronizer(
        next_in_chain_audio=output.audio, next_in_chain_text=output.transcription
    )
    output.audio, output.transcription = synced.audio_output, synced.text_output
    await session.start(Opener())
    async with pickup.AMD(session) as amd:
        await amd.leave_message(MESSAGE)
        await asyncio.sleep(5)
    assert callee.captions.endswith(said)
    assert texts(session.history, "assistant")[-1] == said
    assert said == REPLY or callee.captions == said
    await session.aclose()
    await synced.aclose()


async def test_calls_in_turn_keep_no_session_alive():
    sessions = []
    for _ in range(3):
        async with detecting([Pause(0.5), Tone()]) as call:
            assert await call.amd.leave_message(MESSAGE)
            sessions.append(weakref.ref(call.session))
        await asyncio.sleep(10)
    gc.collect()
    assert sessions[0]() is None


@pytest.mark.parametrize("in_a_job", [True, False])
async def test_hang_up_asks_the_jobs_server_or_else_closes_the_session(in_a_job, monkeypatch):
    async with running([Pause(0.5), Tone()]) as call:
        job = SimpleNamespace(room=call.callee.room, api=call.callee.api) if in_a_job else None
        monkeypatch.setattr("livekit.plugins.pickup.call.leg.get_job_context", lambda **_: job)
        closed = []
        call.session.on("close", closed.append)
        async with pickup.AMD(call.session, participant_identity="callee") as amd:
            await amd.settled()
            await amd.hang_up()
        await asyncio.sleep(1)
        assert (len(call.callee.api.requests), len(closed)) == (in_a_job, not in_a_job)
