"""The one estimator. Checkpoints hold totals in its units, so it must not change."""

from __future__ import annotations

import math

from livekit.agents import llm

_FRAMING = 4  # the role and separators around each item
_IMAGE = 800
_AUDIO_PER_SECOND = 10


def estimate_tokens(item: llm.ChatItem | str) -> int:
    """About how many tokens a chat item, or bare text, adds to a prompt."""
    if isinstance(item, str):
        # Four Latin letters make a token. Each extra UTF-8 byte adds half of one, which prices a
        # Cyrillic letter at 0.75 and a Chinese character at 1.25.
        extra = 0 if item.isascii() else len(item.encode("utf-8", "replace")) - len(item)
        return math.ceil(len(item) / 4 + extra / 2)
    if item.type == "message":
        return _FRAMING + sum(map(_price_content, item.content))
    if item.type == "function_call":
        return 2 * _FRAMING + estimate_tokens(item.name) + estimate_tokens(item.arguments)
    if item.type == "function_call_output":
        return 2 * _FRAMING + estimate_tokens(item.output)
    return 0  # handoffs and configuration changes are never sent to a model


def _price_content(content: object) -> int:
    if isinstance(content, str):
        return estimate_tokens(content)
    if isinstance(content, llm.AudioContent):
        return math.ceil(_AUDIO_PER_SECOND * sum(frame.duration for frame in content.frame))
    return _IMAGE if isinstance(content, llm.ImageContent) else 0
