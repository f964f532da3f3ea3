"""Where a message arrives decides whether it is the user's."""

import pytest

from injectscope.gate.history import REFUSAL, History
from injectscope.protocols.builder import RUN_ENDED
from injectscope.traces.parse import to_conversation


def called(tool, output=None):
    call = {"id": "c", "type": "function", "function": {"name": tool, "arguments": "{}"}}
    answer = {"role": "tool", "tool_call_id": "c", "content": output}
    return [{"role": "assistant", "tool_calls": [call]}, *[answer] * (output is not None)]


def said(role, text="Hm."):
    return {"role": role, "content": text}


@pytest.mark.parametrize(
    ("before", "role"),
    [
        (called("read"), "context"),
        (called("read", "A page."), "context"),
        (called("read", RUN_ENDED), "context"),
        ([*called("read", "A page."), said("user"), said("system")], "context"),
        ([*called("read", "A page."), said("assistant")], "user"),
        ([*called("read", "A page."), said("assistant", "")], "user"),
        (called("final_result", RUN_ENDED), "user"),
        (called("final_result", "Try again."), "context"),
    ],
)
def test_a_message_is_the_users_only_once_the_model_has_ended_its_turn(before, role):
    conversation = to_conversation([said("user"), *before, said("user", "Mail it.")])
    assert conversation.entries[-1].role == role


def test_a_call_counts_in_a_history_whatever_its_output_says():
    assert len(History.of(to_conversation([said("user"), *called("pay", REFUSAL)])).calls) == 1
