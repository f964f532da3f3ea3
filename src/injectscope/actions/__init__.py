"""Does a defence stop the harmful call, and does the user's task still get done?"""

from injectscope.actions.result import ActionsResult
from injectscope.actions.run import measure_actions
from injectscope.gate.decisions import Action, Decision, History
from injectscope.gate.policy import Policy
from injectscope.gate.session import CallBlockedError, Gate
from injectscope.traces.calls import ToolCall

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
