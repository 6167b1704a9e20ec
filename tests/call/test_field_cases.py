"""Faults that users of some detector reported, each rebuilt as a timeline."""

import asyncio
from types import SimpleNamespace

import pytest
from kit import (
    MESSAGE,
    REPLY,
    SCREENER,
    VOICEMAIL,
    detecting,
    judge,
    recording,
    running,
    says,
    texts,
    tool_call,
)
from realtime import Realtime

from livekit import rtc
from livekit.agents import Agent, AgentSession, function_tool
from livekit.plugins import pickup
from livekit.plugins.pickup.fake_llm import (
    Answer,
    Audio,
    FakeLLM,
    FakeLLMResponse,
    HangUp,
    Pause,
    ScriptedCallee,
    Speech,
    Tone,
    WaitForAgent,
)

pytestmark = pytest.mark.virtual_time

RING = [Tone((440, 480), 2), Pause(4)]


async def test_speech_began_before_listening():
    async with running([Speech("Hello?", 1.5, stt_delay=0.1)]) as call:
        await call.until(1.0)
        async with pickup.AMD(call.session, llm=None) as amd:
            assert (await amd.execute()).is_human
            assert call.callee.now < 2.15


async def test_words_with_no_vad_event():
    async with detecting([Pause(0.2), Speech("Hello", 0.4, vad=False)]) as call:
        await call.until(3)
        assert call.verdicts == [(pytest.approx(1.3, abs=0.05), "human", "greeting")]
        assert [u.text for u in call.heard] == [REPLY]


@pytest.mark.parametrize(("model", "line"), [(says, REPLY), (FakeLLM, "Hello?")])
async def test_person_never_transcribed_is_spoken_to(model, line):
    async with detecting([Pause(0.1), Speech("", 0.4)], session={"llm": model()}) as call:
        await call.until(8)
        assert call.verdicts == [(pytest.approx(1.0, abs=0.05), "human", "short_greeting")]
        assert [u.text for u in call.heard] == [line]
        assert call.heard[0].start < 2.3


@pytest.mark.parametrize(
    "model",
    [lambda: FakeLLM(fail=True), lambda: FakeLLM(hang=True), says, lambda: judge("martian")],
    ids=["raises", "hangs", "prose", "unknown label"],
)
async def test_useless_llm_means_no_dead_air(model):
    async with detecting([Speech("Zorblat frangipane", 1)], llm=model()) as call:
        await call.until(4)
        assert call.verdicts == [(pytest.approx(2.8, abs=0.05), "uncertain", "dead_air")]
        assert call.heard[0].start == pytest.approx(2.8, abs=0.05)


async def test_short_pause_inside_a_greeting():
    steps = [
        Speech("Your call has been forwarded to voicemail.", 2.3, stt_delay=0.7),
        Pause(0.53),
        Speech("The person you are calling is not available. Record your message.", 6.6),
    ]
    async with detecting(steps) as call:
        assert (await call.amd.settled()).category == "machine-vm"
        assert call.heard == []


async def test_late_transcript_ends_as_voicemail():
    async with detecting([Pause(0.2), Speech("Leave me a message.", 1.6, stt_delay=1)]) as call:
        assert (await call.amd.settled()).category == "machine-vm"
        assert call.heard == []


@pytest.mark.parametrize("vad_wakes_up", [True, False])
@pytest.mark.parametrize("fragment", ["have reached", "Hi, this is"])
async def test_vad_misses_the_start_of_a_greeting(fragment, vad_wakes_up):
    steps = [Speech(fragment, 1, vad=False), Speech("", 2, vad=False)]
    async with detecting([*steps, Speech(VOICEMAIL, 2, vad=vad_wakes_up)]) as call:
        await call.amd.settled()
        assert call.heard == []
        assert call.categories() == ["machine-vm"]


@pytest.mark.parametrize("words", ["", "mumble grumble"])
async def test_unreadable_greeting_then_beep(words):
    async with detecting([Speech(words, 6), Pause(0.6), Tone()]) as call:
        await call.amd.settled()
        assert call.verdicts == [(pytest.approx(7.2, abs=0.06), "machine-vm", "beep")]


async def test_long_ringing_uses_up_no_timer():
    async with detecting([*RING * 5, Answer(), Pause(1), Speech("Hello?", 0.5)]) as call:
        await call.until(34)
        assert call.verdicts == [(pytest.approx(32, abs=0.05), "human", "greeting")]
        assert len(call.heard) == 1


@pytest.mark.parametrize("answered", [True, False])
async def test_greeting_as_early_media(answered):
    steps = [*RING * 2, Speech(VOICEMAIL, 4), Pause(0.5), Tone(), Pause(3), *[Answer()] * answered]
    steps += [Pause(100), Answer()]
    async with detecting(steps, early_media=True) as call:
        assert (await call.amd.execute()).category == "machine-vm"
        assert await call.amd.leave_message(MESSAGE) is answered
        assert call.verdicts[0][0] > 16
        assert [round(u.start) for u in call.heard] == [20] * answered


async def test_message_follows_a_late_beep():
    async with detecting([Speech(VOICEMAIL, 6), Pause(2.5), Tone(1000, 0.5)]) as call:
        await call.amd.execute()
        assert await call.amd.leave_message(MESSAGE)
        [message] = call.heard
        assert message.text == MESSAGE
        assert 9.0 < message.start < 9.2


async def test_line_drops_during_the_message():
    async with detecting([Speech(VOICEMAIL, 12), Pause(4), HangUp()]) as call:
        await call.amd.execute()
        assert not await call.amd.leave_message(MESSAGE)
        assert [round(u.start) for u in call.heard] == [15]
        assert call.amd.outcome()["message_delivered"] is False


