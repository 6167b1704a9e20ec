"""Every Python block in the manual runs, against a scripted voicemail."""

import ast
import dataclasses
import inspect
import re
import shutil
from types import SimpleNamespace

import pytest
from kit import ROOT, SAMPLES, VOICEMAIL, says

from livekit.agents import NOT_GIVEN, Agent
from livekit.plugins import pickup
from livekit.plugins.pickup.amd.thresholds import Thresholds
from livekit.plugins.pickup.fake_llm import Pause, ScriptedCallee, Speech, Tone

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = {page: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S) for page in PAGES}


@pytest.mark.virtual_time
@pytest.mark.parametrize("page", [p for p in PAGES if BLOCKS[p]], ids=lambda page: page.name)
async def test_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLES / "trace-v1.json", "call.json")
    shutil.copy(ROOT / "examples/rules.yaml", "rules.yaml")
    callee, closers = ScriptedCallee([Speech(VOICEMAIL), Pause(1), Tone()]), []
    session = callee.session(llm=says())
    if page.name not in ("README.md", "testing.md"):  # these start their own
        await session.start(Agent(instructions=""))
    names = {
        "pickup": pickup,
        "Agent": Agent,
        "AgentSession": callee.session,
        "session": session,
        "router": pickup.RouterLLM(high=says()),
        "ctx": SimpleNamespace(
            room=NOT_GIVEN, api=callee.api, add_shutdown_callback=closers.append
        ),
        "request": None,
        "stt": session.stt,
        "tts": session.tts,
        **{tier: says() for tier in ("big", "quick", "small")},
    }
    for block in BLOCKS[page]:
        code = compile(block, page.name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.isawaitable(result := eval(code, names)):
            await result
    for test in [value for name, value in names.items() if name.startswith("test_")]:
        await test()
    for close in (names["session"].aclose, names["router"].aclose, *closers):
        await close()
    leaves_message = '("Please call us back.")' in "".join(BLOCKS[page])
    assert [u.text for u in callee.heard] == ["Please call us back."] * leaves_message


def test_every_threshold_is_documented_with_its_default():
    text = (ROOT / "docs/thresholds.md").read_text("utf-8")
    for field in dataclasses.fields(Thresholds):
        default = "true" if field.name == "wait_until_finished" else f"{field.default:g}"
        assert f"| `{field.name}` | {default} |" in text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
