"""A token meter whose state is one total and at most one claim, however long the call."""

from .estimate import estimate_tokens
from .fold import Append, OtherEvent, Replace, ShadowPrice, ShadowPriceError, TokenMeter, fold

__all__ = [
    "Append",
    "OtherEvent",
    "Replace",
    "ShadowPrice",
    "ShadowPriceError",
    "TokenMeter",
    "estimate_tokens",
    "fold",
]
