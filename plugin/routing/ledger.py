"""The budget as a fleet sees it: reserve, route, settle once, and outlast a store's failure."""

from __future__ import annotations

import asyncio
import json
import logging
import math
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import TypeVar

from .budget import BudgetGuard
from .storage import Reservation, Spend, Store

logger = logging.getLogger("livekit.plugins.pickup")

_T = TypeVar("_T")

_RETRY_INTERVAL = 0.5
_CLOSING_PATIENCE = 5.0  # well inside the time that LiveKit gives a job to shut down
_BATCH = 500


class Ledger:
    """Without a store, `guard` is the whole truth. With one, it is this process's share."""

    def __init__(
        self,
        guard: BudgetGuard,
        store: Store | None,
        *,
        name: str,
        timeout: float,
        reservation_ttl: float,
    ) -> None:
        self.guard = guard
        self._store, self._name = store, name
        self._timeout, self._ttl = timeout, reservation_ttl
        self._held: dict[str, Reservation] = {}
        self._unwritten: dict[str, Spend] = {}
        self._others: tuple[str, int] | None = None if store else ("", 0)
        """The day of the last figure from the store, and the part of it that was not ours."""
        self._thread: ThreadPoolExecutor | None = None
        self._writing: asyncio.Future[None] | None = None
        self._retry: asyncio.TimerHandle | None = None
        self._down = self._described = self._closing = False

    @property
    def committed(self) -> int | None:
        """The best known figure for today's spent plus reserved tokens."""
        if self._others is None:
            return None
        day = self.guard.today
        return (self._others[1] if self._others[0] == day else 0) + self._ours(day)

    def ratio(self) -> float:
        return self.guard.config.ratio(self.committed or self.guard.used)

    def ticket(self, tokens: int, ceiling: float = math.inf) -> Reservation:
        now = self.guard.clock()
        day = self.guard.today
        return Reservation(uuid.uuid4().hex, day, tokens, now, now + self._ttl, ceiling)

    async def reserve(self, ticket: Reservation, *, wait: bool) -> int | None:
        """Hold the ticket until it is settled, and return what was committed before it."""
        before, ours = self.committed, self._ours(ticket.day)
        self._held[ticket.id] = ticket
        if (store := self._store) is None or self._down:
            return before
        unwritten = list(self._unwritten.values())

        def exchange() -> int:
            self._write(store, unwritten, ticket.now)
            return store.reserve(self._name, ticket)

        def note(future: asyncio.Future[int]) -> None:
            if self._succeeded(future, unwritten):
                self._others = (ticket.day, max(0, future.result() - ours))

        future = self._submit(exchange)
        future.add_done_callback(note)
        if not wait:
            return before
        await asyncio.wait([future], timeout=self._timeout)
        if not future.done():
            self._went_down("no answer in time")
        elif future.exception() is None:
            return future.result()
        return before

    def settle(self, spend: Spend) -> None:
        if self._held.pop(spend.id, None) is None:
            return
        if spend.day == self.guard.today:
            self.guard.record(spend.tokens, spend.scene)
        if self._store is not None:
            self._unwritten[spend.id] = spend
            if self._retry is None:
                self._flush()

    async def aclose(self) -> None:
        self._closing = True
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _CLOSING_PATIENCE
        while self._unwritten and (left := deadline - loop.time()) > 0:
            self._flush()
            await asyncio.wait([self._writing or loop.create_future()], timeout=left)
            if self._down:
                await asyncio.sleep(min(left, _RETRY_INTERVAL))
        if self._unwritten:
            tokens = sum(spend.tokens for spend in self._unwritten.values())
            logger.error("the budget's store is still away: %d tokens were not written", tokens)
        if self._store is not None and self._thread is not None:
            await asyncio.wait([self._submit(self._store.close)], timeout=self._timeout)
            self._thread.shutdown(wait=False)
            self._thread = None

    def _ours(self, day: str) -> int:
        return self.guard.used + sum(t.tokens for t in self._held.values() if t.day == day)

    def _submit(self, work: Callable[[], _T]) -> asyncio.Future[_T]:
        # One thread keeps this process's writes and reads in order.
        self._thread = self._thread or ThreadPoolExecutor(1, thread_name_prefix="pickup-ledger")
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _write(self, store: Store, spends: list[Spend], now: float) -> None:
        if not self._described:  # so that `pickup budget` can tell what remains
            config = asdict(self.guard.config)
            if config["daily_tokens"] < math.inf:
                old = store.get("budget", self._name)
                store.commit([("budget", self._name, old, json.dumps(config))])
            self._described = True
        for start in range(0, len(spends), _BATCH):
            store.settle(self._name, spends[start : start + _BATCH], now)

    def _flush(self) -> None:
        if self._retry is not None:
            self._retry.cancel()
            self._retry = None
        if (store := self._store) is None or self._writing or not self._unwritten:
            return
        spends, now = list(self._unwritten.values()), self.guard.clock()

        def written(future: asyncio.Future[None]) -> None:
            self._writing = None
            succeeded = self._succeeded(future, spends)
            if succeeded:
                self._flush()
            elif not self._closing:
                self._retry = asyncio.get_running_loop().call_later(_RETRY_INTERVAL, self._flush)

        self._writing = self._submit(lambda: self._write(store, spends, now))
        self._writing.add_done_callback(written)

    def _succeeded(self, future: asyncio.Future[_T], spends: list[Spend]) -> bool:
        if (error := future.exception()) is not None:
            self._went_down(f"{type(error).__name__}: {error}")
            return False
        for spend in spends:
            self._unwritten.pop(spend.id, None)
        if self._down:
            logger.info("the budget's store is back")
        self._down = False
        return True

    def _went_down(self, why: str) -> None:
        if not self._down:
            logger.warning("the budget's store failed (%s); routing on the last known figure", why)
        self._down = True
