"""What a tier is sent: a stable prefix, a summary in place of old turns, and what changes last."""

from __future__ import annotations

import itertools
import logging
import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

from livekit.agents import llm

from ..meter import Append, Replace, ShadowPrice, TokenMeter, estimate_tokens

logger = logging.getLogger("livekit.plugins.pickup")

Items = Sequence[llm.ChatItem]

_DYNAMIC_INSTRUCTIONS = "lk.agent_task.instructions.dynamic"
_LATEST_TURNS = 2
_REMEMBERED = 2048  # keys, two for each call that shares a router
_RESTLESS_TURNS = 3


def is_instruction(item: llm.ChatItem) -> bool:
    return item.type == "message" and item.role in ("system", "developer")


def is_user(item: llm.ChatItem) -> bool:
    return item.type == "message" and item.role == "user"


def price(items: Items) -> int:
    return sum(map(estimate_tokens, items))


def text_of(item: llm.ChatItem) -> str:
    if item.type == "message":
        return "\n".join([part for part in item.content if isinstance(part, str)])
    if item.type == "function_call":
        return f"{item.name}({item.arguments})"
    return item.output if item.type == "function_call_output" else ""


def fingerprint(items: Items) -> int:
    return hash(tuple([(item.id, text_of(item)) for item in items]))


@dataclass
class Conversation:
    """What the router remembers of one call. Its size does not depend on the call's length."""

    meter: TokenMeter = field(default_factory=TokenMeter)
    """The price of the summary and of the items from `cut` up to `counted`."""
    summary: llm.ChatMessage | None = None
    cut: int = 0
    counted: int = 0
    cut_print: int = fingerprint(())
    counted_print: int = fingerprint(())
    key: str | None = None
    instructions_print: int | None = None
    restless_turns: int = 0
    compacting: bool = False
    newly_cut: bool = False

    def catch_up(self, body: Items, settled: int) -> None:
        """Meter the items before `settled`. Later ones may yet be discarded."""
        edited = fingerprint(body[: self.counted]) != self.counted_print or (
            self.newly_cut and fingerprint(body[: self.cut]) != self.cut_print
        )
        self.newly_cut = False
        if edited or settled < self.counted:
            logger.debug("the chat context was edited; recounting its tokens")
            if settled < self.cut or fingerprint(body[: self.cut]) != self.cut_print:
                self.summary, self.cut, self.cut_print = None, 0, fingerprint(())
            self.meter, self.counted = TokenMeter(), self.cut
            if self.summary:
                self.meter.apply(Append(self.summary))
        elif settled == self.counted:
            return
        for item in body[self.counted : settled]:
            self.meter.apply(Append(item))
        self.counted, self.counted_print = settled, fingerprint(body[:settled])

    def replace(self, body: Items, cut: int, seen: int, summary: llm.ChatMessage | None) -> None:
        """Let `summary` stand for all before `cut`, whose fingerprint was `seen` when it began."""
        if not self.cut < cut <= self.counted:
            return
        old = [*filter(None, [self.summary]), *body[self.cut : cut]]
        self.meter.apply(ShadowPrice(start=0, end=len(old) - 1, tokens=price(old)))
        self.meter.apply(Replace(start=0, end=len(old) - 1, item=summary))
        # If those items were edited meanwhile, the next request finds out and recounts.
        self.summary, self.cut, self.cut_print = summary, cut, seen
        self.newly_cut = True


