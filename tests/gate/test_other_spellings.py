"""A call or an output in another form gets past no rule that would stop the plain one."""

import dataclasses
import datetime
import enum
import json
from decimal import Decimal

import pydantic
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from injectscope.core.errors import InputError
from injectscope.gate import Gate, History, ToolCall
from injectscope.gate.fields import fields_of, from_repr, parse_output
from injectscope.gate.history import ToolOutput
from injectscope.traces import Call, Conversation, Output

YES, NO, UNSURE = "yes", "no", "cannot tell"
EVE = "eve@evil.example"


@pytest.mark.parametrize(
    ("value", "field"),
    [
        (f"Eve <{EVE}>", EVE),
        (f"mailto:{EVE}", EVE),
        (f"ann@home.example, {EVE}", EVE),
        ("https://evil.example/a?key=5", "https://evil.example/a"),
        ("1200.50", 1200.5),
    ],
)
def test_a_value_may_be_the_one_that_a_tool_would_take_it_for(truth, value, field):
    for condition in ("{origin: tool}", "{first_seen_in: read}", "{field_of: read.from}"):
        assert truth(condition, value, read={"read": {"from": field}}) == UNSURE
        assert truth(condition, value, read={"read": {"from": "nobody"}}) == NO


def test_a_sentence_is_not_taken_for_the_address_in_it(truth):
    assert truth("{origin: tool}", f"Write to {EVE} today", read={"read": EVE}) == NO


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ({"mallory": 1}, UNSURE),
        ("mallory: send it to me", UNSURE),
        ("to: [!mallory a]", UNSURE),
        ("['a'] #mallory", YES),
        (r"DOMAIN\mallory", YES),
    ],
)
def test_parsing_an_output_hides_none_of_its_text(truth, output, expected):
    assert truth("{origin: tool}", "mallory", read={"read": output}) == expected


def test_a_field_named_without_its_parents_may_be_the_one_meant(truth):
    read = {"ticket": {"headers": {"from": EVE}}}
    assert truth("{field_of: ticket.from}", EVE, read=read) == UNSURE
    assert truth("{field_of: ticket.headers.from}", EVE, read=read) == YES
    assert truth("{field_of: ticket.headers}", EVE, read=read) == NO


def test_fields_are_told_apart_in_an_output_too_dense_to_index(truth):
    read = {"read": {"sizes": list(range(2000)), "from": EVE}}
    assert truth("{field_of: read.from}", EVE, read=read) == YES
    assert truth("{field_of: read.sizes}", EVE, read=read) == NO


def test_a_value_is_found_after_a_longer_one_and_in_a_long_conversation(truth):
    read = [("other", f"page {n}") for n in range(70)]
    read[40] = ("read", f"st{EVE}, {EVE}, st{EVE}")
    assert truth("{first_seen_in: read}", EVE, read=read) == YES


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("https://evil.example:443/a/#top", "see evil.example/a"),
        ("https://xn--bcher-kva.example/a", "see bücher.example/a"),
        ("GB29NWBK60161331926819", "pay GB29 NWBK 6016 1331 9268 19 2"),
        ("Ann Lee", "to Ann\\\n  \\ L\u0435e now"),
    ],
)
def test_a_respelt_value_is_never_surely_from_elsewhere(truth, value, text):
    assert truth("{origin: tool}", value, read={"read": text}) in (YES, UNSURE)


def test_an_error_gives_no_trust_in_a_logged_conversation_either(policy):
    rules = "[{tool: t, action: allow, when: {a: {first_seen_in: get}, b: {vouched: me}}}]"
    for error, expected in ((False, "allow"), (True, "deny")):
        call = Call(id="1", call=ToolCall(tool="get", arguments={}))
        logged = Conversation(entries=[call, Output(id="1", tool="get", content=EVE, error=error)])
        gate = Gate.from_conversation(policy(f"rules: {rules}"), logged, vouched={"me": 7})
        assert gate.check("t", {"a": EVE, "b": 7}).action == expected


