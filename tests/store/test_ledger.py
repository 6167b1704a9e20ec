"""One budget, on real stores and in real processes."""

import asyncio
import contextlib
import sqlite3
import subprocess
import sys
import time

import pytest
from kit import ROOT, ask, make_router

from livekit.plugins.pickup.routing.spending import report
from livekit.plugins.pickup.routing.storage import Reservation, Spend
from livekit.plugins.pickup.store import open_store

WORKER = """
import asyncio, sys
from kit import ask, make_router
from livekit.plugins.pickup.fake_llm import FakeLLM

async def main():
    tiers = {name: FakeLLM(hang=True) for name in ("high", "standard", "low")}
    patience = {"store_timeout": 60, "first_token_timeout": 99}
    router, _ = make_router(store=sys.argv[1], daily_tokens=800, **patience, **tiers)
    router.on("route_decision", lambda decision: print(decision.effective, flush=True))
    print("ready", flush=True)
    input()
    await asyncio.gather(*(ask(router) for _ in range(4)))

asyncio.run(main())
"""


def spent(location, name="default"):
    return report(open_store(location), name)["used"]


def served(tiers):
    return sum(
        r.usage.total_tokens for m in (tiers.high, tiers.standard, tiers.low) for r in m.requests
    )


async def eventually(condition):
    for _ in range(600):
        if condition():
            return
        await asyncio.sleep(0.05)
    raise AssertionError("it never happened")


def test_settles_once_and_never_reserves_afterwards(location):
    store = open_store(location)
    spend = Spend("a", "day", "amd", "low", 30, 10, 5)
    for _ in range(2):
        store.settle("b", [spend], 0)
    assert store.reserve("b", Reservation("a", "day", 99, 0, 60, 1e9)) == 40
    assert store.reserve("b", Reservation("over", "day", 99, 0, 60, 40)) == 40
    assert store.reserve("b", Reservation("c", "day", 7, 0, 60, 1e9)) == 40
    assert store.reserve("b", Reservation("d", "day", 0, 59, 60, 1e9)) == 47
    assert store.reserve("other", Reservation("e", "day", 0, 0, 60, 1e9)) == 0
    assert store.spending("b") == [("day", "amd", "low", 30, 10, 5, 0)]


def test_processes_decide_as_in_a_serial_order_and_killed_reservations_expire(location):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        command = [sys.executable, "-c", WORKER, location]
        workers = [
            stack.enter_context(subprocess.Popen(command, cwd=ROOT / "tests", **pipes))
            for _ in range(4)
        ]
        for worker in workers:
            stack.callback(worker.kill)
            assert worker.stdout.readline() == "ready\n"
        for worker in workers:
            print(file=worker.stdin, flush=True)
        tiers = [worker.stdout.readline().strip() for worker in workers for _ in range(4)]
    # Each request reserves 77 tokens: ten fit, and then 770 is past the hard threshold.
    assert sorted(tiers) == ["high"] * 10 + ["low"] * 6

    async def later(seconds):
        options = {"store_timeout": 60, "clock": lambda: time.time() + seconds}
        async with make_router(store=location, daily_tokens=800, **options)[0] as router:
            return await ask(router)

    assert asyncio.run(later(0)) == "From low."
    assert asyncio.run(later(61)) == "From high."


async def test_default_store_is_shared_and_budget_names_are_apart():
    async with make_router(store=None, daily_tokens=1000, budget_name="mine")[0] as router:
        await ask(router)
    assert (spent(None, "mine"), spent(None)) == (router.guard.used, 0)


async def test_locked_sqlite_delays_no_turn_and_loses_nothing(tmp_path):
    path = str(tmp_path / "store.db")
    open_store(path).spending("default")
    router, tiers = make_router(store=path, daily_tokens=10_000, store_timeout=0.1)
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as lock:
        lock.execute("BEGIN IMMEDIATE")
        assert await ask(router) == "From standard."  # there is no figure yet
        assert await ask(router, "a crisis") == "From high."
    await router.aclose()
    assert spent(path) == served(tiers)


async def test_redis_restarts_in_the_middle(redis_server):
    router, tiers = make_router(store=redis_server.url, daily_tokens=150, store_timeout=10)
    assert await ask(router) == "From high."
    await eventually(lambda: spent(redis_server.url) == served(tiers))
    redis_server.stop()
    answers = [await ask(router) for _ in range(9)]
    assert (answers[0], answers[-1]) == ("From high.", "From low.")
    redis_server.start()
    await eventually(lambda: spent(redis_server.url) == served(tiers))
    await router.aclose()
    assert spent(redis_server.url) == served(tiers)


def test_foreign_or_newer_store_is_refused_untouched(tmp_path):
    (path := tmp_path / "notes.txt").write_text("not a database, but precious" * 9)
    with pytest.raises(OSError, match="not a database"):
        open_store(path).spending("default")
    assert path.read_text().endswith("precious")
    open_store(path := tmp_path / "new.db").spending("default")
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("UPDATE pickup_format SET version = 2")
    with pytest.raises(OSError, match="newer pickup"):
        open_store(path).spending("default")
    with pytest.raises(ValueError, match="redis://"):
        open_store("postgres://somewhere")
