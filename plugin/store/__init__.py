"""SQLite and Redis, behind the protocols that `routing` and `automation` declare."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs

from .redis import RedisStore
from .sqlite import SQLiteStore

__all__: list[str] = []

MEMORY = ":memory:"
Location = str | os.PathLike[str]
AnyStore = SQLiteStore | RedisStore


def default_location() -> str:
    return os.environ.get("PICKUP_STORE") or str(
        Path(platformdirs.user_data_dir("livekit-plugins-pickup")) / "pickup.db"
    )


def open_store(location: Location | None) -> AnyStore:
    """A store for a SQLite path or a Redis URL. Nothing is opened before its first use."""
    where = default_location() if location is None else os.fspath(location)
    scheme, is_url, _ = where.partition("://")
    if is_url and scheme in ("redis", "rediss", "valkey", "valkeys", "unix"):
        return RedisStore(where.replace("valkey", "redis", 1) if "valkey" in scheme else where)
    if is_url or not where:
        raise ValueError(f"store must be a SQLite path or a redis:// URL, not {scheme!r}")
    return SQLiteStore(where if where == MEMORY else os.path.abspath(os.path.expanduser(where)))
