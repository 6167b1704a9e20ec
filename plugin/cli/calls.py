"""`pickup detect`, `eval` and `tune`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import track

from ..amd import Trace
from ..amd.thresholds import Thresholds, check_seconds
from ..offline.audio import read_audio
from ..offline.evaluate import evaluate
from ..offline.labels import Labelled, read_labels
from ..offline.listen import STT_DELAY, Listening, is_trace, listen, load_call
from ..offline.replay import replay
from ..offline.report import Entry, write_report
from ..offline.tune import tune
from .output import AsJson, complain, say, say_json, table

Labels = Annotated[Path, typer.Argument(help="A labels.csv, or a folder with a subfolder a label.")]
Report = Annotated[Path | None, typer.Option(help="Also write a self-contained HTML page here.")]

_LISTENING = (
    ("channel", int | None, None, "The callee's channel, from 0. Default: the first to sound."),
    ("language", str | None, None, "The calls' language, such as es. Default: detect it."),
    ("stt_delay", float, STT_DELAY, "Seconds from the end of a phrase to its transcript."),
)


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `how` and `options` with a flag for each of their fields."""
    defaults = vars(Thresholds.for_call({}))
    thresholds = [
        (field.name, type(defaults[field.name]), defaults[field.name], field.metadata["help"])
        for field in dataclasses.fields(Thresholds)
    ]
    flags = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=typer.Option(default, help=text, rich_help_panel=panel),
            annotation=kind,
        )
        for panel, group in (("Recordings", _LISTENING), ("Thresholds", thresholds))
        for name, kind, default, text in group
    ]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        options = Thresholds(**{name: values.pop(name) for name in defaults})
        channel, language, delay = (values.pop(name) for name, *_ in _LISTENING)
        check_seconds("stt_delay", delay)
        how = Listening(channel, language and language.lower().split("-")[0], delay)
        command(how=how, options=options, **values)

    own = [
        p for p in inspect.signature(command).parameters.values() if p.kind is not p.KEYWORD_ONLY
    ]
    run.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *flags)}
    return run


@with_flags
def detect(
    files: Annotated[list[str], typer.Argument(help="Recordings, or saved traces.")],
    as_json: AsJson = False,
    report: Report = None,
    *,
    how: Listening,
    options: Thresholds,
) -> None:
    """Tell who picked up in each recording."""
    entries = []
    for name in files:
        try:
            result = replay(_hear(name, how, options), options)
        except (ValueError, OSError) as error:
            complain(error, name)
            continue
        entries.append(Entry(name, Path(name), result))
        row = result.to_json(name)
        if as_json:
            say_json(row)
        else:
            beep = "" if row["beep_at"] is None else f", beep at {row['beep_at']:.2f} s"
            words = f'  "{row["transcript"]}"' if row["transcript"] else ""
            say(
                f"{name}: {row['category']} at {row['decided_at']:.2f} s "
                f"({row['reason']}{beep}){words}"
            )
    if report is not None:
        write_report(report, entries, options, how.channel)
    raise typer.Exit(len(entries) < len(files))


def _hear(name: str, how: Listening, options: Thresholds) -> Trace:
    if is_trace(name):
        return Trace.load(name)
    audio = read_audio(name, how.channel)
    if audio.channels > 1 and how.channel is None:
        complain(
            f"using channel {audio.channel}, the first to sound; --channel picks another", name
        )
    return listen(audio, how, options)


@with_flags
def evaluate_calls(
    labels: Labels,
    as_json: AsJson = False,
    report: Report = None,
    *,
    how: Listening,
    options: Thresholds,
) -> None:
    """Score detection on your own labelled calls."""
    calls, unread = _load(labels, how, options)
    scored = [(call, replay(trace, options)) for call, trace in calls]
    summary = evaluate(scored)
    if as_json:
        say_json(summary | {"unread": unread})
    else:
        _print_summary(summary)
        found = sorted({category for row in summary["confusion"].values() for category in row})
        counts = (
            [label, *(row.get(c, ".") for c in found)]
            for label, row in summary["confusion"].items()
        )
        table(["label \\ verdict", *found], counts)
        for mistake in summary["mistakes"]:
            say(f"wrong: {mistake['file']} is {mistake['label']}, not {mistake['category']}")
    if report is not None:
        entries = [Entry(call.name, call.path, result, call) for call, result in scored]
        write_report(report, entries, options, how.channel, summary)
    raise typer.Exit(bool(unread))


@with_flags
def tune_thresholds(
    labels: Labels,
    as_json: AsJson = False,
    cap: Annotated[
        float, typer.Option(min=0, max=1, help="The share of people who may be taken for machines.")
    ] = 0.01,
    *,
    how: Listening,
    options: Thresholds,
) -> None:
    """Search for the thresholds that suit your own labelled calls."""
    calls, unread = _load(labels, how, options)
    with Console(stderr=True).status("Searching"):
        result = tune(calls, options, cap)
    if as_json:
        say_json(result | {"unread": unread})
    else:
        for when, summary in result.get("held_out", {}).items():
            say(f"On the held-out calls, {when}:")
            _print_summary(summary)
        for note in result["notes"]:
            say(note)
        if keywords := ", ".join(f"{name}={value}" for name, value in result["keywords"].items()):
            say(f"pickup.AMD(session, {keywords})")
    raise typer.Exit(bool(unread))


def _load(
    labels: Path, how: Listening, options: Thresholds
) -> tuple[list[tuple[Labelled, Trace]], list[str]]:
    calls, unread, console = [], [], Console(stderr=True)
    listed = read_labels(labels)
    for call in track(listed, "Listening", console=console, disable=not console.is_terminal):
        try:
            calls.append((call, load_call(call.path, how, options)))
        except (ValueError, OSError) as error:
            complain(error, call.name)
            unread.append(call.name)
    if not calls:
        raise ValueError(f"{labels}: none of its calls could be read")
    return calls, unread


def _print_summary(summary: dict[str, Any]) -> None:
    (low, high), wait = summary["accuracy_interval"], summary["wait_for_people"]
    say(f"  calls: {summary['calls']}")
    say(f"  accuracy: {summary['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%})")
    mistaken, people = summary["people_taken_for_machines"], summary["people"]
    say(f"  people taken for machines: {mistaken} of {people}")
    say(f"  machines spoken to at first: {summary['machines_spoken_to']}")
    if wait["median"] is not None:
        say(f"  wait for people: median {wait['median']:.2f} s, longest {wait['max']:.2f} s")
