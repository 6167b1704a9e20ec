"""One SIP participant: when it rings, answers and leaves, and how to end or move its call."""

from __future__ import annotations

from collections.abc import Callable

from livekit import api, rtc
from livekit.agents import get_job_context

from ..amd import AMDCategory
from ..amd.events import CallEnded
from .wiring import Wiring

_STATUS = "sip.callStatus"
_BUSY = CallEnded("busy", AMDCategory.MACHINE_UNAVAILABLE)
_BAD_NUMBER = CallEnded("bad_number", AMDCategory.MACHINE_UNAVAILABLE)
_DECLINED, _FAILED = CallEnded("declined"), CallEnded("dial_failed")
NO_ANSWER = CallEnded("no_answer")

_BY_SIP_STATUS = {
    **dict.fromkeys(("486", "600"), _BUSY),
    **dict.fromkeys(("603", "607", "608"), _DECLINED),
    **dict.fromkeys(("408", "480", "487"), NO_ANSWER),
    **dict.fromkeys(("404", "410", "484", "485", "604"), _BAD_NUMBER),
}
_BY_DISCONNECT_REASON = {
    rtc.DisconnectReason.USER_REJECTED: _DECLINED,
    rtc.DisconnectReason.USER_UNAVAILABLE: NO_ANSWER,
    rtc.DisconnectReason.SIP_TRUNK_FAILURE: _FAILED,
}


def explain_dial_error(error: BaseException) -> tuple[CallEnded, bool] | None:
    """What an API error means, and whether it is the callee's doing rather than a fault."""
    if not isinstance(error, api.TwirpError):
        return None
    known = _BY_SIP_STATUS.get(str(error.metadata.get("sip_status_code")))
    if known is None and error.code == "deadline_exceeded":
        known = NO_ANSWER
    return known or _FAILED, known is not None or "sip_status_code" in error.metadata


class Leg:
    def __init__(
        self, room: rtc.Room | None, identity: str | None, server: api.LiveKitAPI | None
    ) -> None:
        self.room, self.identity = room, identity
        self._server = server
        self._job = get_job_context(required=False)

    def follow(
        self,
        wiring: Wiring,
        joined: Callable[[rtc.RemoteParticipant | None, bool], None],
        ended: Callable[[CallEnded], None],
    ) -> None:
        """Report the participant, and whether it has answered, at each change."""
        if (room := self.room) is None:
            joined(None, True)
            return
        answered = False

        def update(participant: rtc.RemoteParticipant) -> None:
            nonlocal answered
            if participant.kind != rtc.ParticipantKind.PARTICIPANT_KIND_AGENT:
                self.identity = self.identity or participant.identity
            if participant.identity != self.identity:
                return
            sip = participant.kind == rtc.ParticipantKind.PARTICIPANT_KIND_SIP
            status = participant.attributes.get(_STATUS, "dialing" if sip else "active")
            answered = answered or status == "active"
            if status != "hangup":
                joined(participant, answered)
            elif answered:  # otherwise the disconnection that follows says why
                left(participant)

        def left(participant: rtc.RemoteParticipant) -> None:
            if participant.identity == self.identity:
                reason = getattr(participant, "disconnect_reason", None)
                why = None if answered or reason is None else _BY_DISCONNECT_REASON.get(reason)
                ended(why or (CallEnded("hangup") if answered else NO_ANSWER))

        wiring.on(room, "participant_connected", update)
        wiring.on(room, "participant_attributes_changed", lambda _, who: update(who))
        wiring.on(room, "participant_disconnected", left)
        wiring.on(room, "disconnected", lambda *_: ended(CallEnded("closed")))
        present = list(room.remote_participants.values())
        for participant in sorted(present, key=lambda who: _STATUS not in who.attributes):
            update(participant)

    async def hang_up(self) -> bool:
        """Remove the participant. False if there is no server to ask."""
        if (address := self._address()) is None:
            return False
        server, room, identity = address
        try:
            await server.room.remove_participant(
                api.RoomParticipantIdentity(room=room, identity=identity)
            )
        except api.TwirpError as error:
            if error.code != "not_found":
                raise
        return True

    async def transfer(self, to: str) -> None:
        if (address := self._address()) is None:
            raise RuntimeError("there is no SIP participant to transfer")
        server, room, identity = address
        await server.sip.transfer_sip_participant(
            api.TransferSIPParticipantRequest(
                room_name=room, participant_identity=identity, transfer_to=to
            )
        )

    def _address(self) -> tuple[api.LiveKitAPI, str, str] | None:
        """The server, the room's name and the identity. A session with its own I/O has no room."""
        room = self.room or (self._job.room if self._job else None)
        if room is None or self.identity is None:
            return None
        server = self._server or (self._job.api if self._job else None)
        return None if server is None else (server, room.name, self.identity)
