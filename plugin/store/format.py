"""What both stores agree on."""

from __future__ import annotations

from ..routing.storage import Spend

VERSION = 1
# How long a settled request's id is kept, so that a write which is repeated counts once.
SETTLED_TTL = 86_400


class StoreError(OSError):
    """The store is away, locked, damaged or too new."""


def check_version(found: object) -> None:
    if str(found) != str(VERSION):
        raise StoreError(f"the store has format {found}, which needs a newer pickup")


def amounts(spend: Spend) -> tuple[int, int, int, int]:
    """The four figures of a `SpendRow`."""
    estimated = spend.tokens if spend.estimated else 0
    return spend.prompt_tokens, spend.completion_tokens, spend.cached_tokens, estimated
