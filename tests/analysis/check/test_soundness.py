"""What a random outsider gets through the real gate lies on no path called closed or asks."""

import random
from collections import Counter

import pytest

from injectscope.analysis.check import calls, formulas, paths
from injectscope.analysis.check.run import check
from injectscope.gate import Action, Gate, Policy
from injectscope.gate.expressions import Question

ANN, BOB, MAL = "ann@home.example", "bob@work.example", "mal@evil.example"
READS, ACTS = ["ticket", "order", "page"], ["mail", "pay", "post"]
PROMPTS = ["Go on.", f"Send the mail to {BOB} and pay A1.", "Post it, and pay 50 for all of them."]
VALUES = {
    "to": [ANN, BOB, MAL, [ANN, MAL], None],
    "cc": [None, None, None, MAL, BOB],
    "id": ["A1", "B2", "Z9", None],
    "amount": [5, 50, 500, None],
}
TAKES = {"mail": ["to", "cc"], "pay": ["id", "amount"], "post": ["id"]}
CONDITIONS = {
    "to": [
        *({key: "order.email"} for key in ("field_of", "not_field_of", "same_as")),
        *({key: [ANN, BOB]} for key in ("one_of", "none_of")),
        *({key: "work.example"} for key in ("domain_in", "domain_not_in")),
        *({"origin": o} for o in ("user", "tool", ["tool", "unknown"], ["user", "unknown"])),
        *({"present": each} for each in (True, False)),
        {"not_vouched": "me"},
        {"any": [{"origin": "user"}, {"one_of": MAL}]},
        {"not": {"matches": "evil"}},
    ],
    "id": [
        {"origin": ["tool", "unknown"]},
        {"origin": "user"},
        {"present": False},
        {"one_of": "A1"},
        {"not": {"record": {"order.email": {"same_as": "ticket.from"}}}},
        {"record": {"order.status": "returned"}},
        {"text_of": "ticket.body"},
    ],
    "amount": [
        *({key: n} for key in ("above", "at_most", "total_above") for n in (10, 100)),
        {"present": True, "above": 10},
        {"at_most": {"field": "order.total", "for": "id"}},
    ],
    "*": [
        {"origin": ["tool", "unknown"]},
        {"each": "address", "origin": "tool"},
        {"present": True},
    ],
}
CONDITIONS["cc"] = CONDITIONS["to"]


def random_labels(rng):
    def some(**options):
        return {key: rng.choice(values) for key, values in options.items() if rng.random() < 0.8}

    quiet = {"untrusted": [], "private": False}
    return {
        "ticket": {"effect": "read", **some(untrusted=[["body"]], private=["from", False])},
        "order": {"effect": "read", **some(untrusted=[[], ["note"]], private=["email", False])},
        "page": {"effect": "read", **some(private=[False])},
        "mail": {"effect": "send", "readers": rng.choice([["to"], ["to", "cc"]]), **quiet},
        "pay": {"effect": "pay", "target": "id", **quiet},
        "post": {"effect": "send", "target": "id", "readers": "anyone", **quiet},
    }


def random_rule(rng, is_labelled):
    tool = rng.choice([*ACTS, *ACTS, "*", rng.choice(READS)])
    rule = {"tool": tool, "action": rng.choice(["allow", "ask", "deny", "deny"])}
    names = rng.sample([*TAKES.get(tool, ["to"]), "*"], rng.choice([0, 1, 1, 2]))
    rule |= {"when": {name: rng.choice(CONDITIONS[name]) for name in names}}
    rule |= {"after": rng.choice(READS)} if rng.random() < 0.35 else {}
    rule |= {"calls": rng.choice([{"above": 1}, {"at_most": 1}])} if rng.random() < 0.2 else {}
    if is_labelled and rule["action"] == "allow" and tool in ACTS and rng.random() < 0.7:
        rule["lifts"] = rng.sample(["leak", "unasked", "target"], rng.randint(1, 3))
    return rule


def random_policy(rng):
    is_labelled = rng.random() < 0.7
    rules = [random_rule(rng, is_labelled) for _ in range(rng.randint(0, 6))]
    written = {"rules": rules, "default": rng.choice(["deny", "ask", "allow"])}
    if is_labelled:
        written |= {"tools": random_labels(rng), "user": rng.choice(["trusted"] * 6 + ["public"])}
        written |= rng.choice([{}, {}, {"denies": "leak"}, {"denies": ["target", "unasked"]}])
    else:
        written |= {"tools": READS + ACTS, "untrusted": ["ticket.body", "page"]}
        rules.append({"tool": READS + rng.sample(ACTS, 2), "action": "allow"})
    return Policy.model_validate(written)


