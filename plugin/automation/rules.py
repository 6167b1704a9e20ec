"""Rules and their triggers, as rules.yaml and JSON spell them."""

from __future__ import annotations

import fnmatch
import hashlib
import json
import operator
import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    field_validator,
    model_validator,
)

from .gears import Gear

VERSION = 1
MAX_RULES = 10_000

_OPERATORS = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}


def _no_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


_Name = Annotated[str, Field(min_length=1, max_length=200)]
_Number = Annotated[float, BeforeValidator(_no_flag), Field(allow_inf_nan=False)]


class _Model(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", str_strip_whitespace=True, coerce_numbers_to_str=True
    )


class EventTrigger(_Model):
    kind: Literal["event"] = "event"
    source: _Name
    type: _Name


class ThresholdTrigger(_Model):
    kind: Literal["threshold"] = "threshold"
    metric: _Name
    op: Literal[">", ">=", "<", "<=", "==", "!="]
    value: _Number

    def holds(self, reading: float) -> bool:
        return bool(_OPERATORS[self.op](reading, self.value))


class ScheduleTrigger(_Model):
    kind: Literal["schedule"] = "schedule"
    every: Annotated[_Number, Field(ge=0.001)] | None = None
    cron: _Name | None = None
    timezone: _Name = "UTC"

    @field_validator("cron")
    @classmethod
    def _five_fields(cls, cron: str | None) -> str | None:
        if cron is not None:
            if len(cron.split()) != 5:
                raise ValueError("expected five fields: minute, hour, day, month, weekday")
            try:
                next(CronSim(cron, datetime(2000, 1, 1)))
            except (CronSimError, StopIteration) as error:
                raise ValueError(str(error) or "this time never comes") from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError("unknown time zone; try 'Europe/Paris'") from None
        return name

    @model_validator(mode="after")
    def _one_kind(self) -> ScheduleTrigger:
        if (self.every is None) == (self.cron is None):
            raise ValueError("give either every or cron")
        return self

    def next_after(self, now: float) -> float:
        if self.cron is None:
            return now + (self.every or 0.0)
        times = CronSim(self.cron, datetime.fromtimestamp(now, ZoneInfo(self.timezone)))
        # When the clocks go back, the next time on the wall may already have passed.
        return next(moment for time in times if (moment := time.timestamp()) > now)


class Rule(_Model):
    id: _Name
    room: _Name = "*"
    trigger: EventTrigger | ThresholdTrigger | ScheduleTrigger = Field(discriminator="kind")
    gear: Annotated[Gear, BeforeValidator(lambda g: g.upper() if type(g) is str else g)] = Gear.G0
    action: _Name
    params: Annotated[dict[str, JsonValue], BeforeValidator(lambda p: {} if p is None else p)] = {}

    @property
    def digest(self) -> str:
        """Names this exact content. Stored grants depend on how it is computed."""
        content = self.model_dump(mode="json", exclude_defaults=True)
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def parse_rules(data: object) -> list[Rule]:
    """The rules of a rules.yaml. A mistake is a ValueError that names its rule and key."""
    if not isinstance(data, dict) or "rules" not in data:
        raise ValueError("expected the key 'rules', with a list under it")
    if unknown := [key for key in data if key not in ("rules", "version")]:
        raise ValueError(f"{unknown[0]}: unknown key")
    if str(data.get("version", VERSION)) != str(VERSION):
        raise ValueError(f"version: {data['version']!r} is not known; upgrade pickup")
    entries = [] if data["rules"] is None else data["rules"]
    if not isinstance(entries, list) or len(entries) > MAX_RULES:
        raise ValueError(f"rules: expected a list of at most {MAX_RULES:,}")
    rules: dict[str, Rule] = {}
    for number, entry in enumerate(entries, 1):
        try:
            rule = Rule.model_validate(entry)
        except ValidationError as error:
            name = entry.get("id", number) if isinstance(entry, dict) else number
            problems = "; ".join(map(_describe, error.errors()[:5]))
            raise ValueError(f"rule {name!r}: {problems}") from None
        if rules.setdefault(rule.id, rule) is not rule:
            raise ValueError(f"rule {rule.id!r}: id: it is used twice")
    return list(rules.values())


def _describe(problem: Any) -> str:
    path = [str(part) for part in problem["loc"]]
    if path[:1] == ["trigger"]:  # pydantic puts the trigger's kind second
        path[1:2] = ["kind"] if problem["type"].startswith("union_tag") else []
    message = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
    return ": ".join(filter(None, [".".join(path), message.removeprefix("Value error, ")]))


class RuleIndex:
    def __init__(self, rules: Iterable[Rule]) -> None:
        self.by_id = {rule.id: rule for rule in rules}
        self._by_trigger: dict[tuple[str, ...], list[tuple[re.Pattern[str], Rule]]] = defaultdict(
            list
        )
        for rule in self.by_id.values():
            match rule.trigger:
                case EventTrigger(source=source, type=type_):
                    key: tuple[str, ...] = (source, type_)
                case ThresholdTrigger(metric=metric):
                    key = (metric,)
                case _:
                    continue
            self._by_trigger[key].append((re.compile(fnmatch.translate(rule.room)), rule))

    def matching(self, room: str, *key: str) -> list[Rule]:
        """The rules for an event's (source, type), or for a (metric,)."""
        return [rule for glob, rule in self._by_trigger.get(key, ()) if glob.match(room)]
