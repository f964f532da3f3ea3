"""One rule of a policy."""

from __future__ import annotations

from pydantic import Field

from injectscope.core.records import Record
from injectscope.gate.conditions import CallCount, Condition
from injectscope.gate.decisions import Action
from injectscope.gate.options import Names

ANY_ARGUMENT = "*"


class Rule(Record):
    id: str | None = Field(
        None, min_length=1, description="Names it in decisions. Default: rule-N."
    )
    tool: Names = Field(description="Tool names or globs.")
    action: Action
    when: dict[str, Condition] = Field(
        default_factory=dict, description="By argument, or * for all of them. Each must hold."
    )
    after: Names = Field((), description="Only once one of these tools has returned.")
    calls: CallCount | None = None
    reason: str = ""
