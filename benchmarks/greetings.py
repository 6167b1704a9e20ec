"""How well, and how fast, greetings are read. Needs Debian's asterisk-core-sounds-{en,es,fr,it}.

With --audio, the announcements are also run as recordings, which needs the -wav packages.
"""

from __future__ import annotations

import functools
import gzip
import random
import sys
from pathlib import Path

from common import percentiles, rows, time_each

from livekit.plugins.pickup.amd import read_greeting
from livekit.plugins.pickup.amd.thresholds import Thresholds
from livekit.plugins.pickup.offline.listen import Listening, load_call
from livekit.plugins.pickup.offline.replay import replay
from livekit.plugins.pickup.routing.crisis import plain

# Model-labelled by each prompt's purpose, which is the same in every language.
ANNOUNCEMENTS = {
    "machine-vm": "vm-intro",
    "machine-ivr": "agent-pass agent-user basic-pbx-ivr-main conf-getconfno conf-getpin dir-instr "
    "dir-intro conf-usermenu privacy-prompt vm-opts",
    "machine-unavailable": "ss-noservice vm-mailboxfull cannot-complete-as-dialed "
    "all-circuits-busy-now",
    "machine-screening": "priv-recordintro privacy-unident",
    "wait": "queue-periodic-announce queue-youarenext queue-holdtime transfer priv-introsaved",
}


def report(name: str, results: list[tuple[str, str]]) -> None:
    right = sum(label == found for label, found in results)
    wrong = [(label, found) for label, found in results if found not in (label, "uncertain")]
    people = sum(label == "human" for label, _ in wrong)
    print(
        f"{name}: {len(results)}; right {right / len(results):.0%}, "
        f"unsure {1 - (right + len(wrong)) / len(results):.0%}, wrong {len(wrong)}, "
        f"people taken for machines {people}"
    )


def garble(text: str, rng: random.Random) -> str:
    """No punctuation or accents, and a letter lost from one long word in five."""
    words = plain(text).split()
    for index, word in enumerate(words):
        if len(word) > 5 and rng.random() < 0.2:
            cut = rng.randrange(1, len(word))
            words[index] = word[:cut] + word[cut + 1 :]
    return " ".join(words)


def announcements() -> list[tuple[str, str, Path]]:
    labels = {name: label for label, names in ANNOUNCEMENTS.items() for name in names.split()}
    found = []
    for language in ("en", "es", "fr", "it"):
        listing = f"/usr/share/doc/asterisk-core-sounds-{language}/core-sounds-{language}.txt.gz"
        for line in (
            gzip.decompress(Path(listing).read_bytes()).decode(errors="replace").splitlines()
        ):
            name, _, text = line.partition(":")
            audio = Path(f"/usr/share/asterisk/sounds/{language}/{name}.wav")
            if name in labels and text.strip():
                found.append((labels[name], text, audio))
    return found


def main() -> None:
    rng, test, debian = random.Random(0), rows("greetings-test.tsv"), announcements()
    report("test sentences", [(label, read_greeting(text).category) for label, _, text in test])
    report("garbled", [(label, read_greeting(garble(t, rng)).category) for label, _, t in test])
    report("Debian's, as text", [(label, read_greeting(t).category) for label, t, _ in debian])
    texts = [text for *_, text in test + rows("greetings-dev.tsv")] * 10
    print("time:", percentiles(time_each(functools.partial(read_greeting, t) for t in texts)))
    if "--audio" in sys.argv:
        options = Thresholds(wait_until_finished=True)
        calls = [(k, load_call(p, Listening(), options)) for k, _, p in debian if p.exists()]
        report("Debian's, as audio", [(k, replay(t, options).verdict.category) for k, t in calls])


if __name__ == "__main__":
    main()