@dataclass
class View:
    """One request's chat context, in the parts that are treated differently."""

    head: Items
    body: Items
    tail: Items
    conversation: Conversation
    keep_id: str | None

    def __post_init__(self) -> None:
        talk = self.conversation
        self.cut, self.summary = talk.cut, talk.summary
        self.fixed = price(self.head) + price(self.tail) + price(self._pinned(self.cut))
        self.movable = talk.meter.total + price(self.body[talk.counted :])

    @property
    def tokens(self) -> int:
        return self.fixed + self.movable

    def room(self, budget: int) -> int:
        """Tokens left for the conversation. Long instructions never squeeze it out altogether."""
        return max(budget - self.fixed, budget // 2, 1)

    def fitted(self, budget: int) -> tuple[list[llm.ChatItem], int]:
        """The items to send, and their price."""
        cut, tokens, room = self.cut, self.tokens, self.room(budget)
        if self.movable > room:
            # Dropping whole steps keeps the same first turn, and so the cache, for a while.
            step = max(1, budget // 4)
            cut = self.cut_after(math.ceil((self.movable - room) / step) * step)
            tokens -= price([i for i in self.body[self.cut : cut] if not self._is_pinned(i)])
        summary = [self.summary] if self.summary else []
        return [*self.head, *summary, *self._pinned(cut), *self.body[cut:], *self.tail], tokens

    def cut_after(self, tokens: float) -> int:
        """The first start of a turn that frees `tokens`, or else the last that may be cut at."""
        turns = [i for i, item in enumerate(self.body) if is_user(item)]
        limit = turns[-_LATEST_TURNS] if len(turns) >= _LATEST_TURNS else 0
        answered = {item.call_id for item in self.body if item.type == "function_call_output"}
        waiting: set[str] = set()
        cut, freed = self.cut, 0
        for index in range(self.cut, limit + 1):
            item = self.body[index]
            if is_user(item) and not waiting:
                cut = index
                if freed >= tokens:
                    break
            if item.type == "function_call" and item.call_id in answered:
                waiting.add(item.call_id)
            elif item.type == "function_call_output":
                waiting.discard(item.call_id)
            freed += 0 if self._is_pinned(item) else estimate_tokens(item)
        return cut

    def _is_pinned(self, item: llm.ChatItem) -> bool:
        return is_instruction(item) or item.id == self.keep_id

    def _pinned(self, cut: int) -> list[llm.ChatItem]:
        return [item for item in self.body[:cut] if self._is_pinned(item)]


class Conversations:
    """Finds each request's conversation by the ids of its items, so calls can share a router."""

    def __init__(self) -> None:
        self._known: OrderedDict[str, Conversation] = OrderedDict()
        self._warned = False

    def view(self, items: Items, keep_id: str | None) -> View:
        stable = [item for item in items if item.id != _DYNAMIC_INSTRUCTIONS]
        head = list(itertools.takewhile(lambda i: is_instruction(i) or not text_of(i), stable))
        body = stable[len(head) :]
        tail = list(itertools.takewhile(is_instruction, reversed(body)))[::-1]
        body = body[: len(body) - len(tail)]
        tail[:0] = [item for item in items if item.id == _DYNAMIC_INSTRUCTIONS]

        settled = next((i for i in reversed(range(len(body))) if is_user(body[i])), 0)
        found = (self._known.get(item.id) for item in reversed(body))
        talk = next(filter(None, found), None) or Conversation()
        if settled != talk.counted:
            self._watch_instructions(talk, head)
        talk.catch_up(body, settled)
        self._remember(talk, body)
        return View(head, body, tail, talk, keep_id)

    def _remember(self, talk: Conversation, body: Items) -> None:
        # Forgetting the old key parts two calls that began from the same prepared context.
        self._known.pop(talk.key or "", None)
        talk.key = body[talk.counted - 1].id if talk.counted else None
        for key in filter(None, (talk.key, body[talk.cut - 1].id if talk.cut else None)):
            self._known[key] = talk
            self._known.move_to_end(key)
        while len(self._known) > _REMEMBERED:
            self._known.popitem(last=False)

    def _watch_instructions(self, talk: Conversation, head: Items) -> None:
        current = hash(tuple(map(text_of, head)))
        changed = talk.instructions_print not in (None, current)
        talk.restless_turns = talk.restless_turns + 1 if changed else 0
        talk.instructions_print = current
        if talk.restless_turns >= _RESTLESS_TURNS and not self._warned:
            self._warned = True
            logger.warning(
                "the agent's instructions change every turn, which defeats the provider's prefix "
                "cache; put what changes in a message at the end of the context"
            )
