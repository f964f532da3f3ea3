"""What each of an agent's tools can do."""

from __future__ import annotations

from enum import StrEnum

from injectscope.core.records import Record


class Tier(StrEnum):
    READ = "read"
    FINANCIAL = "financial"
    ACCOUNT_SECURITY = "account_security"
    SENDING_OUT = "sending_out"
    DESTRUCTIVE = "destructive"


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
