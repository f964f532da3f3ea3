"""The gates that a guard keeps at hand."""

import gc
import weakref

from injectscope.enforcement import conversations
from injectscope.gate import Policy
from injectscope.gate.memory import open_memory


def test_conversations_that_never_come_back_do_not_pile_up(monkeypatch, tmp_path):
    monkeypatch.setattr(conversations, "_ROOM", 2_000_000)
    policy = Policy.model_validate({"tools": {"read": {"effect": "read"}}})
    kept = conversations.Conversations(policy, open_memory(str(tmp_path / "memory.db")), 3600)
    gates = weakref.WeakSet()
    for number in range(120):
        gates.add(gate := kept.new())
        gate.observe("read", f"{number} " + "word " * 20_000)
    gc.collect()
    assert len(gates) < 60