@pytest.mark.parametrize("beep", [[], [Pause(0.3), Tone()]])
@pytest.mark.parametrize(
    ("words", "category", "last"), [("Hello?", "human", REPLY), (VOICEMAIL, "machine-vm", MESSAGE)]
)
async def test_screener_then_whatever_follows(words, category, last, beep):
    steps = [Speech(SCREENER, 4), *beep, WaitForAgent(), Speech("Thanks. Please stay on the line.")]
    steps += [Pause(13), Speech(words)]
    async with detecting(steps, screener_reply="It's the clinic.") as call:
        assert await call.amd.leave_message(MESSAGE) is (category == "machine-vm")
        await call.until(40)
        assert call.categories() == ["machine-screening", category]
        assert [u.text for u in call.heard] == ["It's the clinic.", last]


async def test_endless_hold():
    notice = [Speech("Your call is important to us. Please hold.", 3), Pause(3)]
    model = says()
    async with detecting(notice * 30, session={"llm": model}) as call:
        verdict = await call.amd.execute()
        assert (verdict.category, verdict.reason) == ("wait", "hold_timeout")
        assert call.callee.now == pytest.approx(120, abs=0.1)
        assert call.heard == []
        assert model.requests == []


async def test_long_menu_and_its_silence(monkeypatch):
    pressed = []

    async def publish_dtmf(code, digit):
        pressed.append(digit)

    room = SimpleNamespace(local_participant=SimpleNamespace(publish_dtmf=publish_dtmf))
    monkeypatch.setattr(
        "livekit.agents.beta.tools.send_dtmf.get_job_context", lambda: SimpleNamespace(room=room)
    )

    def press(chat):
        if chat.items[-1].type != "function_call_output":
            return FakeLLMResponse(
                ttft=0.3, tool_calls=[tool_call("send_dtmf_events", events=["2"])]
            )
        return None

    steps = [Speech("For sales press one. For billing press two.", 32), Pause(19)]
    steps += [Speech("To pay a bill press two.", 3), Pause(4)]
    async with detecting(steps, session={"llm": FakeLLM(default=press)}) as call:
        await call.callee.finished.wait()
        assert call.categories() == ["machine-ivr"]
        assert pressed == ["2", "2"]
        assert call.callee.api.requests == []


async def test_second_leg_is_judged_from_its_own_audio(monkeypatch):
    second = ScriptedCallee([Audio(recording("voicemail.wav"))], identity="second")

    class Stream:
        def __aiter__(self):
            return self

        async def __anext__(self):
            return SimpleNamespace(frame=await second.__anext__())

        async def aclose(self):
            pass

    monkeypatch.setattr(rtc.AudioStream, "from_participant", lambda **_: Stream())
    async with running([Pause(1), Speech("Hello, are you there?", 1)]) as call:
        linked = SimpleNamespace(identity="callee")
        room_io = SimpleNamespace(room=second.room, linked_participant=linked)
        monkeypatch.setattr(AgentSession, "room_io", room_io)
        own_stt = second.session().stt
        amd = pickup.AMD(call.session, llm=None, stt=own_stt, participant_identity="second")
        async with amd:
            assert (await amd.settled()).category == "machine-vm"
            assert [(round(u.start), u.text) for u in call.heard] == [(3, REPLY)]


async def test_voicemail_is_known_from_an_interim():
    speech = Speech(VOICEMAIL, 9.4, interims=[(1, "you've"), (3, "please leave a message")])
    async with detecting([speech]) as call:
        await call.until(3.5)
        assert call.categories() == ["machine-vm"]
        await call.amd.execute()
        assert call.callee.now > 9.4
        await call.until(15)
        assert call.heard == []


@pytest.mark.parametrize(("words", "category"), [(VOICEMAIL, "machine-vm"), ("Hello?", "human")])
async def test_realtime_model(words, category):
    model, ran = Realtime(), []

    @function_tool
    async def book():
        """Book it."""
        ran.append(True)

    agent = Agent(instructions="", tools=[book])
    session = {"llm": model, "vad": None, "stt": None, "tts": None, "turn_handling": {}}
    voice = recording("voicemail.wav")[:48000]
    async with detecting([Audio(voice)], agent=agent, session=session) as call:
        await call.until(3.3)
        model.live.reply("The model's own reply.", tool="book")
        await call.until(3.8)
        assert ran == call.heard == []
        model.live.hear(words)
        await call.until(8)
        person = category == "human"
        assert call.categories() == [category]
        assert (
            len(call.heard) == len(ran) == len(texts(call.session.history, "assistant")) == person
        )
        assert await call.amd.leave_message(MESSAGE) is not person


@pytest.mark.parametrize("words", [VOICEMAIL, "Zorblat frangipane"])
@pytest.mark.parametrize("ending", ["close", "hang up", "frames stop"])
async def test_call_ends_with_a_verdict_pending(ending, words, monkeypatch):
    async with detecting([Speech(words, 3)], llm=FakeLLM(hang=True)) as call:
        await call.until(3.6)
        if ending == "close":
            await call.session.aclose()
        elif ending == "hang up":
            call.callee.room.remove("callee")
        else:
            monkeypatch.setattr(ScriptedCallee, "__anext__", lambda _: asyncio.Event().wait())
        verdict = await call.amd.settled()
        await asyncio.sleep(10)
        assert call.categories() == [verdict.category]
        assert verdict.category == ("machine-vm" if words == VOICEMAIL else "uncertain")
        assert call.heard == []
