import pytest
from kit import ROOT

from livekit.plugins.pickup.amd import GreetingReader, read_greeting
from livekit.plugins.pickup.routing.crisis import plain

LINES = (ROOT / "benchmarks/data/greetings-dev.tsv").read_text("utf-8").splitlines()[1:]
DEV = [line.split("\t")[::2] for line in LINES]


@pytest.mark.parametrize("spelling", [str, str.upper, plain, lambda t: t.replace("'", " ")])
def test_development_sentences_are_right_or_unsure(spelling):
    found = [(label, read_greeting(spelling(text)).category, text) for label, text in DEV]
    assert [row for row in found if row[1] not in (row[0], "uncertain")] == []
    assert sum(label == category for label, category, _ in found) > 0.95 * len(DEV)


def test_no_beginning_of_a_persons_words_is_a_dead_number():
    for label, text in DEV:
        words = text.split()
        for count in range(len(words) if label == "human" else 0):
            assert read_greeting(" ".join(words[:count])).category != "machine-unavailable"


@pytest.mark.parametrize("text", ["", " ", "\0", "你好" * 100_000, "press " * 100_000], ids=len)
def test_odd_text_is_unsure(text):
    assert read_greeting(text).category == "uncertain"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_users_extend_it(tmp_path, encoding):
    path = tmp_path / "nl.txt"
    path.write_text("Machine-VM:\r\n  spreek [een|uw] bericht in\r\n", encoding)
    assert read_greeting("Spreek uw bericht in.").category == "uncertain"
    assert GreetingReader(path)("Spreek uw bericht in.").category == "machine-vm"


@pytest.mark.parametrize(
    "content", ["voicemail:\nhallo", "human:\n(a|b", "human:\n[a]", "same:\na"]
)
def test_mistake_in_a_cue_file_names_its_line(tmp_path, content):
    (path := tmp_path / "mine.txt").write_text(content)
    with pytest.raises(ValueError, match=r"mine\.txt, line 2"):
        GreetingReader(path)
