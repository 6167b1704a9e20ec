import shutil
import subprocess
import sys
import zipfile

import pytest
from kit import ROOT

FOLDERS = {"plugin": "", "amd": "amd/", "fake_llm": "fake_llm/"}


def python(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True
    ).stdout


def test_wheel_holds_every_source_and_data_file(tmp_path):
    ignore = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignore)
    expected = {
        f"livekit/plugins/pickup/{prefix}{path.relative_to(source / folder).as_posix()}"
        for folder, prefix in FOLDERS.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected


def test_import_registers_the_plugin_and_opens_nothing():
    script = """
import sys, threading, psutil
from livekit.agents import Plugin
import livekit.plugins.silero
me = psutil.Process()
def opened(): return me.open_files(), me.net_connections(), threading.active_count()
before = opened()
import livekit.plugins.pickup.fake_llm
print(opened() == before, Plugin.registered_plugins[-1].package, "pytest" in sys.modules)
"""
    assert python("-c", script).split() == ["True", "livekit.plugins.pickup", "False"]


@pytest.mark.parametrize(
    ("example", "shows"),
    [
        (
            "scripted_call.py",
            ["verdict   human", "speculative_second -> standard", "crisis -> high"],
        ),
        ("rule_gears.py", ["PROPOSED       hung up: False", "EXECUTED       hung up: True"]),
    ],
)
def test_example_runs(example, shows):
    output = python(ROOT / "examples" / example)
    assert [text for text in shows if text not in output] == []