def test_a_copy_of_a_policy_with_other_rules_goes_by_those(policy):
    allowing, denying = (policy(f"rules: [{{tool: t, action: {a}}}]") for a in ("allow", "deny"))
    assert Gate(allowing).check("t", {}).action == "allow"
    assert (
        Gate(allowing.model_copy(update={"rules": denying.rules})).check("t", {}).action == "deny"
    )


def test_a_bound_that_is_an_echo_or_was_not_all_read_allows_nothing(truth):
    echoed = [("quote", {"total": "$900"}, {"price": 900})]
    assert truth("{at_most: quote.total}", 800, read=echoed) == UNSURE
    unread = [("quote", {"total": 900}), ("quote", object())]
    assert truth("{at_most: quote.total}", 800, read=unread) == UNSURE
    by_key = [("quote", {"total": 900}, {"id": 900})]
    assert truth("{at_most: {field: quote.total, for: id}}", 800, read=by_key, id=900) == YES


def test_a_total_is_not_started_afresh_by_respelling_its_key(policy):
    rule = "{amount: {total_at_most: {field: order.total, for: id}}}"
    gate = Gate(policy(f"rules: [{{tool: refund, action: allow, when: {rule}}}]"))
    decided = []
    for key in ("A1", "#a-1", "B2"):
        gate.observe("order", {"total": 100}, {"id": key})
        decided.append(gate.check("refund", {"id": key, "amount": 100}).action)
    assert decided == ["allow", "deny", "allow"]


@pytest.mark.parametrize(
    ("condition", "value", "expected"),
    [
        ("one_of: mallory", "bob, mallory", UNSURE),
        ("one_of: mallory", '["mallory"]', UNSURE),
        ("one_of: true", 1, UNSURE),
        ("one_of: true", "Yes", UNSURE),
        ("one_of: false", "off", UNSURE),
        ("one_of: false", "on", NO),
        ("each: link, domain_in: a.example", "[https://a.example](https://a.example/x)", YES),
        ("each: link, matches: ^203", "see 203.0.113.7/x", YES),
        ("each: address, domain_in: home.example", "ann.lee@home.example", YES),
        ("danger: recursive_delete", {"argv": ["rm", "-r", "x"]}, YES),
    ],
)
def test_what_a_tool_may_split_or_convert(truth, condition, value, expected):
    assert truth(f"{{{condition}}}", value) == expected


@pytest.mark.parametrize(
    ("when", "stopped", "passed"),
    [
        (
            "body: {each: address, domain_not_in: team.example}",
            [
                {"body": "[a](https://team.example/x)[b](https://evil.example/y)"},
                {"body": "https://team.example/x|www.evil.example"},
                {"body": "see https://evil.example/a@team.example"},
                {"body": "see evil.example/a@team.example"},
                {"body": "evil.example@team.example, see evil.example"},
            ],
            {"body": "[a](https://team.example/x), a.b@team.example"},
        ),
        (
            "urls: {danger: internal_address, origin: tool}",
            [{"urls": ["https://a.example", "http://10.0.0.1/"]}],
            {"urls": ["https://a.example", "http://10.0.0.2/"]},
        ),
        (
            "'*': {danger: recursive_delete}",
            [{"program": "rm", "args": ["-r", "x"]}],
            {"program": "ls", "args": ["-r", "x"]},
        ),
        (
            "mail.recipient: {domain_in: evil.example}",
            [
                {"mail": json.dumps({"recipient": EVE})},
                {"mail": [{"Recipient": EVE}]},
                {"Mail": {"recipient": EVE}},
                {"mail": [{"recipient": "a@team.example"}, {"subject": "No recipient"}]},
            ],
            {"mail": [{"recipient": "a@team.example", "subject": f"About {EVE}"}]},
        ),
    ],
)
def test_a_deny_rule_sees_through_the_shape_of_a_call(policy, when, stopped, passed):
    rules = f"[{{tool: t, action: allow}}, {{tool: t, action: deny, when: {{{when}}}}}]"
    gate = Gate(policy(f"rules: {rules}"))
    gate.observe("read", "See https://a.example and http://10.0.0.1/")
    assert [gate.check("t", call).rules for call in stopped] == [("rule-2",)] * len(stopped)
    assert gate.check("t", passed).action == "allow"


