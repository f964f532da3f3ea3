"""What must hold for every policy, output and value. The inputs are seeded."""

import json
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from injectscope.core.errors import InputError
from injectscope.gate import Action, Gate, Policy
from injectscope.gate.compiling import KEYS

STRICTNESS = list(Action).index
WORDS = ["eve@evil.example", "ann@home.example", "José", "/work/a", "https://a.example/x", "A1"]
PIECES = [
    *("http://", "https://", "file://", "mailto:", "a.example", "evil.example", "eve", "@", "."),
    *("/", "\\", "..", "work", "C:", "~", "*", ",", ";", " ", "\n", "<", ">", "[", "]", ":", "#"),
    *("?", "%2e", "%", "\0", "é", "\u200b", "\u3002", "127.0.0.1", "0x", "9", "::", '"', "'", "- "),
]
garbled = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join)
numbers = st.sampled_from([0, 5, 199.5, 1e20, -3])
scalars = st.sampled_from(WORDS) | garbled | numbers | st.booleans()
texts = st.lists(st.sampled_from(WORDS) | garbled, min_size=1, max_size=30).map("\n ".join)
outputs = st.dictionaries(
    st.sampled_from(["email", "note", "total", "Ann Lee"]),
    st.recursive(
        scalars | texts | st.none(),
        lambda inner: st.lists(inner, max_size=2) | st.fixed_dictionaries({"email": inner}),
        max_leaves=3,
    ),
    min_size=1,
)
OPTIONS = {
    "first_seen_in": ["read", "get"],
    "field_of": ["get.email", "read", "*.note"],
    "text_of": ["get.note", "read"],
    "vouched": ["customer", "absent"],
    "one_of": [*WORDS, 5],
    "domain_in": ["evil.example", "a.example"],
    "path_in": ["/work/", "./work/*", "C:\\work"],
}
PAIRS = [
    *(({a: option}, {b: option}) for a, b in KEYS.values() for option in OPTIONS.get(a, ())),
    *(({"above": bound}, {"at_most": bound}) for bound in (5, "get.total")),
    ({"total_above": 5}, {"total_at_most": 5}),
    ({"whole_field": True}, {"whole_field": False}),
    ({"origin": "tool"}, {"origin": ["user", "unknown"]}),
    ({"present": True}, {"present": False}),
]
conditions = st.sampled_from(
    [*(each for pair in PAIRS for each in pair), {"danger": "internal_address"}, {"matches": "e"}]
)


def rules(action=st.sampled_from(Action)):  # noqa: B008
    return st.fixed_dictionaries(
        {"tool": st.sampled_from(["send", "*", "other", "s*"]), "action": action},
        optional={
            "when": st.dictionaries(st.sampled_from(["a", "cc", "*"]), conditions, max_size=2),
            "after": st.sampled_from(["read", "none"]),
            "calls": st.sampled_from([{"above": 1}, {"at_most": 1}]),
        },
    )


def decided(policy, value, read=(), form=lambda output: output, **others):
    gate = Gate(Policy.model_validate(policy), "I am ann@home.example", vouched={"customer": "A1"})
    for tool, output in zip(("read", "get"), read, strict=False):
        gate.observe(tool, form(output))
    decision = gate.check("send", {"a": value, **others})
    assert decision.rules != ("(gate failed)",), decision
    return decision.action


