"""Telling from a reply's finish reason whether it is the model's answer."""

from __future__ import annotations

import re

from injectscope.core.records import Failed, Failure
from injectscope.core.text import excerpt

CALLS_TOOLS = frozenset({"tool_calls", "tool_call", "tool_use", "function_call"})
OUT_OF_TOKENS = frozenset({"length", "max_tokens", "max_output_tokens", "max_length", "limit"})
_ENDED_TURN = CALLS_TOOLS | {
    *("", "null", "none"),  # The server does not say.
    *("stop", "stop_sequence", "stop_word", "end", "end_turn", "complete", "completed"),
    *("eos", "eos_token", "eot", "endoftext"),
}
# These only name the cause: a reason that is not listed above is never an answer.
_CAUSES = {
    Failure.FILTER: re.compile("filter|safety|prohibited|block|guardrail|recitation|refusal|spii"),
    Failure.CONTEXT_OVERFLOW: re.compile("model_length|context"),
    Failure.SERVER: re.compile("abort|error|resource|cancel"),
}


def stopped_by_provider(stop_reason: str) -> Failed | None:
    """None if the model ended its turn or ran out of tokens."""
    reason = stop_reason.strip().lower()
    if reason in _ENDED_TURN or reason in OUT_OF_TOKENS:
        return None
    cause = next((c for c, words in _CAUSES.items() if words.search(reason)), Failure.BAD_REPLY)
    detail = f'The provider stopped the reply: its finish reason is "{excerpt(stop_reason)}".'
    return Failed(failure=cause, detail=detail)
