import asyncio
import functools
import inspect
import logging
import shutil
import socket
import subprocess
import time

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Fail an async test that leaves a task behind, or an error that nobody caught."""
    test = getattr(item, "obj", None)
    if not inspect.iscoroutinefunction(test):
        return

    @functools.wraps(test)
    async def checked(*args, **kwargs):
        before, uncaught = asyncio.all_tasks(), []
        asyncio.get_running_loop().set_exception_handler(
            lambda _, context: uncaught.append(context)
        )
        await test(*args, **kwargs)
        if left := asyncio.all_tasks() - before:
            _, left = await asyncio.wait(left, timeout=0.2)
        assert not left, f"leaked tasks: {left}"
        assert not uncaught

    item.obj = checked


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PICKUP_STORE", str(tmp_path / "default.db"))
    caplog.set_level(logging.INFO, "livekit.plugins.pickup")
    yield
    # LiveKit logs and swallows what a listener raises, which would hide our bugs.
    swallowed = [r for r in caplog.get_records("call") if "failed to emit" in r.getMessage()]
    assert not swallowed


class RedisServer:
    def __init__(self, program, folder):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        self.command = [program, "--bind", "127.0.0.1", "--port", str(self.port)]
        self.command += ["--dir", str(folder), "--appendonly", "yes", "--save", ""]

    def start(self):
        import redis

        self.process = subprocess.Popen(self.command, stdout=subprocess.DEVNULL)
        for _ in range(500):
            try:
                with redis.Redis.from_url(self.url) as client:
                    client.dbsize()
                return
            except redis.RedisError:
                time.sleep(0.02)
        raise RuntimeError("Redis did not start")

    def stop(self):
        self.process.terminate()
        self.process.wait()


@pytest.fixture
def redis_server(tmp_path):
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if program is None:
        pytest.skip("redis-server is not installed, so the Redis tests did not run")
    server = RedisServer(program, tmp_path)
    server.start()
    yield server
    server.stop()


@pytest.fixture(params=["sqlite", "redis"])
def location(request, tmp_path):
    """A real store of each kind."""
    if request.param == "redis":
        return request.getfixturevalue("redis_server").url
    return str(tmp_path / "store.db")
