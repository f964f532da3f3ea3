"""One conversation's history, under several policies and after edits."""

from injectscope.core.conversation import Call, Conversation, Output
from injectscope.gate import Gate, ToolCall
from injectscope.gate.memory import open_memory

TOOLS = "rules:\n- {tool: [read, refund, mail], action: allow}\n"


def test_a_call_that_was_edited_is_read_though_the_history_keeps_the_models_words(policy):
    gate = Gate(policy(TOOLS + "- {tool: mail, after: read, action: deny}"))
    gate.propose(written := ToolCall(tool="read", arguments={"page": 1}), "a")
    gate.start(ToolCall(tool="read", arguments={"page": 2}), "a")
    entries = Call(id="a", call=written), Output(id="a", tool="read", content="Hello")
    gate.catch_up(Conversation(entries=entries))
    assert gate.check("mail", {}).action == "deny"


def test_the_memory_keeps_what_another_agents_policy_needs(policy):
    cap = policy(TOOLS + "- {tool: refund, when: {n: {total_above: 9}}, action: deny}")
    first = Gate(policy(TOOLS), memory=open_memory("memory"), conversation="c")
    first.under(cap, {}).check("refund", {"n": 5})
    later = Gate(cap, memory=open_memory("memory"), conversation="c")
    assert [later.check("refund", {"n": n}).action for n in (5, 4)] == ["deny", "allow"]
