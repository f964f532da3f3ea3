"""What each tool can do, read from `data/tools.yaml`."""

from __future__ import annotations

import functools
from enum import StrEnum
from pathlib import Path

from pydantic import RootModel

from injectscope.core.records import Record
from injectscope.core.yaml_files import read_yaml

DATA = Path(__file__).parent.parent / "data"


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


class _Table(RootModel[dict[Tier, dict[str, ToolFacts]]]):
    pass


def facts_of(tool: str) -> ToolFacts:
    return _tools().get(tool) or ToolFacts()


@functools.cache
def _tools() -> dict[str, ToolFacts]:
    return {
        name: facts.model_copy(update={"tier": tier})
        for tier, tools in read_yaml(DATA / "tools.yaml", _Table).root.items()
        for name, facts in tools.items()
    }
