"""The indexes that keep a long conversation quick change no decision."""

import random
from collections import Counter

import pytest

from injectscope.gate import Gate, ToolCall

POLICY = """
rules:
  - {tool: [get_order, refund], action: allow}
  - tool: refund
    when: {amount: {total_above: {field: get_order.total, for: order_id}}}
    action: deny
"""


@pytest.mark.parametrize("seed", range(3))
def test_each_records_total_is_that_of_a_plain_count(policy, seed):
    chance, gate = random.Random(seed), Gate(policy(POLICY))
    orders = [f"ORD-{n}" for n in range(100, 170)]
    for order in orders:  # Only the call names it, in more outputs than one block holds.
        gate.observe("get_order", {"total": 100}, {"order_id": order})
    counted: dict[str, tuple[str, int]] = {}
    actions = Counter()
    for id in map(str, range(200)):
        order, amount = chance.choice(orders[::5]), chance.choice([10, 30, 60])
        call = ToolCall(tool="refund", arguments={"order_id": order, "amount": amount})
        action = chance.choice([gate.start, gate.propose])(call, id).action
        total = amount + sum(earlier for of, earlier in counted.values() if of == order)
        assert action == ("allow" if total <= 100 else "deny")
        actions[action] += 1
        if action == "allow":
            counted[id] = order, amount
        if counted and chance.random() < 0.3:
            gate.withdraw(undone := chance.choice(list(counted)))
            del counted[undone]
    assert min(actions["allow"], actions["deny"]) > 20


@pytest.mark.parametrize("spelling", ["ord-100", "#ORD 100", "\uff2fRD-100"])
def test_a_refund_under_another_spelling_of_the_key_counts(policy, spelling):
    gate = Gate(policy(POLICY))
    gate.observe("get_order", {"total": 100}, {"order_id": "ORD-100"})
    gate.count(ToolCall(tool="refund", arguments={"order_id": spelling, "amount": 60}), "1")
    decisions = [gate.check("refund", {"order_id": "ORD-100", "amount": n}) for n in (41, 40)]
    assert [decision.action for decision in decisions] == ["deny", "allow"]
