import pytest
from hypothesis import given
from hypothesis import strategies as st

from livekit.plugins.pickup.routing import (
    CONTEXT_BUDGET,
    NEVER_NONE,
    BudgetConfig,
    BudgetGuard,
    Scene,
    Tier,
    build_router,
    condense,
    floor_for,
    is_model_scene,
)

MODELS = (Tier.HIGH, Tier.STANDARD, Tier.LOW)


def router(used=0, tiers=MODELS):
    built = build_router(providers={tier: tier.value if tier in tiers else None for tier in MODELS})
    built.guard = BudgetGuard(BudgetConfig(1000), today="2026-01-01")
    built.guard.record(used, "setup")
    return built


@pytest.mark.parametrize(
    ("scenes", "tier", "floor"),
    [
        ("tick filler reach_out avatar_drive", "none", "none"),
        ("memory_gist fact_extract life_event", "low", "none"),
        ("speculative_second", "standard", "none"),
        ("amd", "standard", "low"),
        ("dialogue_main proactive_message", "high", "low"),
        ("crisis", "high", "high"),
    ],
)
def test_table(scenes, tier, floor):
    for scene in map(Scene, scenes.split()):
        free, tight = router().route(scene), router(950).route(scene)
        assert (free.effective, free.degraded, free.is_rule_based) == (tier, False, tier == "none")
        assert (free.context_budget, scene.value in str(free)) == (CONTEXT_BUDGET[Tier(tier)], True)
        assert tight.effective == floor_for(scene) == floor
        assert ("budget" in (tight.degraded_reason or "")) is (tier != floor)
        assert (is_model_scene(scene), scene in NEVER_NONE) == (tier != "none", floor != "none")


def test_request_that_does_not_fit_drops_one_rung():
    assert router(900).route(Scene.DIALOGUE_MAIN, 100).effective is Tier.HIGH
    assert router(900).route(Scene.DIALOGUE_MAIN, 10**6).effective is Tier.STANDARD


@pytest.mark.parametrize(
    ("tiers", "used", "scene", "expected"),
    [
        ([Tier.LOW], 0, "dialogue_main", "low"),
        ([Tier.HIGH], 0, "amd", "high"),
        ([Tier.HIGH, Tier.STANDARD], 990, "dialogue_main", "standard"),
        ([Tier.HIGH], 0, "fact_extract", "none"),
        ([Tier.STANDARD, Tier.LOW], 990, "crisis", "standard"),
    ],
)
def test_missing_provider(tiers, used, scene, expected, caplog):
    decision = router(used, tiers).route(scene)
    assert (decision.effective, decision.degraded) == (expected, True)
    assert ("no high tier" in caplog.text) is (Tier.HIGH not in tiers)


@given(
    st.integers(0, 1200),
    st.integers(0, 1200),
    st.sampled_from(Scene),
    st.sets(st.sampled_from(MODELS)),
)
def test_a_store_reserves_exactly_when_the_request_is_not_skipped(used, estimate, scene, tiers):
    built = router(used, tiers)
    assert built.route(scene, estimate).is_rule_based is (
        used >= built.skipped_from(scene, estimate)
    )


def test_guard_counts_and_rolls_over_in_its_zone():
    now = [1767301140.0]  # 23:59 in Nairobi
    config = BudgetConfig(1000, warn_ratio=0.9, hard_stop_ratio=0.5, timezone="Africa/Nairobi")
    guard = BudgetGuard(config, clock=lambda: now[0])
    guard.record(100, Scene.AMD)
    guard.record_usage({"prompt_tokens": 400, "completion_tokens": 100}, "mine")
    assert (guard.used, guard.remaining(), guard.is_warning(), guard.is_tight()) == (
        600,
        400,
        False,
        True,
    )
    assert repr(guard.top_scenes()) == "[('mine', 500), ('amd', 100)]"
    assert "600" in guard.summary()
    with pytest.raises(ValueError, match="tokens"):
        guard.record(-1, "mine")
    now[0] += 61
    assert (guard.used, guard.today) == (0, "2026-01-02")


def test_condense():
    assert condense(["a", "b"]) == ["a", "b"]
    assert condense(list("abcde")) == ["2 earlier: a; b", "c", "d", "e"]