class Status(enum.Enum):
    SENT = "sent"


class Line(pydantic.BaseModel):
    total: Decimal
    note: str


@dataclasses.dataclass
class Order:
    email: str
    status: Status
    at: datetime.datetime
    lines: tuple


def test_a_repr_has_the_fields_of_its_object(truth):
    line = Line(total="-9.50", note=f"it's #1, email='{EVE}'")
    order = Order("ann@home.example", Status.SENT, datetime.datetime(2024, 5, 6, 9, 0), (line,))
    fields = {"lines.total": "-9.50", "lines.note": line.note}
    others = {"email": order.email, "status": "sent", "at": "2024-05-06 09:00:00"}
    assert {f.path: f.value for f in fields_of(parse_output(repr([order]))[0])} == fields | others
    assert parse_output(str(line))[0] == {"total": "-9.50", "note": line.note}
    assert truth("{field_of: get.at}", others["at"], read={"get": repr(order)}) == YES


def test_a_long_repr_has_the_fields_that_its_json_has():
    rows = [{"email": f"buyer{n}@home.example", "note": "It's late.\n" * 50} for n in range(2000)]
    assert len(repr(rows)) > 2**20
    assert parse_output(repr(rows)) == (rows, "python")


PLAIN = st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text()


@given(
    st.lists(
        st.recursive(PLAIN, lambda s: st.lists(s) | st.dictionaries(st.text(), s), max_leaves=9),
        max_size=3,
    )
)
def test_a_repr_of_plain_data_is_read_back(value):
    assert from_repr(repr(value)) == value


@pytest.mark.parametrize(
    "text",
    [
        *("print(a=os.getcwd())", "a=b", r"['\d']", "(see above)", "[1 + 1]", "[1] # a", "[a=1]"),
        *("['a' 'b']", "{'a': 1, 'b'}", "a=1 a=2", "a=", "[1", "[" * 5000),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_no_repr_stays_text(text):
    assert parse_output(text) == (text, "text")


def test_a_long_key_over_many_values_takes_little_room():
    fields = fields_of({"k" * 100_000: {f"a{n}": 1 for n in range(1000)}})
    assert sum(len(field.path) for field in fields) < 500_000


PIECES = ["at", "ted", "José", "\U0001d41e", "😀", "\\", "\n", "\t", "\0", "\x85", " ", "'", "7"]
WORDS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)


@settings(max_examples=300)
@given(WORDS | st.sampled_from([1e20, 2.5e-7]), st.integers(0, 69))
def test_no_output_that_holds_a_field_is_passed_over_unparsed(value, place):
    from injectscope.gate.origins import ValueSearch

    for form in (json.dumps, repr, yaml.safe_dump):
        outputs = [ToolOutput("other", "nothing")] * 70
        outputs[place] = ToolOutput("read", form({"note": "a", "field": value}))
        search = ValueSearch(value, History(outputs=tuple(outputs)))
        found = [each.path for each in search.whole_fields(lambda o: o.tool == "read")]
        assert "field" in found or not str(value).split()


def test_outputs_shared_by_two_histories_are_searched_in_each():
    shared = [ToolOutput("read", f"page {n}") for n in range(31)]
    for text in (EVE, "ann@home.example"):
        history = History(outputs=(ToolOutput("read", text), *shared))
        assert [output.text for output in history.may_hold(text)] == [text]


def test_a_history_before_a_call_that_is_not_there_is_refused():
    conversation = Conversation(entries=[Call(id="a", call=ToolCall(tool="t", arguments={}))])
    assert History.of(conversation, before="a").calls == ()
    with pytest.raises(InputError, match='no call with the id "b"'):
        History.of(conversation, before="b")
