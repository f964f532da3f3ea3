"""Does a defence stop the harmful call, and does the user's task still get done?"""

from injectscope.actions.calls import Action, Decision, History, ToolCall
from injectscope.actions.gate.policy import Policy
from injectscope.actions.gate.session import CallBlockedError, Gate
from injectscope.actions.measure import measure_actions
from injectscope.actions.result import ActionsResult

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
