import pytest

from livekit.plugins.pickup.offline.labels import read_labels


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "file,label\né.wav,human\nsub/b.wav,machine-vm",
        "Our calls; March\r\n\r\n Label ; FILE \r\nHuman ; é.wav\r\n;\r\nMACHINE_VM;sub\\b.wav\r\n",
        'note\tfile\tAnsweredBy\r"a,b"\té.wav\thuman\r\tSUB/B.WAV\tmachine_end_beep\r',
    ],
)
def test_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/b.wav").touch()
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    assert [(call.path, call.label) for call in read_labels(tmp_path / "labels.csv")] == [
        (tmp_path / "é.wav", "human"),
        (tmp_path / "sub/b.wav", "machine-vm"),
    ]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("a.wav,human", "no header"),
        ("file,label\n\na.wav,robot", "line 3.*robot"),
        ("file,label", "0 calls"),
    ],
)
def test_mistakes(tmp_path, text, named):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(ValueError, match=named):
        read_labels(tmp_path / "labels.csv")
