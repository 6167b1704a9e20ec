import math

from hypothesis import given, settings
from hypothesis import strategies as st
from kit import SCREENER, VOICEMAIL

from livekit.plugins.pickup.amd import AMDCategory, AMDPredictionEvent, Trace, read_greeting
from livekit.plugins.pickup.amd import events as ev
from livekit.plugins.pickup.amd.detector import Detector
from livekit.plugins.pickup.amd.thresholds import Thresholds

TEXTS = ["Hello?", "Hi, it's Sam.", VOICEMAIL, SCREENER, "Please hold.", "Press one.", "zzz", ""]
KINDS = ["onset", "beep", "possible_beep", "sit", "fax", "busy", "ringback", "other"]
EVENTS = st.one_of(
    st.sampled_from([ev.SpeechStarted(), ev.EndOfTurn(), ev.NotSpeech(), ev.StartTimeout()]),
    st.builds(ev.SpeechEnded, st.floats(0, 2)),
    st.builds(ev.Words, st.sampled_from(TEXTS), st.booleans()),
    st.builds(ev.Tone, st.sampled_from(KINDS), st.floats(0.1, 2), st.floats(0, 1)),
    st.builds(ev.Answer, st.sampled_from(TEXTS), st.sampled_from(AMDCategory), st.floats(0, 99)),
)


@settings(max_examples=1500)
@given(st.lists(st.tuples(st.floats(0, 4), EVENTS), max_size=25), st.booleans(), st.booleans())
def test_every_call_ends_in_a_verdict_in_bounded_time(steps, patient, reads):
    now, events = 0.0, [(0.0, ev.Listen())]
    for pause, event in steps:
        events.append((now := now + pause, event))
    detector = Detector(Thresholds(wait_until_finished=patient), read_greeting if reads else None)
    run = list(Trace(tuple(events)).run(detector))
    found = [o.category for *_, out in run for o in out if isinstance(o, AMDPredictionEvent)]
    assert found
    assert AMDCategory.UNCERTAIN not in found[1:]
    assert detector.finished
    assert detector.next_deadline() == math.inf
    assert run[-1][0] <= 165


def said(start, end, text):
    return [(start, ev.SpeechStarted()), (end, ev.SpeechEnded()), (end + 0.2, ev.Words(text))]


def last(*events):
    return Trace(((0.0, ev.Listen()), *events)).replay().category


def test_human_is_final_after_a_second_human_turn():
    assert last(*said(0, 1, "Hello?"), *said(3, 6, VOICEMAIL)) == "machine-vm"
    assert (
        last(*said(0, 1, "Hello?"), *said(3, 4, "Who's this?"), *said(6, 9, VOICEMAIL)) == "human"
    )
    assert last(*said(0, 1, "Hello?"), *said(22, 25, VOICEMAIL)) == "human"


def test_tones_do_not_overrule_a_person():
    for kind in ("beep", "possible_beep", "busy", "sit"):
        assert last(*said(0, 1, "Hello?"), (4, ev.Tone(kind, 0.5))) == "human"
    assert last(*said(0, 1, "Hold out."), (4, ev.Tone("busy", 0.5))) == "uncertain"
    assert last(*said(0, 1, "Hi, it's Sam."), (4, ev.Tone("beep", 0.5))) == "machine-vm"


def test_beep_that_beats_a_screeners_transcript():
    speech = [(0, ev.SpeechStarted()), (4, ev.SpeechEnded()), (4.4, ev.Tone("beep", 0.3))]
    for late in (4.6, 5.5):
        assert last(*speech, (late, ev.Words(SCREENER))) == "machine-screening"


def test_pickup_in_the_middle_of_a_greeting():
    assert last(*said(0, 3, VOICEMAIL), *said(3.4, 4, "Hello?")) == "human"
