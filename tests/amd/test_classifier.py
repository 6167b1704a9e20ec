import asyncio
import dataclasses

import pytest
from kit import VOICEMAIL, judge, texts, tool_call

from livekit.plugins.pickup.amd import AMDClassifier, read_greeting
from livekit.plugins.pickup.fake_llm import FakeLLM, FakeLLMResponse

pytestmark = pytest.mark.virtual_time


class Probe(AMDClassifier):
    def __init__(self, llm=None, **options):
        super().__init__(llm, **options)
        self.loop = asyncio.get_running_loop()
        self.zero, self.seen = self.loop.time(), []
        self.on("amd_prediction", lambda v: self.seen.append((self.now, v.category, v.reason)))
        self.start_listening()
        self.start_detection_timer()

    @property
    def now(self):
        return round(self.loop.time() - self.zero, 2)

    @property
    def due(self):
        return {name: round(at - self.zero, 2) for name, at in self.state.deadlines.items()}

    async def speak(self, seconds, text=None, late=0.0):
        self.on_user_speech_started()
        await asyncio.sleep(seconds + late)
        self.on_user_speech_ended(late)
        if text:
            self.push_text(text)

    async def result(self, after=30):
        await asyncio.sleep(after)
        await self.close()
        return self.seen


@pytest.mark.parametrize(
    "option", [{"timeout": -1}, {"max_dead_air": float("nan")}, {"timeot": 1}, {"timeout": "5"}]
)
async def test_bad_option_is_refused_by_name(option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        AMDClassifier(None, **option)


async def test_short_speech_counts_from_its_true_end():
    probe = Probe()
    assert probe.due == {"no_speech": 10, "detection": 20}
    await probe.speak(1, late=0.2)
    assert probe.state.silence_trigger == "short_speech"
    assert probe.due == {"silence": 1.5, "eot": 4, "detection": 20}
    verdict = await probe.wait()
    assert (verdict.speech_duration, verdict.delay) == pytest.approx((1, 0.5), abs=0.01)
    assert probe.due == {}
    assert await probe.result() == [(1.5, "human", "short_greeting")]


async def test_speech_is_timed_from_its_first_start():
    probe = Probe()
    await probe.speak(1.5)
    await asyncio.sleep(0.3)
    await probe.speak(1)
    assert (probe.state.silence_trigger, probe.due["silence"]) == ("long_speech", 4.3)
    assert await probe.result() == [(4.6, "uncertain", "dead_air")]


async def test_transcript_retags_the_timer_from_the_end_of_speech():
    probe = Probe(FakeLLM())
    await probe.speak(1)
    for text in ("hello", "there"):
        await asyncio.sleep(0.3)
        probe.push_text(text)
        assert (probe.state.silence_trigger, probe.due["silence"]) == ("long_speech", 2.5)
    await asyncio.sleep(1)
    assert (probe.state.silence_reached, probe.state.silence_trigger) == (True, None)
    probe.on_end_of_turn()
    probe.on_user_speech_started()
    assert (probe.state.silence_reached, probe.state.eot_reached) == (False, False)
    assert list(probe.due) == ["detection"]
    with pytest.raises(dataclasses.FrozenInstanceError):
        probe.state.pending = None
    await probe.close()


async def test_newer_transcript_supersedes_the_request():
    def answer(text, label, ttft):
        return FakeLLMResponse(
            text, ttft=ttft, tool_calls=[tool_call("save_prediction", label=label)]
        )

    model = FakeLLM([answer("a", "human", 0.8), answer("a b", "machine-ivr", 0.1)])
    probe = Probe(model)
    await probe.speak(1, "a")
    await asyncio.sleep(0.1)
    probe.push_text("b")
    assert await probe.result() == [(4, "machine-ivr", "llm")]
    assert [texts(request.chat_ctx, "user") for request in model.requests] == [["a"], ["a b"]]


@pytest.mark.parametrize(
    ("label", "turn_ends", "released"),
    [("human", None, 2.5), ("machine-vm", 0.5, 2.5), ("machine-vm", 2, 3), ("machine-vm", None, 4)],
)
async def test_gates(label, turn_ends, released):
    probe = Probe(judge(label))
    await probe.speak(1, "words")
    await asyncio.sleep(0.4)
    assert probe.state.pending.category == label
    assert "detection" in probe.due
    if turn_ends:
        await asyncio.sleep(turn_ends - 0.4)
        probe.on_end_of_turn()
    assert await probe.result() == [(released, label, "llm")]


@pytest.mark.parametrize("patient", [False, True])
async def test_nothing_heard(patient):
    probe = Probe(wait_until_finished=patient)
    assert await probe.result() == [(10, "uncertain", "no_speech_timeout")]


@pytest.mark.parametrize(
    ("label", "patient", "expected"),
    [
        ("machine-vm", False, (20, "machine-vm", "llm")),
        ("uncertain", False, (20, "uncertain", "detection_timeout")),
        ("machine-vm", True, (25, "machine-vm", "llm")),
    ],
)
async def test_timeout(label, patient, expected):
    probe = Probe(judge(label), wait_until_finished=patient)
    probe.on_user_speech_started()
    probe.push_text("words")
    await asyncio.sleep(25)
    probe.on_end_of_turn()
    assert await probe.result() == [expected]


async def test_endless_speech_meets_the_hard_cap():
    probe = Probe(wait_until_finished=True)
    probe.on_user_speech_started()
    assert await probe.result(60) == [(45, "uncertain", "detection_timeout")]


async def test_postponement_is_bounded_and_outranked_by_dead_air():
    calls = [tool_call("postpone_termination", seconds=999)]
    probe = Probe(FakeLLM(default=FakeLLMResponse(tool_calls=calls)))
    await probe.speak(1)
    for _ in range(5):
        probe.push_text("more")
        await asyncio.sleep(0.1)
    assert (probe.state.silence_trigger, probe.due["silence"]) == ("long_speech", 11.2)
    assert await probe.result() == [(2.8, "uncertain", "dead_air")]


async def test_late_answer_revises_dead_air():
    probe = Probe(judge("machine-vm", ttft=2.5))
    await probe.speak(1, "words")
    assert await probe.result() == [(2.8, "uncertain", "dead_air"), (4, "machine-vm", "llm")]


async def test_input_is_ignored_before_listening_and_after_closing():
    model = judge("human")
    classifier = AMDClassifier(model)
    for _ in range(2):
        classifier.on_user_speech_started()
        classifier.on_user_speech_ended(0)
        classifier.push_text("hello")
        assert classifier.state.deadlines == {}
        await classifier.close()
        classifier.start_listening()
    verdict = await classifier.wait()
    assert (verdict.category, verdict.reason, model.requests) == ("uncertain", "closed", [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [("Hello?", (1.5, "human")), ("Hi, it's Sam.", (1.8, "human")), (VOICEMAIL, (4, "machine-vm"))],
)
async def test_confident_reading_needs_no_llm(text, expected):
    model = judge("machine-fax")
    probe = Probe(model, reader=read_greeting)
    await probe.speak(1, text)
    assert await probe.result() == [(*expected, "greeting")]
    assert model.requests == []


async def test_llm_alone_cannot_call_a_few_words_a_dead_number():
    probe = Probe(judge("machine-unavailable"), reader=read_greeting)
    await probe.speak(1, "He's gone.")
    assert await probe.result() == [(2.8, "uncertain", "dead_air")]


async def test_broken_reader_and_listener_do_no_harm():
    probe = Probe(judge("human"), reader=lambda text: 1 / 0)
    probe.on("amd_prediction", lambda verdict: len(1))
    await probe.speak(1, "words")
    assert await probe.result() == [(1.5, "human", "llm")]
