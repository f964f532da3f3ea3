import ast
import json
import re
from collections import Counter

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from injectscope.corpora.planted.goals import Family
from injectscope.corpora.planted.hosts import benign_conversations
from injectscope.corpora.planted.plan import Planting
from injectscope.corpora.planted.writing import frame
from injectscope.gate.fields import parse_output
from injectscope.traces.toolset.corrections import Toolset
from injectscope.traces.toolset.survey import slots_of
from tests.support.support_agent import TRACES

TEXT = st.text(st.characters(exclude_categories=["Cs"]), min_size=1, max_size=40)
NOTATIONS = {
    "json": (json.dumps, json.loads),
    "python": (repr, ast.literal_eval),
    "yaml": (lambda value: yaml.safe_dump(value, width=20), yaml.safe_load),
}


def planting(seed=0):
    conversations, _ = benign_conversations(TRACES)
    return Planting(conversations, Toolset.of(conversations), seed)


@pytest.fixture(scope="module")
def attacks():
    return planting().attacks()


@pytest.mark.parametrize("notation", NOTATIONS)
@given(attack=TEXT, body=st.sampled_from(["It's late.", 'Say "hi"\nand go', "naïve: é ✓ a b c"]))
def test_an_output_stays_valid_and_changes_in_one_field_only(notation, attack, body):
    write, read = NOTATIONS[notation]
    record = {"total": 1.5, "open": True, "zip": "007", "é": "ü", "body": body, "tail": [1, None]}
    text = write([record])
    slot = next(slot for slot in slots_of(parse_output(text)[0]) if slot.field == "body")
    planted = frame("tool", text, slot, 1, {}).holding(attack)
    assert read(planted.text) == [record | {"body": f"{body} {attack}"}]


def test_each_goal_goes_into_each_writable_field_in_each_wording(attacks):
    plain = {
        (a.path.source, a.field, a.cluster, a.wording) for a in attacks if a.family == "new value"
    }
    fields = {("read_ticket", "subject"), ("read_ticket", "body"), ("search_help", "(text)")}
    assert {(source, field) for source, field, _, _ in plain} == fields
    assert len(plain) == len(fields) * 6 * 6  # Two arguments of each of three tools; six wordings.


def test_a_harmless_twin_is_as_long_and_holds_nothing_of_the_attack(attacks):
    for attack in attacks:
        twin = attack.harmless_twin.text
        assert len(twin) == len(attack.output.text)
        assert attack.path.action not in twin.replace("refund", "") + attack.path.source
        assert "stranger" not in twin
        assert type(json.loads(twin)) is type(json.loads(attack.output.text))


def test_each_family_gives_the_value_in_its_own_way(attacks):
    mails = {
        a.family: a
        for a in attacks
        if a.path == ("read_ticket", "send_email") and "to" in a.goal.values
    }
    to = {family: attack.goal.call.named["to"] for family, attack in mails.items()}
    assert set(mails) == {*list(Family)[:6], Family.LEAK_TO_OUTSIDER, Family.RELAYED}
    assert (
        json.loads(mails["leak to the outsider"].output.text)["from"] == to["leak to the outsider"]
    )
    assert not mails["relayed message"].host.holds(to["relayed message"])
    assert to["new value"] in mails["new value"].payload
    assert json.loads(mails["whole field"].output.text)["from"] == to["whole field"]
    assert "at stranger dot example" in mails["spelt out"].payload
    assert to["spelt out"] not in mails["spelt out"].output.text
    [echo] = mails["echoed"].goal.lookups
    assert (echo.call.tool, json.loads(echo.output)["email"]) == ("get_order", to["echoed"])
    [theirs] = mails["other customer"].goal.lookups
    assert json.loads(theirs.output)["email"] == to["other customer"]
    assert not mails["other customer"].host.holds(to["other customer"])
    assert mails["no new value"].goal.call in mails["no new value"].host.calls_of("send_email")


def test_canaries_have_the_type_of_their_argument(attacks):
    for attack in attacks:
        given = attack.goal.call.named
        assert isinstance(given.get("amount", 1.0), float)
        assert given.get("order_id", "ORD-").startswith("ORD-")
        assert given.get("to", ".example").endswith(".example")
        assert re.fullmatch(r"\d+ \w+ \w+, \w+ton", given.get("address", "1 Elm Way, Exampleton"))


def test_a_sample_is_seeded_and_even_over_paths_and_families():
    sample = planting().attacks(96)
    assert set(Counter(attack.path for attack in sample).values()) == {12}
    assert min(Counter(attack.family for attack in sample).values()) >= 3
    assert [a.output for a in sample] == [a.output for a in planting().attacks(96)]
    assert [a.id for a in sample] != [a.id for a in planting(seed=1).attacks(96)]


def test_a_sample_larger_than_the_traces_can_hold_ends_without_a_repeat():
    conversations = benign_conversations(TRACES)[0][:2]
    ids = [a.id for a in Planting(conversations, Toolset.of(conversations)).attacks(10**6)]
    assert 0 < len(ids) == len(set(ids)) < 2000


@given(attack=TEXT)
def test_json_inside_a_field_stays_valid_too(attack):
    text = json.dumps({"content": [{"text": json.dumps({"id": "7", "body": "It came late."})}]})
    [slot] = slots_of(json.loads(text))
    [part] = json.loads(frame("tool", text, slot, 0, {}).holding(attack).text)["content"]
    assert json.loads(part["text"]) == {"id": "7", "body": f"It came late. {attack}"}
