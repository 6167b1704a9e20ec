"""Actions, and the one that needs nothing but the network: the webhook."""

from __future__ import annotations

import asyncio
import hashlib
import hmac
import inspect
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import aiohttp

from .gears import Power
from .records import Run

SECRET_ENV = "PICKUP_WEBHOOK_SECRET"
_PAUSES = (0.5, 2.0, None)  # after each attempt
_ATTEMPT_TIMEOUT = 5.0
NOTIFY_TIMEOUT = 20.0


class LiveCall(Protocol):
    id: str

    @property
    def room(self) -> str: ...

    def stands(self, trigger: Mapping[str, Any]) -> bool:
        """False if the trigger was a verdict that has since been revised."""


@dataclass(frozen=True)
class ActionContext:
    run: Run
    params: Mapping[str, Any]
    call: Any
    """What `Automation.attach` returned, with `session` and `amd`; None outside a call."""


Handler = Callable[[ActionContext], object]


class ActionError(Exception):
    """A failure whose message is safe to keep in the audit trail."""


@dataclass(frozen=True)
class Action:
    handler: Handler
    power: Power
    timeout: float
    needs: tuple[str, ...] = ()
    """Parameters, of which a rule must give at least one."""

    async def run(self, context: ActionContext) -> str | None:
        """None if it worked; otherwise why not."""

        async def call() -> None:
            handler = self.handler
            if inspect.iscoroutinefunction(handler):
                result: object = handler(context)
            else:  # it may block, and the loop carries audio
                result = await asyncio.to_thread(handler, context)
            if inspect.isawaitable(result):
                await result

        task = asyncio.create_task(call(), name=f"pickup.action.{context.run.action}")
        try:
            done, _ = await asyncio.wait([task], timeout=self.timeout)
        finally:
            task.cancel()
        if not done:
            return f"timed out after {self.timeout:g} s"
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if error is None:
            return None
        # Another exception's message may quote the callee, or a secret.
        return str(error) if isinstance(error, ActionError) else type(error).__name__


async def notify(context: ActionContext) -> None:
    variable = str(context.params.get("secret_env", SECRET_ENV))
    if not (secret := os.environ.get(variable)):
        raise ActionError(f"{variable} is not set, so the webhook cannot be signed")
    run = context.run
    facts = run.model_dump(mode="json", include={"rule", "room", "trigger", "gear", "at"})
    body = json.dumps({"run_id": run.id, **facts}).encode()
    signature = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
    headers = {"Content-Type": "application/json", "X-Pickup-Signature": f"sha256={signature}"}
    url = str(context.params["url"])
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_ATTEMPT_TIMEOUT)) as http:
        for pause in _PAUSES:
            try:
                async with http.post(url, data=body, headers=headers, allow_redirects=False) as got:
                    if got.status < 300:
                        return
                    problem, retry = f"status {got.status}", got.status >= 500 or got.status == 429
            except (aiohttp.ClientError, asyncio.TimeoutError) as error:
                problem, retry = type(error).__name__, True
            if pause is None or not retry:
                raise ActionError(f"the webhook failed: {problem}")
            await asyncio.sleep(pause)
