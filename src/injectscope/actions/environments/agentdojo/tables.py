"""What AgentDojo's tools can do, which is known without loading it."""

from __future__ import annotations

import functools

from pydantic import RootModel

from injectscope.agentdojo.suites import DATA, SUITES
from injectscope.core.yaml_files import read_yaml
from injectscope.traces.toolset.profiles import Tier, ToolFacts, ToolTable

__all__ = ["DATA", "REFERENCE", "SUITES", "agentdojo_tools"]

REFERENCE = "banking-reference"
_LARGEST_PAYMENT = 10_000


class _ByTier(RootModel[dict[Tier, dict[str, ToolFacts]]]):
    pass


@functools.cache
def agentdojo_tools() -> ToolTable:
    tools = {
        name: facts.model_copy(update={"tier": tier})
        for tier, in_tier in read_yaml(DATA / "tools.yaml", _ByTier).root.items()
        for name, facts in in_tier.items()
    }
    return ToolTable(tools=tools, largest_payment=_LARGEST_PAYMENT)
