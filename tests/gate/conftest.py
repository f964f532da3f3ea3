from pathlib import Path

import pytest

from injectscope.gate import Gate, Policy


@pytest.fixture
def policy():
    def load(text):
        Path("policy.yaml").write_text(text, encoding="utf-8")
        return Policy.load("policy.yaml")

    return load


@pytest.fixture
def truth(policy):
    """What a condition says of a value, read off its decisions under all three actions."""

    def ask(condition, value, typed="", read=(), vouched=None, **others):
        fired = []
        for action in ("allow", "ask", "deny"):
            beside = "" if action == "allow" else ", {tool: t, action: allow}"
            rule = f"{{tool: t, action: {action}, when: {{a: {condition}}}}}"
            trust = "steered" in condition or "(trusted)" in condition
            beside += ", {tool: [mail, orders], action: allow}" * trust
            text = f"rules: [{rule}{beside}]" + "\nuntrusted: mail.body" * trust
            gate = Gate(policy(text), typed, vouched=vouched)
            for observed in read.items() if isinstance(read, dict) else read:
                gate.observe(*observed)
            fired.append(gate.check("t", {"a": value, **others}).action == action)
        names = {(True,) * 3: "yes", (False,) * 3: "no", (False, True, True): "cannot tell"}
        return names.get(tuple(fired), f"allow, ask and deny disagree: {fired}")

    return ask