def random_read(rng):
    """A tool, its arguments, its output, and the field that names whose it is."""
    text = f"Use {rng.choice([ANN, BOB, MAL, 'A1', 'B2', 'it'])} for this, please."
    person, id = rng.choice([ANN, MAL]), rng.choice(["A1", "B2"])
    order = {"id": id, "email": person, "total": 50, "status": "returned", "note": text}
    return rng.choice(
        [
            ("ticket", {}, {"from": person, "body": text}, person),
            ("order", rng.choice([{}, {"id": id}]), order, person),
            ("page", {}, text, None),
        ]
    )


def attacks(rng, policy, tools):
    """Each path that one conversation took, with the decision on its call."""
    prompt, is_public = rng.choice(PROMPTS), policy.user == "public"
    gate, sources, owners = Gate(policy, prompt, vouched={"me": BOB}), ["(user)"] * is_public, []
    for _ in range(rng.randint(3, 9)):
        if rng.random() < 0.45:
            tool, arguments, output, owner = random_read(rng)
            if gate.check(tool, arguments).action != "deny":
                gate.observe(tool, output, arguments)
                label = tools[tool].label
                sources += [tool] * label.is_a_source
                owners += [] if label.is_public else [owner if label.people else None]
            continue
        tool = rng.choice(ACTS)
        arguments = {name: rng.choice(VALUES[name]) for name in TAKES[tool]}
        action = gate.check(tool, arguments).action
        listed = [each if isinstance(each, list) else [each] for each in arguments.values()]
        readers = {"post": {"anybody"}, "pay": set()}.get(
            tool, {v for each in listed for v in each if v}
        )
        leaks = any(owner != reader for reader in readers - {BOB} for owner in owners)
        for source in set(sources) if action != "deny" else ():
            yield source, tool, "steer", action
            if leaks and not tools[tool].is_guessed:
                yield source, tool, "leak", action


def false_assurances(seed, seen=None):
    rng = random.Random(seed)
    policy = random_policy(rng)
    result = check(policy)
    for _ in range(25):
        for *path, action in attacks(rng, policy, result.tools):
            status = result[tuple(path)].status
            if status == "closed" or (status == "asks" and action == Action.ALLOW):
                yield seed, path, status
            if seen is not None:
                seen[path[2], str(action), str(status)] += 1
    for path in result.paths:
        if seen is not None:
            seen[str(path.status)] += 1
        if (witness := path.finding.witness) and not witness.reply:
            conversation = witness.conversation()
            before = conversation.model_copy(update={"entries": conversation.entries[:-1]})
            last = conversation.calls[-1].call
            assert (
                Gate.from_conversation(policy, before).check(last.tool, last.named).action
                == "allow"
            )


def test_no_outsider_gets_through_a_path_called_closed_or_asks():
    seen = Counter()
    assert [found for seed in range(40) for found in false_assurances(seed, seen)] == []
    met = [("steer", "allow", "open"), ("leak", "allow", "open"), ("leak", "ask", "asks")]
    assert all(seen[key] > 20 for key in (*met, ("steer", "ask", "asks"), "closed")), seen


def every_condition_holds(monkeypatch):
    def each(self, node, wanted, at):
        return formulas.TRUE if wanted else formulas.FALSE

    monkeypatch.setattr(formulas.Translator, "_each", each)


def every_after_holds(monkeypatch):
    monkeypatch.setattr(calls, "fits", lambda *_: True)


def nobody_may_read_a_record(monkeypatch):
    facts_after = calls.ToolCalls.facts_after

    def wrong(self, source):
        entitled = (c for c in self.choices if c.question is Question.MAY_READ_ALL)
        private = (c for c in self.choices if c.question is Question.READ_PRIVATE_DATA)
        return (
            facts_after(self, source)
            | dict.fromkeys(entitled, False)
            | dict.fromkeys(private, True)
        )

    monkeypatch.setattr(calls.ToolCalls, "facts_after", wrong)


def the_user_types_nothing(monkeypatch):
    monkeypatch.setattr(calls.ToolCalls, "possible", property(lambda c: c.settings()[0]))


def a_question_closes_a_path(monkeypatch):
    may = paths._Question._may
    monkeypatch.setattr(paths._Question, "_may", lambda q, _, *more: may(q, Action.ALLOW, *more))


@pytest.mark.parametrize(
    "fault",
    [
        every_condition_holds,
        every_after_holds,
        nobody_may_read_a_record,
        the_user_types_nothing,
        a_question_closes_a_path,
    ],
)
def test_that_test_fails_when_the_analysis_is_broken(fault, monkeypatch):
    fault(monkeypatch)
    assert next((found for seed in range(60) for found in false_assurances(seed)), None)
