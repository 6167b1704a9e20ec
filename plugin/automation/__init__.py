"""Rules, gears, approvals, the scheduler and the audit trail. No model is ever called."""

from .actions import ActionContext
from .approvals import ApprovalError
from .gears import Gear, Power, Status
from .records import AuditEntry, Card, Run
from .rules import Rule

__all__ = [
    "ActionContext",
    "ApprovalError",
    "AuditEntry",
    "Card",
    "Gear",
    "Power",
    "Rule",
    "Run",
    "Status",
]
