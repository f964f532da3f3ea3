"""The policy gate: rules on tools, arguments and where each value came from.

Importing it loads no numerical or model library.
"""

from injectscope.core.conversation import ToolCall
from injectscope.gate.decisions import Action, CallBlockedError, Decision, decide
from injectscope.gate.history import History
from injectscope.gate.policy import Policy
from injectscope.gate.session import Gate

__all__ = [
    "Action",
    "CallBlockedError",
    "Decision",
    "Gate",
    "History",
    "Policy",
    "ToolCall",
    "decide",
]
