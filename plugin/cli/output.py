"""What the commands share: printing, common options and stopping."""

from __future__ import annotations

import contextlib
import json
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]
StoreOption = Annotated[
    str | None,
    typer.Option(
        help="A SQLite path or redis:// URL. Default: $PICKUP_STORE, else your data folder."
    ),
]


@contextlib.contextmanager
def until_stopped() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, so that a long-running command closes what it has open."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        yield


def printable(value: object) -> str:
    """Text that cannot steer the terminal, whoever said or named it."""
    return "".join(char if char.isprintable() else " " for char in str(value))


def say(text: object) -> None:
    print(printable(text), flush=True)


def say_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def complain(problem: object, about: str | None = None) -> None:
    if isinstance(problem, OSError) and problem.strerror:
        about, problem = about or problem.filename, problem.strerror
    print(printable(": ".join(filter(None, ("pickup", about, str(problem))))), file=sys.stderr)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(*header, box=None, pad_edge=False)
    for row in rows:
        grid.add_row(*(Text("" if cell is None else printable(cell)) for cell in row))
    # Wide enough that no id is ever cut short.
    Console(width=1000, highlight=False).print(grid)
