"""`pickup rules`."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from ..amd import AMDCategory
from ..automation import Run
from ..automation.rules import EventTrigger, parse_rules
from ..compose import Automation, RouterLLM
from ..files import read_yaml
from .identity import account
from .output import AsJson, StoreOption, complain, say, say_json, table, until_stopped

_T = TypeVar("_T")

app = typer.Typer(help="Check, run and audit automation rules.", no_args_is_help=True)

RulesFile = Annotated[Path, typer.Argument(help="A rules.yaml.")]
OptionalFile = Annotated[
    Path | None, typer.Argument(help="A rules.yaml. Default: the stored rules.")
]
RuleId = Annotated[str | None, typer.Argument(help="A rule's id. Default: everything.")]


def using(automation: Automation, work: Callable[[Automation], Awaitable[_T]]) -> _T:
    async def run() -> _T:
        async with contextlib.aclosing(automation):
            return await work(automation)

    return asyncio.run(run())


def when(at: float) -> str:
    return datetime.fromtimestamp(at, timezone.utc).isoformat(timespec="seconds")


def _run_to_json(run: Run) -> dict[str, Any]:
    return {"run_id": run.id, **run.model_dump(mode="json", exclude={"id"})}


def _describe(run: Run) -> str:
    notes = {"underlying": run.underlying, "card": run.card, "escalation": run.escalation}
    notes |= {"replay of": run.replay_of, "because": run.detail}
    extra = "".join(f", {name} {value}" for name, value in notes.items() if value)
    return f"{run.rule}: {run.status} at {run.gear}, run {run.id}{extra}"


def print_run(run: Run, as_json: bool) -> None:
    if as_json:
        say_json(_run_to_json(run))
    else:
        say(_describe(run))


def _load(file: Path | None, store: str | None, **options: Any) -> Automation:
    """An action that only the app knows counts as P3 here: it is staged, and the app runs it."""
    automation = Automation(file, store=store, **options)
    try:
        automation.check()
    except ValueError as error:
        automation.check(others=[r.action for r in read_yaml(file, parse_rules)] if file else [])
        complain(error, str(file))
    return automation


@app.command()
def check(
    file: RulesFile,
    action: Annotated[
        list[str] | None, typer.Option(help="An action that your app registers.")
    ] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Find mistakes in a rules file. Nothing is stored."""
    rules = read_yaml(file, parse_rules)
    try:
        Automation(rules, store=":memory:").check(others=action or ())
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
    known = {*(category.value for category in AMDCategory), "message_delivered"}
    for rule in rules:
        event = rule.trigger
        if isinstance(event, EventTrigger) and event.source == "amd" and event.type not in known:
            complain(f"rule {rule.id!r}: trigger.type: amd never sends {event.type!r}", str(file))
    if as_json:
        say_json({"ok": True, "rules": len(rules)})
    else:
        say(f"{file}: {len(rules)} rules, no mistakes")


@app.command("list")
def list_rules(
    file: OptionalFile = None, store: StoreOption = None, as_json: AsJson = False
) -> None:
    """List the rules, and which are paused. Nothing is stored."""
    automation = Automation(store=store)
    rules = read_yaml(file, parse_rules) if file else using(automation, Automation.rules)
    paused = using(automation, lambda a: a.paused(rules))
    if as_json:
        for rule in rules:
            say_json(
                rule.model_dump(mode="json", exclude_none=True) | {"paused": rule.id in paused}
            )
        return
    table(
        ["rule", "room", "trigger", "gear", "action", "state"],
        (
            [
                r.id,
                r.room,
                " ".join(map(str, r.trigger.model_dump(exclude_defaults=True).values())),
                r.gear,
                r.action,
                "paused" if r.id in paused else "active",
            ]
            for r in rules
        ),
    )


@app.command()
def fire(
    file: RulesFile,
    room: Annotated[str, typer.Option(help="The room's name.")],
    event: Annotated[str, typer.Option(help='JSON with "source" and "type".')],
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Send one event through the rules."""
    try:
        parsed = json.loads(event)
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise ValueError(
            '--event must be a JSON object, such as {"source": "amd", "type": "human"}'
        )
    runs = using(_load(file, store), lambda automation: automation.fire(room, parsed))
    for run in runs:
        print_run(run, as_json)
    if not runs:
        complain("no active rule matches")


@app.command("run")
def run_scheduler(
    file: OptionalFile = None,
    config: Annotated[Path | None, typer.Option(help="A models.yaml, for flush_batch.")] = None,
    retention_days: Annotated[float, typer.Option(help="How long history is kept.")] = 90.0,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Fire scheduled rules as they come due, until stopped."""
    router = RouterLLM.from_config(config, **{"store": store} if store else {}) if config else None
    automation = _load(file, store, router=router, retention_days=retention_days)
    automation.on("run", lambda run: print_run(run, as_json))

    async def work(automation: Automation) -> None:
        async with router or contextlib.nullcontext():
            await automation.run()

    with until_stopped():
        using(automation, work)


def _report(as_json: bool, done: str, rule: str | None) -> None:
    if as_json:
        say_json({"rule": rule, "paused": done == "paused"})
    else:
        say(f"{done} {rule or 'everything'}")


@app.command()
def pause(rule: RuleId = None, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Pause one rule, or everything."""
    using(Automation(store=store), lambda automation: automation.pause(rule, by=account()))
    _report(as_json, "paused", rule)


@app.command()
def resume(rule: RuleId = None, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Lift one rule's pause, or the pause on everything."""
    using(Automation(store=store), lambda automation: automation.resume(rule, by=account()))
    _report(as_json, "resumed", rule)


@app.command()
def replay(run_id: str, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Fire a past run's trigger again, through today's gates."""
    print_run(using(Automation(store=store), lambda automation: automation.replay(run_id)), as_json)


@app.command()
def audit(
    limit: Annotated[int, typer.Option(min=1, help="How many of the newest entries.")] = 1000,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Print the audit trail, oldest first."""
    for entry in using(Automation(store=store), lambda automation: automation.audit(limit)):
        if as_json:
            own = entry.model_dump(mode="json", exclude={"run"}, exclude_none=True)
            say_json((_run_to_json(entry.run) if entry.run else {}) | own)
        else:
            card = entry.card and f"card {entry.card}"
            what = _describe(entry.run) if entry.run else entry.rule
            say(
                " ".join(
                    filter(
                        None,
                        [when(entry.at), entry.event, what, card, entry.by and f"by {entry.by}"],
                    )
                )
            )


@app.command("export")
def export_state(file: Path, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Write the stored state, grants and cards excepted, as JSON."""
    using(Automation(store=store), lambda automation: automation.export_state(file))
    (say_json if as_json else say)({"exported": str(file)} if as_json else f"exported to {file}")


@app.command("import")
def import_state(file: Path, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Add an export's records to the store."""
    added = using(Automation(store=store), lambda automation: automation.import_state(file))
    (say_json if as_json else say)({"imported": added} if as_json else f"imported {added} records")
