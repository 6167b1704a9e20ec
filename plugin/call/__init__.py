"""All wiring to `AgentSession`, the room and SIP."""

from .agent import RoutedAgent, RoutedAgentMixin
from .amd import AMD
from .watch import Call, CrisisEvent, watch

__all__ = ["AMD", "Call", "CrisisEvent", "RoutedAgent", "RoutedAgentMixin", "watch"]
