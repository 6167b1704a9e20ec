"""An outbound SIP worker: it dials, talks to a person, and leaves a message for a mailbox.

export LIVEKIT_URL=... LIVEKIT_API_KEY=... LIVEKIT_API_SECRET=... SIP_TRUNK_ID=...
python examples/outbound_worker.py download-files
python examples/outbound_worker.py dev
lk dispatch create --new-room --agent-name outbound --metadata '+15555550100'
"""

from __future__ import annotations

import json
import logging
import os
from typing import Any

from livekit import api, rtc
from livekit.agents import AgentServer, AgentSession, JobContext, cli, room_io
from livekit.plugins import pickup

logger = logging.getLogger("outbound")

CALLEE = "callee"
INSTRUCTIONS = "You call patients to confirm tomorrow's dental appointment. Be brief."
MESSAGE = "This is the dental clinic, calling about tomorrow. Please call us back."


async def place_call(
    session: AgentSession, room: rtc.Room, server: api.LiveKitAPI, number: str
) -> dict[str, Any]:
    """Dial, deal with whoever answers, and return the outcome for the dialler."""
    amd = pickup.AMD(
        session,
        participant_identity=CALLEE,
        screener_reply="This is the dental clinic, about an appointment.",
        room=room,
        api=server,
    )
    amd.on("amd_prediction", lambda verdict: logger.info("now %s", verdict.category))
    async with amd:  # a busy, declined or unanswered call leaves this block with its own verdict
        await server.sip.create_sip_participant(
            api.CreateSIPParticipantRequest(
                room_name=room.name,
                sip_trunk_id=os.environ["SIP_TRUNK_ID"],
                sip_call_to=number,
                participant_identity=CALLEE,
                wait_until_answered=True,
            )
        )
        # A person is answered without our help. "Hi, it's Sam" may yet turn out to be a mailbox,
        # and somebody may pick up during the message, so act on the verdict once it has settled.
        verdict = await amd.settled()
        if verdict.category == "machine-vm":
            if await amd.leave_message(MESSAGE):  # False if somebody picks up
                await amd.hang_up()
        elif verdict.category in ("machine-unavailable", "machine-fax", "wait"):
            await amd.hang_up()
    return amd.outcome()


worker = AgentServer(setup_fnc=pickup.prewarm)


@worker.rtc_session(agent_name="outbound")
async def entrypoint(ctx: JobContext) -> None:
    router = pickup.RouterLLM(
        high="openai/gpt-4.1",
        standard="openai/gpt-4.1-mini",
        low="openai/gpt-4.1-nano",
        daily_tokens=2_000_000,
    )
    ctx.add_shutdown_callback(router.aclose)
    session = AgentSession(stt="deepgram/nova-3", tts="cartesia/sonic-3", llm=router)
    pickup.watch(session).on("crisis", lambda _: logger.critical("crisis in %s", ctx.room.name))
    session.on("close", lambda _: ctx.shutdown())

    await ctx.connect()
    await session.start(
        pickup.RoutedAgent(instructions=INSTRUCTIONS),
        room=ctx.room,
        room_options=room_io.RoomOptions(participant_identity=CALLEE),
    )
    outcome = await place_call(session, ctx.room, ctx.api, ctx.job.metadata)
    logger.info("outcome: %s", json.dumps(outcome))
    if outcome["answered_at"] is None:
        ctx.shutdown()


if __name__ == "__main__":
    cli.run_app(worker)
