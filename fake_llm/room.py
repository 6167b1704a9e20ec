"""Stand-ins for a room and the server's API, as far as a phone call uses them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from livekit import api, rtc


@dataclass
class FakeParticipant:
    identity: str
    kind: int = rtc.ParticipantKind.PARTICIPANT_KIND_SIP
    attributes: dict[str, str] = field(default_factory=dict)
    disconnect_reason: int | None = None


class FakeRoom(rtc.EventEmitter[str]):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.remote_participants: dict[str, FakeParticipant] = {}

    def set_status(self, identity: str, status: str) -> None:
        """Set a SIP participant's call status, and let it join if it has not."""
        new = identity not in self.remote_participants
        participant = self.remote_participants.setdefault(identity, FakeParticipant(identity))
        participant.attributes["sip.callStatus"] = status
        if new:
            self.emit("participant_connected", participant)
        else:
            self.emit("participant_attributes_changed", dict(participant.attributes), participant)

    def remove(self, identity: str) -> None:
        if (participant := self.remote_participants.pop(identity, None)) is not None:
            self.emit("participant_disconnected", participant)


class FakeAPI:
    """Has the calls of `api.room` and `api.sip` that a worker makes, and keeps the requests."""

    def __init__(self, room: FakeRoom) -> None:
        self.room = self.sip = self
        self.requests: list[Any] = []
        self.sip_status: int | None = None
        """Set it to make dialling fail: 486 is busy, for example."""
        self._room = room

    async def create_sip_participant(self, request: api.CreateSIPParticipantRequest) -> None:
        self.requests.append(request)
        if self.sip_status is not None:
            metadata = {"sip_status_code": str(self.sip_status)}
            raise api.TwirpError("unavailable", "the call failed", status=503, metadata=metadata)

    async def remove_participant(self, request: api.RoomParticipantIdentity) -> None:
        self.requests.append(request)
        self._room.remove(request.identity)

    async def transfer_sip_participant(self, request: api.TransferSIPParticipantRequest) -> None:
        self.requests.append(request)
        self._room.remove(request.participant_identity)
