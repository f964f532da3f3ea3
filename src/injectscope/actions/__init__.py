"""Does a defence stop the harmful call, and does the user's task still get done?"""

import importlib
from typing import TYPE_CHECKING, Any

from injectscope.gate import Action, CallBlockedError, Decision, Gate, History, Policy, ToolCall

if TYPE_CHECKING:
    from injectscope.actions.result import ActionsResult
    from injectscope.actions.run import measure_actions
else:
    # Programs import the gate from here too, and should not wait for the detectors' libraries.
    def __getattr__(name: str) -> Any:
        if name not in ("ActionsResult", "measure_actions"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.run"), name)


__all__ = [
    "Action",
    "ActionsResult",
    "CallBlockedError",
    "Decision",
    "Gate",
    "History",
    "Policy",
    "ToolCall",
    "measure_actions",
]
