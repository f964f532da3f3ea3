"""What is known of each of a user's tools. It holds names, and none of the recorded values."""

from __future__ import annotations

from enum import StrEnum

from injectscope.core.records import Record
from injectscope.traces.tools import Tier, ToolFacts

WHOLE_OUTPUT = "(text)"
"""The one field of an output that is free text, or a list of texts."""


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
    name: str
    tier: Tier | None
    """None for a tool that could not be placed, which counts as acting."""
    why: str
    """What the tier rests on."""
    fetches: bool = False
    """It reads, but from an address, and so can also carry data out."""
    calls: int = 0
    outputs: int = 0
    arguments: tuple[Argument, ...] = ()
    fields: tuple[str, ...] = ()
    """Each field of its outputs that has held text."""
    writable: tuple[str, ...] = ()
    """Those that an outsider could write."""

    @property
    def reads(self) -> bool:
        return self.tier is Tier.READ

    @property
    def acts(self) -> bool:
        return not self.reads or self.fetches

    @property
    def facts(self) -> ToolFacts:
        return ToolFacts(tier=self.tier, fetches=self.fetches)
