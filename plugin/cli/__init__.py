"""The `pickup` command. It parses, calls and prints."""

from __future__ import annotations

import logging

import typer

from ..offline.whisper import SetupError
from . import approvals, calls, routing, rules
from .output import complain

__all__ = ["main"]

app = typer.Typer(
    help="Who picked up, and which model should answer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(calls.detect)
app.command("eval")(calls.evaluate_calls)
app.command("tune")(calls.tune_thresholds)
app.command()(routing.budget)
app.command()(routing.route)
app.add_typer(routing.tasks, name="tasks")
app.add_typer(rules.app, name="rules")
app.add_typer(approvals.app, name="approvals")


def main() -> None:
    logging.basicConfig(format="pickup: %(message)s", level=logging.WARNING)
    try:
        app()
    except (ValueError, OSError, ImportError, SetupError) as error:
        complain(error)
        raise SystemExit(1) from None
