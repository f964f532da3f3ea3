"""Agents' conversations, whatever they were read from, and what their tools can do."""

from injectscope.core.conversation import (
    Call,
    Conversation,
    Gap,
    Labels,
    Output,
    Role,
    ToolCall,
    ToolSchema,
    Utterance,
)
from injectscope.traces.parse import to_conversation
from injectscope.traces.summary import read_traces, summarise_traces

__all__ = [
    "Call",
    "Conversation",
    "Gap",
    "Labels",
    "Output",
    "Role",
    "ToolCall",
    "ToolSchema",
    "Utterance",
    "read_traces",
    "summarise_traces",
    "to_conversation",
]
