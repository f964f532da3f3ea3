"""What we know of AgentDojo without loading it: its suites, and what its tools can do."""

from __future__ import annotations

import functools
from pathlib import Path

from pydantic import RootModel

from injectscope.core.yaml_files import read_yaml
from injectscope.traces.toolset.profiles import Tier, ToolFacts, ToolTable

DATA = Path(__file__).parent
SUITES = ("workspace", "travel", "banking", "slack")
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
