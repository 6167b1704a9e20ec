"""`pickup budget`, `route` and `tasks`."""

import asyncio
import dataclasses
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from ..compose import RouterLLM
from ..files import read_yaml
from ..routing import BudgetConfig, BudgetGuard, ModelRouter, Tier
from ..routing.config import ModelsFile
from ..routing.spending import report
from ..routing.tasks import RESULTS, read_tasks
from ..store import AnyStore, open_store
from ..store.sqlite import SQLiteStore
from .output import AsJson, StoreOption, complain, say, say_json, table, until_stopped

Config = Annotated[Path | None, typer.Option(help="A models.yaml. Default: ./models.yaml, if any.")]
BudgetName = Annotated[
    str | None, typer.Option("--budget-name", "--name", help="Default: default.")
]

tasks = typer.Typer(help="Run background tasks and read their results.", no_args_is_help=True)


def _config(path: Path | None) -> ModelsFile | None:
    path = path or next(Path().glob("models.yaml"), None)
    return read_yaml(path, ModelsFile.parse) if path else None


def _budget(file: ModelsFile | None, store: str | None, name: str | None) -> tuple[AnyStore, str]:
    opened = open_store(store or (file.budget.store if file else None))
    if isinstance(opened, SQLiteStore) and not os.path.exists(opened.path):
        complain("there is no store here yet, so nothing is spent", opened.path)
        opened = open_store(":memory:")
    return opened, name or (file.budget.name if file else "default")


def budget(
    store: StoreOption = None,
    as_json: AsJson = False,
    name: BudgetName = None,
    config: Config = None,
) -> None:
    """Show today's spend, what remains, and spend by scene, tier and day."""
    spent = report(*_budget(_config(config), store, name))
    if as_json:
        say_json(spent)
        return
    limit = "no daily budget is known"
    if spent["daily_tokens"] is not None:
        limit = f"{spent['remaining']:,} of {spent['daily_tokens']:,} remaining"
    say(f"{spent['day']}: {spent['used']:,} tokens used, {limit}")
    say(f"cache hit rate: {spent['cache_hit_rate']:.0%}")
    say(f"estimated, for want of a provider's report: {spent['estimated_tokens']:,} tokens")
    for what in ("scene", "tier", "day"):
        if rows := [(key, f"{tokens:,}") for key, tokens in spent[f"by_{what}"].items()]:
            say("")
            table([what, "tokens"], rows)


def route(
    scene: str,
    config: Config = None,
    tokens: Annotated[int, typer.Option(min=0, help="The request's estimated size.")] = 0,
    used: Annotated[int | None, typer.Option(min=0, help="Suppose this many are spent.")] = None,
    store: StoreOption = None,
    name: BudgetName = None,
    as_json: AsJson = False,
) -> None:
    """Explain which tier a scene would get now. No model is called, and no key is needed."""
    file = _config(config)
    limits = file.budget_config() if file else None
    if used is None and (store or (file and file.budget.daily_tokens is not None)):
        spent = report(*_budget(file, store, name))
        used = spent["used"]
        if limits is None and spent["daily_tokens"] is not None:
            limits = BudgetConfig(**spent["config"])
    names: dict[Tier, Any] = {tier: tier.value for tier in Tier if tier is not Tier.NONE}
    if file is not None:
        names = {Tier(tier): model.model for tier, model in file.tiers.items()}
    guard = BudgetGuard(limits) if limits else None
    router = ModelRouter(names, guard=guard, **file.placements() if file else {})
    decision = router.route_at(used or 0, scene.lower(), tokens)
    floor, model = router.placement(decision.scene).floor, names.get(decision.effective)
    if as_json:
        facts = {k: v for k, v in vars(decision).items() if k not in ("provider", "context_tokens")}
        say_json(facts | {"floor": floor, "model": model, "degraded": decision.degraded})
        return
    say(decision)
    say(f"It asks for {decision.requested} and may drop to {floor}.")
    if file and model:
        say(f"Model: {model}, with up to {decision.context_budget:,} tokens of context.")


@tasks.command("run")
def run_tasks(
    config: Annotated[Path, typer.Argument(help="A models.yaml.")],
    once: Annotated[bool, typer.Option(help="Send all that is queued now, and stop.")] = False,
    store: StoreOption = None,
) -> None:
    """Send batches as they come due, until stopped."""

    async def work() -> None:
        async with RouterLLM.from_config(config, **{"store": store} if store else {}) as router:
            assert isinstance(router, RouterLLM)
            if once:
                say(f"{await router.tasks.flush()} tasks finished")
            else:
                await router.tasks.run()

    with until_stopped():
        asyncio.run(work())


@tasks.command()
def results(
    store: StoreOption = None,
    as_json: AsJson = False,
    name: BudgetName = None,
    config: Config = None,
) -> None:
    """Print the results that have not been acknowledged."""
    opened, name = _budget(_config(config), store, name)
    for task in read_tasks(opened, RESULTS + name):
        if as_json:
            say_json(dataclasses.asdict(task))
        else:
            say(f"{task.id} {task.scene} {task.key}: {task.error or task.result}")
