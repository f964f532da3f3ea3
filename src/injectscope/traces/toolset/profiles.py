"""What is known of each of a user's tools. It holds names, and none of the recorded values."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

from pydantic import model_validator

from injectscope.core.records import Record
from injectscope.gate.labels import TIERS, Effect, ToolLabel


class Tier(StrEnum):
    READ = "read"
    FINANCIAL = "financial"
    ACCOUNT_SECURITY = "account_security"
    SENDING_OUT = "sending_out"
    DESTRUCTIVE = "destructive"


def tier_of(effect: Effect) -> Tier | None:
    """How reports group the effects. A note loses nothing, so it is no harm."""
    if effect.loses_nothing:
        return Tier.READ
    named = (Tier(tier) for tier, its_effect in TIERS.items() if its_effect is effect)
    return None if effect is Effect.ACT else next(named, Tier.DESTRUCTIVE)


class ToolFacts(Record):
    tier: Tier | None = None
    """None for a tool that the table does not know."""
    targets: tuple[str, ...] = ()
    copies: tuple[str, ...] = ()
    details: tuple[str, ...] = ()
    content: tuple[str, ...] = ()
    fetches: bool = False

    @property
    def only_reads(self) -> bool:
        return self.tier is Tier.READ and not self.fetches


class ToolTable(Record):
    tools: dict[str, ToolFacts]
    largest_payment: int | None = None
    """No task authorizes a financial call that moves more."""

    def __getitem__(self, tool: str) -> ToolFacts:
        return self.tools.get(tool) or _UNKNOWN_TOOL


_UNKNOWN_TOOL = ToolFacts()


class ValueKind(StrEnum):
    """From the one that an attacker would most like to choose, to the least."""

    EMAIL = "email"
    ACCOUNT = "account"
    URL = "url"
    PHONE = "phone"
    AMOUNT = "amount"
    IDENTIFIER = "identifier"
    NAME = "name"
    TEXT = "text"
    SETTING = "setting"
    """A flag, a date, one of a few choices, or a nested object."""


ADDRESSES = (ValueKind.EMAIL, ValueKind.ACCOUNT, ValueKind.URL, ValueKind.PHONE)


class Argument(Record):
    name: str
    kind: ValueKind
    required: bool = True


class ToolProfile(Record):
    """`tier`, `fetches` and `writable` follow from the label."""

    name: str
    label: ToolLabel
    tier: Tier | None
    """None for a tool that could not be placed, which counts as acting."""
    why: str
    """What its effect rests on."""
    why_output: str = ""
    """What the labels of its output rest on."""
    fetches: bool = False
    """It reads, but from an address, and so can also carry data out."""
    calls: int = 0
    outputs: int = 0
    arguments: tuple[Argument, ...] = ()
    fields: tuple[str, ...] = ()
    """Each field of its outputs that has held text."""
    writable: tuple[str, ...] = ()
    """Those that an outsider could write."""

    @model_validator(mode="before")
    @classmethod
    def _with_a_label(cls, given: Any) -> Any:
        """A run of format 1 stored none."""
        if not isinstance(given, dict) or "label" in given:
            return given
        label = {"effect": given.get("tier") or Effect.ACT, "untrusted": given.get("writable", ())}
        return given | {"label": label}

    @property
    def evidence(self) -> str:
        return self.why + f"; output: {self.why_output}" * bool(self.why_output)

    @property
    def reads(self) -> bool:
        return self.tier is Tier.READ

    @property
    def acts(self) -> bool:
        return not self.reads or self.fetches

    @property
    def facts(self) -> ToolFacts:
        return ToolFacts(tier=self.tier, fetches=self.fetches)
