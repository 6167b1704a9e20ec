"""One file, shared by the processes of one machine."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence

from ..routing.storage import Change, Reservation, Spend, SpendRow
from .format import SETTLED_TTL, VERSION, StoreError, amounts, check_version

# SQLite's own wait for a lock backs off in steps of many milliseconds; a write takes a fraction
# of one. So the lock is polled finely, for about five seconds in all.
_POLLS = (0.0001,) * 200 + (0.002,) * 250 + (0.02,) * 225

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS pickup_format (version INTEGER NOT NULL)",
    f"INSERT INTO pickup_format SELECT {VERSION} WHERE NOT EXISTS (SELECT * FROM pickup_format)",
    """CREATE TABLE IF NOT EXISTS pickup_spend (
        budget TEXT, day TEXT, scene TEXT, tier TEXT,
        prompt INTEGER, completion INTEGER, cached INTEGER, estimated INTEGER,
        PRIMARY KEY (budget, day, scene, tier)) WITHOUT ROWID""",
    """CREATE TABLE IF NOT EXISTS pickup_reserved (
        id TEXT PRIMARY KEY, budget TEXT, day TEXT, tokens INTEGER, expires REAL) WITHOUT ROWID""",
    "CREATE TABLE IF NOT EXISTS pickup_settled (id TEXT PRIMARY KEY, at REAL) WITHOUT ROWID",
    "CREATE INDEX IF NOT EXISTS pickup_settled_at ON pickup_settled (at)",
    """CREATE TABLE IF NOT EXISTS pickup_records (
        kind TEXT, key TEXT, value TEXT, PRIMARY KEY (kind, key)) WITHOUT ROWID""",
)


class SQLiteStore:
    def __init__(self, path: str) -> None:
        self.path = path
        self._db: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def reserve(self, budget: str, reservation: Reservation) -> int:
        with self._transaction() as db:
            db.execute("DELETE FROM pickup_reserved WHERE expires <= ?", (reservation.now,))
            committed: int = db.execute(
                """SELECT COALESCE(SUM(tokens), 0) FROM (
                    SELECT prompt + completion AS tokens FROM pickup_spend
                    WHERE budget = :budget AND day = :day
                    UNION ALL SELECT tokens FROM pickup_reserved
                    WHERE budget = :budget AND day = :day)""",
                {"budget": budget, "day": reservation.day},
            ).fetchone()[0]
            if committed < reservation.ceiling:
                db.execute(
                    """INSERT OR IGNORE INTO pickup_reserved
                    SELECT :id, :budget, :day, :tokens, :expires_at
                    WHERE NOT EXISTS (SELECT * FROM pickup_settled WHERE id = :id)""",
                    {"budget": budget, **vars(reservation)},
                )
            return committed

    def settle(self, budget: str, spends: Sequence[Spend], now: float) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM pickup_settled WHERE at < ?", (now - SETTLED_TTL,))
            for spend in spends:
                db.execute("DELETE FROM pickup_reserved WHERE id = ?", (spend.id,))
                new = db.execute(
                    "INSERT OR IGNORE INTO pickup_settled VALUES (?, ?)", (spend.id, now)
                )
                if new.rowcount and spend.tokens:
                    db.execute(
                        """INSERT INTO pickup_spend VALUES (?, ?, ?, ?, ?, ?, ?, ?)
                        ON CONFLICT (budget, day, scene, tier) DO UPDATE SET
                            prompt = prompt + excluded.prompt,
                            completion = completion + excluded.completion,
                            cached = cached + excluded.cached,
                            estimated = estimated + excluded.estimated""",
                        (budget, spend.day, spend.scene, spend.tier, *amounts(spend)),
                    )

    def spending(self, budget: str) -> list[SpendRow]:
        with self._transaction("DEFERRED") as db:
            rows = db.execute("SELECT * FROM pickup_spend WHERE budget = ?", (budget,))
            return sorted(SpendRow(*row[1:]) for row in rows)

    def get(self, kind: str, key: str) -> str | None:
        with self._transaction("DEFERRED") as db:
            return _value(db, kind, key)

    def scan(
        self, kind: str, *, limit: int | None = None, reverse: bool = False
    ) -> list[tuple[str, str]]:
        order = "DESC" if reverse else "ASC"
        with self._transaction("DEFERRED") as db:
            return db.execute(
                f"SELECT key, value FROM pickup_records WHERE kind=? ORDER BY key {order} LIMIT ?",
                (kind, -1 if limit is None else limit),
            ).fetchall()

    def commit(self, changes: Sequence[Change]) -> bool:
        with self._transaction() as db:
            if any(_value(db, kind, key) != expected for kind, key, expected, _ in changes):
                return False
            for kind, key, _, new in changes:
                if new is None:
                    db.execute("DELETE FROM pickup_records WHERE kind = ? AND key = ?", (kind, key))
                else:
                    db.execute("REPLACE INTO pickup_records VALUES (?, ?, ?)", (kind, key, new))
            return True

    def close(self) -> None:
        with self._lock:
            if self._db is not None and self.path != ":memory:":
                self._db.close()
                self._db = None

    def __del__(self) -> None:
        if self._db is not None:
            self._db.close()

    @contextlib.contextmanager
    def _transaction(self, mode: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                db = self._db = self._db or self._connect()
                _when_free(db, f"BEGIN {mode}")
                with db:
                    check_version(_when_free(db, "SELECT * FROM pickup_format").fetchone()[0])
                    yield db
            except (sqlite3.Error, OSError) as error:
                raise StoreError(f"{self.path}: {error}") from None

    def _connect(self) -> sqlite3.Connection:
        if self.path != ":memory:":
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
        db = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            _when_free(db, "PRAGMA journal_mode = WAL")
            _when_free(db, "PRAGMA synchronous = NORMAL")
            tables = "SELECT * FROM sqlite_master WHERE name = 'pickup_format'"
            if not _when_free(db, tables).fetchall():
                _when_free(db, "BEGIN IMMEDIATE")
                with db:
                    for statement in _SCHEMA:
                        db.execute(statement)
        except BaseException:
            db.close()
            raise
        return db


def _when_free(db: sqlite3.Connection, statement: str) -> sqlite3.Cursor:
    for pause in _POLLS:
        try:
            return db.execute(statement)
        except sqlite3.OperationalError as error:
            if "locked" not in str(error):
                raise
        time.sleep(pause)
    return db.execute(statement)


def _value(db: sqlite3.Connection, kind: str, key: str) -> str | None:
    query = "SELECT value FROM pickup_records WHERE kind = ? AND key = ?"
    row = db.execute(query, (kind, key)).fetchone()
    return row[0] if row else None
