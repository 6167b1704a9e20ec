"""What automation keeps in a store, and the protocol that it asks of one."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, JsonValue

from .gears import Gear, Status
from .rules import Rule

Change = tuple[str, str, str | None, str | None]


class Store(Protocol):
    """Every method may block, so none is called on the event loop."""

    def get(self, kind: str, key: str) -> str | None: ...

    def scan(
        self, kind: str, *, limit: int | None = None, reverse: bool = False
    ) -> list[tuple[str, str]]: ...

    def commit(self, changes: Sequence[Change]) -> bool:
        """Apply all of (kind, key, expected, new), or none if any value is not as expected."""

    def close(self) -> None: ...


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
    KIND: ClassVar[str]

    id: str
    at: float


class StoredRule(Record):
    KIND = "rule"
    rule: Rule
    source: str


class Pause(Record):
    KIND = "pause"


class Baseline(Record):
    """When a scheduled rule is next due."""

    KIND = "baseline"
    trigger: str
    due: float


class Crossing(Record):
    """A threshold that has been crossed, and not yet left."""

    KIND = "crossing"


class CallTags(Record):
    KIND = "tags"
    labels: tuple[str, ...]


class Run(Record):
    KIND = "run"
    rule: str
    action: str
    room: str
    trigger: dict[str, JsonValue]
    """What set it off."""
    gear: Gear
    status: Status
    underlying: Status | None = None
    """What became of a `GATE_REQUIRED` run at G2."""
    detail: str | None = None
    card: str | None = None
    escalation: str | None = None
    replay_of: str | None = None

    @property
    def result(self) -> Status:
        return self.underlying or self.status

    def ending(self, result: Status, detail: str | None = None) -> Run:
        field = "status" if self.underlying is None else "underlying"
        return self.model_copy(update={field: result, "detail": detail})


class Card(Record):
    KIND = "card"
    kind: Literal["confirmation", "escalation"]
    rule: Rule
    gear: Gear
    needs: int
    expires_at: float
    approvers: tuple[str, ...] = ()
    state: Literal["open", "approved", "rejected", "revoked", "expired", "used"] = "open"
    run: str | None = None
    call: str | None = None
    """The live call on which a confirmed action must run."""


class ClosedCard(Card):
    """Kept apart, so that looking for open cards stays cheap."""

    KIND = "closed-card"


class Grant(Record):
    """A rule's standing: the escalation card that is open for it, or that was approved."""

    KIND = "grant"
    card: str
    digest: str
    gear: Gear
    expires_at: float | None = None
    """None until two people have approved."""


class AuditEntry(Record):
    KIND = "audit"
    event: str
    rule: str | None = None
    by: str | None = None
    card: str | None = None
    run: Run | None = None


_R = TypeVar("_R", bound=Record)
_T = TypeVar("_T")
_serial = itertools.count()
_MAX_CONFLICTS = 100


class Transaction:
    """Reads from the store, and commits its writes only if nothing that it read has changed."""

    def __init__(self, store: Store, now: float) -> None:
        self.now = now
        self._store = store
        self._read: dict[tuple[str, str], str | None] = {}
        self._written: dict[tuple[str, str], str | None] = {}

    def new_id(self) -> str:
        """Sorts by time, and cannot be guessed."""
        serial = next(_serial) % 16**4
        return f"{int(self.now * 1000):011x}{serial:04x}{secrets.token_hex(6)}"

    def get(self, kind: type[_R], key: str) -> _R | None:
        slot = (kind.KIND, key)
        if slot not in self._read:
            self._read[slot] = self._store.get(*slot)
        value = self._written.get(slot, self._read[slot])
        return None if value is None else kind.model_validate_json(value)

    def all(self, kind: type[_R], limit: int | None = None, *, newest: bool = False) -> list[_R]:
        """In the order of their ids. This read is not guarded: `get` what you will change."""
        rows = self._store.scan(kind.KIND, limit=limit, reverse=newest)
        return [kind.model_validate_json(value) for _, value in rows[:: -1 if newest else 1]]

    def put(self, record: Record) -> None:
        self.get(type(record), record.id)
        self._written[record.KIND, record.id] = record.model_dump_json()

    def delete(self, kind: type[Record], key: str) -> None:
        if self.get(kind, key) is not None:
            self._written[kind.KIND, key] = None

    def audit(self, event: str, **facts: str | Run | None) -> None:
        self.put(
            AuditEntry.model_validate(
                {"id": self.new_id(), "at": self.now, "event": event, **facts}
            )
        )

    def commit(self) -> bool:
        changes = [(*slot, old, self._written.get(slot, old)) for slot, old in self._read.items()]
        return not self._written or self._store.commit(changes)


def transact(store: Store, now: float, work: Callable[[Transaction], _T]) -> _T:
    for _ in range(_MAX_CONFLICTS):
        transaction = Transaction(store, now)
        result = work(transaction)
        if transaction.commit():
            return result
    raise TimeoutError("the store is too contended")
