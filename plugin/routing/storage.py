"""What routing asks of a store. Every method may block, so none is called on the event loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

Change = tuple[str, str, str | None, str | None]


@dataclass(frozen=True)
class Reservation:
    id: str
    day: str
    tokens: int
    now: float
    expires_at: float
    ceiling: float
    """Nothing is reserved if this many tokens are committed already."""


@dataclass(frozen=True)
class Spend:
    """The end of one request. With no tokens it only frees the reservation."""

    id: str
    day: str
    scene: str
    tier: str
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    estimated: bool = False

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


class SpendRow(NamedTuple):
    day: str
    scene: str
    tier: str
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    estimated_tokens: int


class Store(Protocol):
    def reserve(self, budget: str, reservation: Reservation) -> int:
        """Atomically reserve, and return the day's spent plus reserved tokens before that."""

    def settle(self, budget: str, spends: Sequence[Spend], now: float) -> None:
        """Record each spend and free its reservation. A repeated id counts once."""

    def spending(self, budget: str) -> list[SpendRow]: ...

    def get(self, kind: str, key: str) -> str | None: ...

    def scan(self, kind: str, *, limit: int | None = None) -> list[tuple[str, str]]:
        """Keys and values, in the order of the keys."""

    def commit(self, changes: Sequence[Change]) -> bool:
        """Apply all of (kind, key, expected, new), or none if any value is not as expected."""

    def close(self) -> None: ...
