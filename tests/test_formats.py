"""Every stored format opens from its committed sample, and every parser survives fuzzing."""

import contextlib
import json
import shutil
import sqlite3

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from kit import CALLS, SAMPLES, make_router

from livekit.plugins import pickup
from livekit.plugins.pickup.amd import GreetingReader, Trace
from livekit.plugins.pickup.amd.judge import parse_call
from livekit.plugins.pickup.automation.rules import parse_rules
from livekit.plugins.pickup.automation.state import read_export
from livekit.plugins.pickup.files import read_yaml
from livekit.plugins.pickup.meter import Replace, TokenMeter
from livekit.plugins.pickup.offline.audio import read_audio
from livekit.plugins.pickup.offline.labels import read_labels
from livekit.plugins.pickup.routing.config import ModelsFile
from livekit.plugins.pickup.store import open_store

SAMPLE_TIME = 1_767_225_600.0


def test_trace_checkpoint_and_files():
    assert Trace.load(SAMPLES / "trace-v1.json").replay().category == "machine-vm"
    meter = TokenMeter.restore((SAMPLES / "checkpoint-v1.json").read_text())
    assert (meter.apply(Replace(0, 1, None)), meter.total) == (-20, 10)
    assert len(read_yaml(SAMPLES / "rules-v1.yaml", parse_rules)) == 4
    assert read_yaml(SAMPLES / "models-v1.yaml", ModelsFile.parse).budget.daily_tokens == 2_000_000
    assert GreetingReader(SAMPLES / "cues-v1.txt")("spreek uw bericht in").category == "machine-vm"


async def test_export(tmp_path):
    automation = pickup.Automation(store=":memory:")
    await automation.import_state(shutil.copy(SAMPLES / "export-v1.json", tmp_path))
    assert await automation.paused() == {"mark-long-calls"}
    assert (await automation.audit())[0].run.status == "GATE_REQUIRED"


async def test_store(location):
    if location.startswith("redis"):
        import redis

        with redis.Redis.from_url(location) as client:
            for command in json.loads((SAMPLES / "store-v1.redis.json").read_text()):
                client.execute_command(*command)
    else:
        with contextlib.closing(sqlite3.connect(location)) as db:
            db.executescript((SAMPLES / "store-v1.sql").read_text())
    assert open_store(location).spending("default") == [
        ("2026-01-01", "dialogue_main", "high", 13, 3, 0, 0)
    ]
    automation = pickup.Automation(
        SAMPLES / "rules-v1.yaml", store=location, clock=lambda: SAMPLE_TIME
    )
    [run] = await automation.fire("outbound-1", {"source": "amd", "type": "machine-unavailable"})
    assert run.gear == "G4"  # its grant holds
    async with make_router(store=location)[0] as router:
        assert [task.result for task in await router.tasks.results()] == ["moved house"]


def parse_checkpoint(path):
    return TokenMeter.restore(path.read_bytes())


PARSERS = {
    "rules-v1.yaml": lambda path: read_yaml(path, parse_rules),
    "models-v1.yaml": lambda path: read_yaml(path, ModelsFile.parse),
    "trace-v1.json": lambda path: Trace.load(path).replay(),
    "checkpoint-v1.json": parse_checkpoint,
    "export-v1.json": read_export,
}
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=5,
)
fuzz = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])


def result_or_refusal(parse, path):
    try:
        assert parse(path) is not None
    except ValueError as error:
        assert str(error)


@fuzz
@pytest.mark.parametrize("name", PARSERS)
@given(data=st.data())
def test_any_value_in_any_place(name, tmp_path, data):
    node = document = yaml.safe_load((SAMPLES / name).read_text())
    while True:
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (node[key] and isinstance(node[key], dict | list) and data.draw(st.integers(0, 5))):
            break
        node = node[key]
    node[key] = data.draw(VALUES)
    (path := tmp_path / name).write_text(
        (json.dumps if "json" in name else yaml.safe_dump)(document)
    )
    result_or_refusal(PARSERS[name], path)


@fuzz
@pytest.mark.parametrize(
    ("sample", "parse"),
    [
        *((SAMPLES / name, parse) for name, parse in PARSERS.items()),
        (CALLS / "labels.csv", read_labels),
        (CALLS / "fax.wav", read_audio),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
@given(
    at=st.integers(0, 600),
    cut=st.integers(0, 9),
    noise=st.binary(max_size=6) | st.text("!&*[]{}:\"'\n,", max_size=4).map(str.encode),
)
def test_damaged_bytes(sample, parse, tmp_path, at, cut, noise):
    data = sample.read_bytes()[:8000]
    at %= 60 if sample.suffix == ".wav" else len(data)
    (path := tmp_path / sample.name).write_bytes(data[:at] + noise + data[at + cut :])
    result_or_refusal(parse, path)


@given(st.sampled_from(["save_prediction", "postpone_termination"]), VALUES, st.text())
def test_tool_arguments(name, value, text):
    for arguments in (
        json.dumps({"label": value, "seconds": value}),
        json.dumps(value),
        text,
        "[" * 4000,
    ):
        answer = parse_call("question", name, arguments)
        assert answer is None or 0 <= answer.postpone <= 10


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[" * 5000, "nested"),
        (BOMB, "aliases"),
        ("&a [*a]", "aliases"),
        ("#" * 2_000_000, "larger"),
    ],
    ids=["deep", "bomb", "cycle", "large"],
)
def test_yaml_limits(tmp_path, text, named):
    (path := tmp_path / "rules.yaml").write_text(text)
    with pytest.raises(ValueError, match=named):
        pickup.Automation(path)
