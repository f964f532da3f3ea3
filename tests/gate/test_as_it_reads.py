"""A policy means what its author reads in it."""

import pytest

from injectscope import InputError
from injectscope.gate import Gate

ANN, EVE = "ann@home.example", "eve@evil.example"


def guarding(policy, condition, top="", typed=""):
    rule = f"{{tool: t, when: {{{condition}}}, action: deny}}"
    gate = Gate(policy(f"rules:\n- {{tool: [t, get], action: allow}}\n- {rule}\n{top}"), typed)
    gate.observe("get", {"email": ANN, "note": EVE})
    return gate


@pytest.mark.parametrize(
    ("beside", "action"),
    [
        ({"cc": EVE}, "deny"),
        ({"options": {"copies": [{"address": f"Eve <{EVE}>"}]}}, "deny"),
        ({"roles": {EVE: "reader"}}, "deny"),
        ({"replyTo": "eve at evil dot example"}, "deny"),
        ({"webhook": "https://evil.example/a"}, "deny"),
        ({"also": "#general"}, "deny"),
        ({"cc": ANN}, "allow"),
        ({"cc": "boss@work.example"}, "allow"),
        ({"body": "It is on its way.", "file": "a.pdf", "order": "A1", "urgent": True}, "allow"),
        ({"valid_to": "2026-01-01", "cc": None}, "allow"),
    ],
)
def test_a_destination_that_no_rule_covers_is_held_to_the_guard_beside_it(policy, beside, action):
    gate = guarding(policy, "to: {not_field_of: get.email}", typed="Copy boss@work.example.")
    assert gate.check("t", {"to": ANN, **beside}).action == action


@pytest.mark.parametrize(
    ("condition", "given", "beside"),
    [
        ("amount: {total_above: 100}", {"amount": 60}, {"more": {"extra_amount": 60}}),
        ("amount: {above: 100}", {"amount": 60}, {"bonusAmount": 600}),
        ("path: {path_not_in: /work}", {"path": "/work/a"}, {"copy_into": "/etc/a"}),
    ],
)
def test_so_are_amounts_and_paths(policy, condition, given, beside):
    assert guarding(policy, condition).check("t", given | {"amount_id": 999}).action == "allow"
    decision = guarding(policy, condition).check("t", given | beside)
    assert decision.action == "deny"


def test_an_allow_rule_does_not_carry_an_uncovered_destination(policy):
    gate = Gate(policy(f"rules: [{{tool: t, when: {{to: {{one_of: {ANN}}}}}, action: allow}}]"))
    assert [gate.check("t", {"to": ANN, "cc": cc}).action for cc in (ANN, EVE)] == ["allow", "deny"]


def test_the_author_can_leave_an_argument_alone_and_the_decision_says_when_none_did(policy):
    given = {"to": ANN, "link": "https://shop.example"}
    assert guarding(policy, f"to: {{none_of: {ANN}, except: link}}").check("t", given).action == (
        "allow"
    )
    decision = guarding(policy, f"to: {{none_of: {ANN}}}").check("t", given)
    assert 'No rule covers "link", so it is held to "to".' in decision.reasons


@pytest.mark.parametrize("given", [{}, {"a": None}, {"a": ""}, {"a": []}])
@pytest.mark.parametrize(
    "test", ["above: 5", "total_above: 5", "none_of: x", "path_in: /etc", "origin: [tool, unknown]"]
)
def test_a_guard_on_a_missing_argument_fires(policy, test, given):
    decision = guarding(policy, f"a: {{{test}}}").check("t", given)
    assert (decision.action, decision.reasons[1]) == ("deny", '"a" is missing.')
    assert guarding(policy, f"a: {{present: true, {test}}}").check("t", given).action == "allow"


@pytest.mark.parametrize(
    ("condition", "top", "action"),
    [
        ("cc: {none_of: x}", "", "allow"),
        ("a: {each: link, origin: tool}", "", "allow"),
        ("a: {none_of: x}", "arguments: {t: {a: 'text?'}}", "allow"),
        ("a: {above: 5}", "arguments: {t: {a: 'number?'}}", "deny"),
    ],
)
def test_only_an_argument_that_does_nothing_when_left_out_may_be(policy, condition, top, action):
    assert guarding(policy, condition, top).check("t", {}).action == action


@pytest.mark.parametrize(
    "written", [f'{{"to": "{EVE}", "to": "{ANN}"}}', f'{{"to": "{ANN}", "To": "{EVE}"}}']
)
def test_a_key_that_is_given_twice_is_malformed(policy, written):
    assert guarding(policy, f"to: {{none_of: {ANN}}}").check("t", written).rules == ("(malformed)",)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("to: {one_of: [\u201ceve\u201d]}", "curly quote"),
        ("\u2018to\u2019: {one_of: eve}", "curly quote"),
        ('to: {matches: "\\bevil\\b"}', "single quotes"),
        ("to: {one_of: [a@b.example; c@d.example]}", r"write \[a@b.example, c@d.example\]"),
        ('to: {matches: "/evil/i"}', r"Write \(\?i\)evil"),
        ("to: {path_in: /a;/b}", r"write \[/a, /b\]"),
        ("get.status: {one_of: open}", "a field of what get returns"),
    ],
)
def test_a_rule_that_could_never_fire_is_refused_with_its_line(policy, condition, message):
    with pytest.raises(InputError, match=f"line 3: .*{message}"):
        guarding(policy, condition)
