"""The schema of models.yaml."""

from __future__ import annotations

import os
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from livekit.agents import llm

from .budget import BudgetConfig
from .scenes import Tier, place


def _short_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value or ""})


def _no_flag(value: object) -> object:
    if value is None or isinstance(value, bool):
        raise ValueError("expected a number")
    return value


_Tier = Annotated[Tier, BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)]
_Number = Annotated[float, BeforeValidator(_no_flag), Field(ge=0, le=1e15)]
_Count = Annotated[int, BeforeValidator(_no_flag), Field(ge=0, le=10**15)]
_Text = Annotated[str, Field(min_length=1)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)


class _Model(_Section):
    model: _Text
    base_url: Annotated[str, Field(pattern="^https?://")] | None = None
    api_key_env: _Text | None = None
    context_budget: _Count | None = None

    def build(self, where: str) -> llm.LLM[Any] | str:
        if self.base_url is None and self.api_key_env is None:
            return self.model
        key = os.environ.get(self.api_key_env) if self.api_key_env else "none"
        if not key:
            raise ValueError(f"{where}.api_key_env: {self.api_key_env} is not set")
        try:
            from livekit.plugins import openai
        except ImportError:
            raise ValueError(f"{where}: an endpoint needs the 'openai' extra") from None
        url = self.base_url or "https://api.openai.com/v1"
        return openai.LLM(model=self.model, base_url=url, api_key=key)


class _Scene(_Section):
    tier: _Tier | None = None
    floor: _Tier | None = None


class _Budget(_Section):
    daily_tokens: Annotated[_Count | None, BeforeValidator(_no_flag)] = None
    warn_ratio: Annotated[_Number, Field(le=1)] = 0.8
    hard_stop_ratio: Annotated[_Number, Field(le=1)] = 0.95
    timezone: _Text = "UTC"
    store: _Text | None = None
    name: _Text = "default"


_Empty = BeforeValidator(lambda value: {} if value is None else value)


class ModelsFile(_Section):
    version: Literal[1, "1"] = 1
    tiers: dict[Literal["high", "standard", "low"], Annotated[_Model, _short_for("model")]] = Field(
        min_length=1
    )
    routing: Annotated[dict[str, Annotated[_Scene, _short_for("tier")]], _Empty] = {}
    budget: Annotated[_Budget, _Empty] = _Budget()

    @classmethod
    def parse(cls, data: object) -> ModelsFile:
        try:
            file = cls.model_validate(data)
        except ValidationError as error:
            problems = [
                f"{'.'.join(map(str, problem['loc'])) or 'the file'}: "
                + ("unknown key" if problem["type"] == "extra_forbidden" else problem["msg"])
                for problem in error.errors()[:5]
            ]
            raise ValueError("; ".join(problems)) from None
        file.routing = {name.lower(): scene for name, scene in file.routing.items()}
        section = "routing"
        try:
            for name, scene in file.routing.items():
                place(name, scene.tier, scene.floor)
            section = "budget"
            file.budget_config()
        except ValueError as error:
            raise ValueError(f"{section}.{error}") from None
        return file

    def budget_config(self) -> BudgetConfig:
        daily = float("inf") if self.budget.daily_tokens is None else self.budget.daily_tokens
        budget = self.budget
        return BudgetConfig(daily, budget.warn_ratio, budget.hard_stop_ratio, budget.timezone)

    def placements(self) -> dict[str, Any]:
        """The keywords that `ModelRouter` and `RouterLLM` share."""
        budgets = {Tier(name): tier.context_budget for name, tier in self.tiers.items()}
        return {
            "scenes": {name: scene.model_dump() for name, scene in self.routing.items()},
            "context_budgets": {tier: size for tier, size in budgets.items() if size is not None},
        }

    def router_options(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """The keywords of `RouterLLM`. A tier that is overridden needs no key."""
        tiers = {str(n): t.build(f"tiers.{n}") for n, t in self.tiers.items() if n not in overrides}
        budget = self.budget.model_dump()
        return {
            "budget_name": budget.pop("name"),
            **budget,
            **tiers,
            **self.placements(),
            **overrides,
        }
