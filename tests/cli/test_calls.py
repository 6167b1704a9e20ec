import csv
import shutil

import av
import numpy as np
import pytest
from kit import CALLS, VOICEMAIL, cli, recording, write_trace, write_wav


def test_detect_gets_the_examples_right_and_goes_on_after_a_bad_file(capsys, tmp_path):
    with open(CALLS / "labels.csv") as file:
        labels = {str(CALLS / row["file"]): row["label"] for row in csv.DictReader(file)}
    (bad := tmp_path / "bad.wav").write_bytes(b"RIFF not really")
    empty = write_wav(tmp_path / "empty.wav", [])
    code, rows, err = cli(
        capsys, "detect", bad, tmp_path / "none.wav", empty, tmp_path, *labels, "--json"
    )
    assert {row["file"]: row["category"] for row in rows} == labels
    assert (code, len([line for line in err.splitlines() if line.startswith("pickup:")])) == (1, 4)
    mailbox = next(row for row in rows if row["file"].endswith("voicemail.wav"))
    end = len(recording("voicemail.wav")) / 16000 - 0.6
    assert mailbox["beep_at"] == pytest.approx(end, abs=0.03)
    assert 0 < mailbox["decided_at"] - end < 0.15
    assert "leave a message" in mailbox["transcript"]


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.wav", "pcm_mulaw", 8000),
        ("a.wav", "pcm_alaw", 8000),
        ("a.wav", "pcm_s24le", 96000),
        ("a.mp3", "mp3", 44100),
        ("a.ogg", "libopus", 48000),
        ("a.flac", "flac", 11025),
    ],
)
def test_formats(capsys, tmp_path, name, codec, rate):
    frame = av.AudioFrame.from_ndarray(recording("fax.wav")[None], format="s16", layout="mono")
    frame.sample_rate = 16000
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    assert cli(capsys, "detect", tmp_path / name, "--json")[1][0]["category"] == "machine-fax"


def test_stereo_and_flags(capsys, tmp_path):
    fax = recording("fax.wav")
    path = write_wav(tmp_path / "stereo.wav", np.stack([fax * 0, fax], axis=1), 16000)
    _, [row], err = cli(capsys, "detect", path, "--json")
    assert (row["category"], "channel 1" in err) == ("machine-fax", True)
    _, [row], _ = cli(capsys, "detect", path, "--json", "--channel", 0, "--no-speech-threshold", 7)
    assert (row["reason"], row["decided_at"]) == ("no_speech_timeout", 7)
    for flag, value, named in (("--channel", 2, "no channel 2"), ("--timeout", -1, "timeout")):
        code, _, err = cli(capsys, "detect", path, flag, value)
        assert (code, named in err) == (1, True)


def test_eval_on_folders_with_a_cache(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    for label in ("human", "Machine_Start", "fax"):
        (tmp_path / label).mkdir()
    shutil.copy(CALLS / "fax.wav", tmp_path / "fax")
    write_trace(tmp_path / "human/a.json", "Hello?")
    write_trace(tmp_path / "human/b.json", VOICEMAIL)
    write_trace(tmp_path / "Machine_Start/c.json", "For sales press one.")
    code, [result], _ = cli(capsys, "eval", tmp_path, "--json")
    assert (code, result["calls"], result["accuracy"]) == (0, 4, 0.75)
    assert result["accuracy_interval"] == pytest.approx([0.30, 0.95], abs=0.01)
    assert result["confusion"]["human"] == {"human": 1, "machine-vm": 1}
    assert (result["people_taken_for_machines"], result["wait_for_people"]["max"]) == (1, 0.5)
    monkeypatch.setattr("livekit.plugins.pickup.offline.listen.listen", None)
    assert "  accuracy: 75.0% (95% interval 30.1% to 95.4%)" in cli(capsys, "eval", tmp_path)[1]


def test_tune_learns_a_slow_stt_or_says_that_it_cannot_tell(capsys, tmp_path):
    for label in ("human", "machine-vm"):
        (tmp_path / label).mkdir()
    for number in range(18):
        if number == 5:
            assert "Too few calls" in cli(capsys, "tune", tmp_path)[1][0]
        write_trace(tmp_path / f"human/{number}.json", "Hello?", 0.5, stt_delay=0.7)
        write_trace(tmp_path / f"machine-vm/{number}.json", VOICEMAIL, 2.2, stt_delay=0.7)
    _, [result], _ = cli(capsys, "tune", tmp_path, "--json")
    before, after = result["held_out"].values()
    assert (before["machines_spoken_to"], after["machines_spoken_to"], after["calls"]) == (6, 0, 12)
    assert "human_speech_threshold=1.0" in cli(capsys, "tune", tmp_path)[1][-1]


def test_report_in_a_browser(capsys, tmp_path):
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not installed, so the report was not opened")
    from playwright.sync_api import sync_playwright

    hostile = "<img src=x onerror=document.title=1>"
    write_trace(tmp_path / f"{hostile}.json", "Hello? </li><script>document.title=1</script>")
    (tmp_path / "labels.csv").write_text(
        f"file,label\n{CALLS}/voicemail.wav,machine-vm\n{hostile}.json,fax\n"
    )
    cli(capsys, "eval", tmp_path / "labels.csv", "--report", tmp_path / "out.html")
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=flags).new_page()
        fetched = []
        page.on("request", lambda request: fetched.append(request.url.split(":")[0]))
        page.goto((tmp_path / "out.html").as_uri())
        assert page.locator("h2").first.inner_text() == f"{hostile}.json"
        assert "<script>" in page.locator("li").first.inner_text()
        assert (page.title(), page.locator("img, script").count()) == ("Who picked up", 0)
        assert {"beep", "long_speech"} <= set(page.locator(".tone, .timer").all_inner_texts())
        play = "async a => { a.muted = true; await a.play(); return a.duration }"
        assert page.locator("audio").evaluate(play) > 5
        assert set(fetched) <= {"file", "data"}


def test_wav_with_a_latin_1_tag_and_a_cut_end(capsys, tmp_path):
    data, tag = (CALLS / "fax.wav").read_bytes(), b"LIST\x12\0\0\0INFOINAM\x06\0\0\0Caf\xe9!\0"
    (tmp_path / "a.wav").write_bytes(data[:36] + tag + data[36:-7001])
    assert cli(capsys, "detect", tmp_path / "a.wav", "--json")[1][0]["category"] == "machine-fax"
