"""Redis or Valkey, shared by a fleet. Each operation is one script, and so atomic."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ..routing.storage import Change, Reservation, Spend, SpendRow
from .format import SETTLED_TTL, VERSION, StoreError, amounts, check_version

_TIMEOUT = 2.0

_PRELUDE = f"""
local version = redis.call('GET', 'pickup:format')
if not version then redis.call('SET', 'pickup:format', '{VERSION}')
elseif version ~= '{VERSION}' then return {{version}} end
local a = cjson.decode(ARGV[1])
local function key(...) return table.concat({{'pickup', ...}}, ':') end
local function ok(value) return {{'{VERSION}', value}} end
"""
_SCRIPTS = {
    "reserve": """
        local held = key('reserved', a.budget)
        local committed = tonumber(redis.call('HGET', key('total', a.budget), a.day) or 0)
        local all = redis.call('HGETALL', held)
        for i = 1, #all, 2 do
            local r = cjson.decode(all[i + 1])
            if r.expires_at <= a.now then redis.call('HDEL', held, all[i])
            elseif r.day == a.day then committed = committed + r.tokens end
        end
        if committed < a.ceiling and redis.call('EXISTS', key('settled', a.id)) == 0 then
            redis.call('HSET', held, a.id, a.record)
        end
        return ok(committed)""",
    "settle": """
        for _, s in ipairs(a.spends) do
            redis.call('HDEL', key('reserved', a.budget), s.id)
            if redis.call('SET', key('settled', s.id), 1, 'NX', 'EX', a.ttl) then
                redis.call('HINCRBY', key('total', a.budget), s.day, s.tokens)
                for field, amount in pairs(s.amounts) do
                    redis.call('HINCRBY', key('spend', a.budget), field, amount)
                end
            end
        end
        return ok(1)""",
    "spending": "return ok(redis.call('HGETALL', key('spend', a.budget)))",
    "get": "return ok(redis.call('HGET', key('values', a.kind), a.key))",
    "scan": """
        local names = redis.call(a.command, key('keys', a.kind), 0, a.last)
        for i, name in ipairs(names) do
            names[i] = {name, redis.call('HGET', key('values', a.kind), name)}
        end
        return ok(names)""",
    "commit": """
        for _, c in ipairs(a.changes) do
            if (redis.call('HGET', key('values', c[1]), c[2]) or cjson.null) ~= c[3] then
                return ok(0)
            end
        end
        for _, c in ipairs(a.changes) do
            if c[4] == cjson.null then
                redis.call('HDEL', key('values', c[1]), c[2])
                redis.call('ZREM', key('keys', c[1]), c[2])
            else
                redis.call('HSET', key('values', c[1]), c[2], c[4])
                redis.call('ZADD', key('keys', c[1]), 0, c[2])
            end
        end
        return ok(1)""",
}


class RedisStore:
    def __init__(self, url: str) -> None:
        try:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            raise ImportError("a Redis store needs livekit-plugins-pickup[redis]") from None
        self._errors = redis.RedisError
        self._client = redis.Redis.from_url(
            url,
            decode_responses=True,
            socket_timeout=_TIMEOUT,
            socket_connect_timeout=_TIMEOUT,
            retry=Retry(NoBackoff(), 0),  # callers know what is safe to repeat
        )
        self._scripts = {
            name: self._client.register_script(_PRELUDE + body) for name, body in _SCRIPTS.items()
        }

    def reserve(self, budget: str, reservation: Reservation) -> int:
        record = json.dumps({k: vars(reservation)[k] for k in ("day", "tokens", "expires_at")})
        fields = vars(reservation) | {"ceiling": min(reservation.ceiling, 1e18)}
        return int(self._run("reserve", budget=budget, record=record, **fields))

    def settle(self, budget: str, spends: Sequence[Spend], now: float) -> None:
        rows = [
            {
                "id": spend.id,
                "day": spend.day,
                "tokens": str(spend.tokens),
                "amounts": {
                    json.dumps([spend.day, spend.scene, spend.tier, column]): str(amount)
                    for column, amount in enumerate(amounts(spend))
                    if amount
                },
            }
            for spend in spends
        ]
        self._run("settle", budget=budget, spends=rows, ttl=SETTLED_TTL)

    def spending(self, budget: str) -> list[SpendRow]:
        flat = self._run("spending", budget=budget)
        totals: dict[tuple[str, str, str], list[int]] = defaultdict(lambda: [0, 0, 0, 0])
        for field, amount in zip(flat[::2], flat[1::2], strict=True):
            day, scene, tier, column = json.loads(field)
            totals[day, scene, tier][column] = int(amount)
        return sorted(SpendRow(*key, *figures) for key, figures in totals.items())

    def get(self, kind: str, key: str) -> str | None:
        value: str | None = self._run("get", kind=kind, key=key)
        return value

    def scan(
        self, kind: str, *, limit: int | None = None, reverse: bool = False
    ) -> list[tuple[str, str]]:
        command = "ZREVRANGE" if reverse else "ZRANGE"
        pairs = self._run("scan", kind=kind, command=command, last=(limit or 0) - 1)
        return [(key, value) for key, value in pairs[:limit]]

    def commit(self, changes: Sequence[Change]) -> bool:
        return bool(self._run("commit", changes=list(changes)))

    def close(self) -> None:
        self._client.close()

    def _run(self, script: str, **arguments: object) -> Any:
        try:
            version, *result = self._scripts[script](args=[json.dumps(arguments)])
        except self._errors as error:
            raise StoreError(f"Redis: {error}") from None
        check_version(version)
        return result[0] if result else None
