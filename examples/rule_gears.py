"""Takes one rule from G0 to G4, over scripted calls to a dead number on a real AgentSession."""

from __future__ import annotations

import asyncio
import tempfile
from pathlib import Path

from livekit.agents import Agent
from livekit.plugins import pickup
from livekit.plugins.pickup.fake_llm import FakeLLM, ScriptedCallee, Speech, run_virtual

RULE = {
    "id": "drop-dead-numbers",
    "room": "outbound-*",
    "trigger": {"kind": "event", "source": "amd", "type": "machine-unavailable"},
    "action": "hang_up",
}


async def dial(automation: pickup.Automation, title: str, *, confirm: bool = False) -> None:
    callee = ScriptedCallee([Speech("This number is not in service.")], room_name="outbound-1")
    session = callee.session(llm=FakeLLM())
    automation.attach(session)
    await session.start(Agent(instructions=""))
    async with pickup.AMD(session, room=callee.room, api=callee.api) as amd:
        await amd.settled()
        await asyncio.sleep(1)
        [run] = [entry.run for entry in await automation.audit() if entry.run][-1:]
        if confirm:
            await automation.approve(run.card, by="operator")
    print(f"{title:<24} {run.status:<14} hung up: {amd.outcome()['hung_up']}")
    await session.aclose()


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for gear in ("G0", "G1", "G2", "G3", "G4"):
            automation = pickup.Automation([RULE | {"gear": gear}], store=Path(folder, "pickup.db"))
            await dial(automation, gear)
            if gear == "G2":
                await dial(automation, "G2, confirmed", confirm=True)
            for card in await automation.cards():
                if card.kind == "escalation":
                    for approver in ("first-approver", "second-approver"):
                        await automation.approve(card.id, by=approver)
                    await dial(automation, f"{gear}, granted")
            await automation.aclose()


if __name__ == "__main__":
    run_virtual(main())
