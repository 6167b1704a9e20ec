import pytest
from hypothesis import given
from hypothesis import strategies as st

from livekit.agents import llm
from livekit.plugins.pickup.meter import (
    Append,
    OtherEvent,
    Replace,
    ShadowPrice,
    ShadowPriceError,
    TokenMeter,
    estimate_tokens,
    fold,
)

ITEM = llm.ChatMessage(role="user", content=["twelve chars"])
CLAIM = ShadowPrice(start=1, end=3, tokens=50)


@pytest.mark.parametrize(
    ("claim", "event", "expected"),
    [
        (None, CLAIM, (0, CLAIM)),
        (CLAIM, Append(item=ITEM), (7, None)),
        (CLAIM, Replace(start=1, end=3, item=ITEM), (-43, None)),
        (CLAIM, Replace(start=1, end=3, item=None), (-50, None)),
        (None, Replace(start=1, end=3, item=ITEM), (0, None)),
        (CLAIM, OtherEvent(), (0, None)),
    ],
)
def test_table(claim, event, expected):
    assert fold(claim, event) == expected


def test_other_range_names_both():
    with pytest.raises(ShadowPriceError, match=r"2-4.*1-3"):
        fold(CLAIM, Replace(start=2, end=4, item=None))


def test_non_latin_text_is_not_undercounted():
    assert estimate_tokens("你好世界" * 25) >= 100
    assert estimate_tokens("привет" * 20) >= 60


ITEMS = st.one_of(
    st.builds(lambda t: llm.ChatMessage(role="user", content=[t]), st.text()),
    st.builds(lambda t: llm.FunctionCall(call_id="1", name="f", arguments=t), st.text()),
    st.builds(lambda t: llm.FunctionCallOutput(call_id="1", output=t, is_error=False), st.text()),
)


@given(st.lists(st.tuples(st.none() | ITEMS, st.booleans(), st.integers(0), st.integers(0))))
def test_total_equals_a_recount_across_checkpoints(steps):
    meter, items = TokenMeter(), []
    for item, append, first, second in steps:
        if item and (append or not items):
            items.append(item)
            meter.apply(Append(item))
        elif items:
            start, end = sorted((first % len(items), second % len(items)))
            meter.apply(ShadowPrice(start, end, sum(map(estimate_tokens, items[start : end + 1]))))
            meter = TokenMeter.restore(meter.checkpoint())
            meter.apply(Replace(start, end, item))
            items[start : end + 1] = [item] if item else []
        assert meter.total == sum(map(estimate_tokens, items))