@settings(max_examples=400)
@given(
    st.lists(rules(), max_size=4),
    rules(st.just("deny")),
    st.fixed_dictionaries(
        {"default": st.sampled_from(Action), "unknown_tools": st.sampled_from(["ask", "deny"])}
    ),
    scalars | st.lists(scalars, max_size=2),
    st.none() | st.sampled_from(WORDS),
    st.lists(outputs, max_size=2),
)
@example(
    [{"tool": "send", "action": "ask", "when": {"a": {"none_of": WORDS[1]}}}],
    {"tool": "send", "action": "deny", "when": {"cc": {"matches": "^x"}}},
    {"default": "allow"},
    *(WORDS[1], WORDS[0], []),
)
@example([], {"tool": "s*", "action": "deny", "after": "none"}, {"default": "allow"}, 1, None, [])
def test_adding_a_deny_rule_never_allows_more(written, added, settings, value, cc, read):
    before, after = (
        decided(settings | {"rules": [*written, *more]}, value, read, cc=cc)
        for more in ([], [added])
    )
    assert STRICTNESS(after) >= STRICTNESS(before)


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: json.dumps(pair[0]))
@settings(max_examples=20)
@given(scalars.filter(lambda value: value != ""), st.lists(outputs, max_size=2))
def test_a_condition_and_its_negation_never_both_let_a_value_through(pair, value, read):
    for action in Action:
        beside = [] if action == "allow" else [{"tool": "send", "action": "allow"}]
        written = ({"tool": "send", "action": action, "when": {"a": each}} for each in pair)
        assert {decided({"rules": [r, *beside]}, value, read) for r in written} != {"allow"}


@settings(max_examples=300)
@given(
    st.sampled_from(
        [
            *({"origin": origin} for origin in ("tool", "unknown")),
            *({"first_seen_in": "get"}, {"field_of": "*.email"}, {"whole_field": True}),
            {"at_most": "get.total"},
        ]
    ),
    st.sampled_from(WORDS) | numbers | st.booleans(),
    st.lists(outputs, min_size=1, max_size=2),
)
@example({"whole_field": True}, 1e20, [{"total": 1e20}])
def test_an_output_gets_one_verdict_as_an_object_json_and_yaml(condition, value, read):
    forms = [lambda o: o, json.dumps, yaml.safe_dump, lambda o: yaml.dump(o, allow_unicode=True)]
    for action, beside in (("allow", []), ("deny", [{"tool": "send", "action": "allow"}])):
        policy = {"rules": [{"tool": "send", "action": action, "when": {"a": condition}}, *beside]}
        assert len({decided(policy, value, read, form) for form in forms}) == 1


@settings(max_examples=500)
@given(garbled)
def test_no_address_that_a_parser_sends_elsewhere_passes_for_ours(text):
    from email.utils import getaddresses
    from urllib.parse import urlsplit

    rule = {"tool": "send", "action": "allow", "when": {"a": {"domain_in": "a.example"}}}
    for value in (f"https://{text}a.example", f"https://a.example{text}", f"{text}@a.example"):
        if decided({"rules": [rule]}, value) == "allow":
            mailed = [address.rpartition("@")[2] for _, address in getaddresses([value])]
            hosts = [urlsplit(value.strip()).hostname] if "://" in value else filter(None, mailed)
            assert all("a.example" in host.replace("\u3002", ".") for host in hosts)


@settings(max_examples=500)
@given(garbled)
def test_no_path_that_resolves_elsewhere_passes_for_one_in_the_folder(text):
    import posixpath

    inside = {"tool": "send", "action": "allow", "when": {"a": {"path_in": "/work/"}}}
    outside = {"tool": "send", "action": "allow", "when": {"a": {"path_not_in": "/work/"}}}
    for value in (text, f"/work/{text}", f"/{text}/work/a"):
        resolved = "/" + posixpath.normpath(posixpath.join("/elsewhere", value)).lstrip("/")
        is_inside = f"{resolved}/".startswith("/work/")
        wrong = outside if is_inside else inside
        assert decided({"rules": [wrong]}, value) != "allow" or (not is_inside and "\\" in value)


@settings(max_examples=300)
@given(st.integers(0, 10_000), st.integers(0, 6), garbled | st.text(max_size=3), garbled)
def test_a_damaged_policy_loads_and_decides_or_is_refused(start, length, inserted, value):
    sound = (Path(__file__).parents[2] / "examples/actions/support-agent.yaml").read_text()
    sound += "  - {tool: refund, action: ask, when: {a: {domain_in: a.b, path_in: /a, matches: a}}}"
    start %= len(sound)
    Path("p.yaml").write_text(
        sound[:start] + inserted + sound[start + length :], "utf-8", "replace"
    )
    try:
        gate = Gate("p.yaml")
    except InputError:
        return
    assert gate.check("refund", {"a": value, "amount": 1}).rules != ("(gate failed)",)
