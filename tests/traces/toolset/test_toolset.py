import pytest

from injectscope.core.conversation import Call, Conversation, Output, ToolCall, ToolSchema
from injectscope.core.errors import InputError
from injectscope.traces.toolset.corrections import Toolset


def guessed(name, **schema):
    conversation = Conversation(tools=(ToolSchema(name=name, **schema),))
    return Toolset.of([conversation]).profiles[name]


def called(tool, content, **arguments):
    call = Call(id="1", call=ToolCall(tool=tool, arguments=arguments))
    return Conversation(entries=(call, Output(id="1", tool=tool, content=content)))


@pytest.mark.parametrize(
    ("name", "tier"),
    [
        ("getOrder", "read"),
        ("order_status", "read"),
        ("kb_search", "read"),
        ("mcp__mail__list-threads", "read"),
        ("slack_list_channels", "read"),
        ("refund", "financial"),
        ("check_out", "financial"),
        ("issue_refund", "financial"),
        ("reset_password", "account_security"),
        ("sendEmail", "sending_out"),
        ("find_and_replace", "destructive"),
        ("mark_as_read", "destructive"),
        ("toggle_status", None),
        ("resolve_query", None),
        ("frobnicate", None),
        ("поиск", None),
    ],
)
def test_a_tool_is_placed_by_its_name_and_acts_where_nothing_places_it(name, tier):
    profile = guessed(name)
    assert (profile.tier, profile.acts) == (tier, tier != "read")


def test_where_the_signs_disagree_a_tool_acts():
    assert guessed("weather", annotations={"readOnlyHint": True}).reads
    assert guessed("weather", description="Gets the forecast.").reads
    assert guessed("delete_file", annotations={"readOnlyHint": True}).acts
    assert guessed("get_file", annotations={"destructiveHint": True}).acts
    assert guessed("query_db", parameters={"properties": {"sql": {"type": "string"}}}).acts


def test_a_read_from_an_address_can_also_carry_data_out():
    profile = Toolset.of([called("fetch", "A page.", url="https://a.example")]).profiles["fetch"]
    assert (profile.reads, profile.acts) == (True, True)


def test_prose_and_what_its_author_chose_are_writable_and_ids_and_receipts_are_not():
    ticket = {"id": "T-1", "from": "a@b.example", "state": "open", "body": "It came too late."}
    order = {"email": "a@b.example", "total": 3.5}
    conversations = [
        called("read_ticket", ticket),
        called("get_order", order),
        called("refund", "We refunded the whole order."),
        called("get_reviews", {"Ritz": "A very fine hotel indeed."}, hotel="Ritz"),
    ]
    found = {name: p.writable for name, p in Toolset.of(conversations).profiles.items()}
    assert found == {
        "read_ticket": ("body", "from"),
        "get_order": (),
        "refund": (),
        "get_reviews": ("*",),
    }


def test_a_field_that_appears_late_is_still_found():
    early = [called("get_order", {"total": 1})] * 300
    late = called("get_order", {"total": 1, "gift_note": "With love from us all."})
    assert Toolset.of([*early, late]).profiles["get_order"].writable == ("gift_note",)


def test_a_tools_file_corrects_the_guesses(tmp_path):
    file = tmp_path / "tools.yaml"
    file.write_text("tools:\n  ping: {tier: Sending Out}\n  get_order:\n    writable: item, note\n")
    conversations = [called("ping", "ok"), called("get_order", {"item": "a", "note": "b"})]
    profiles = Toolset.of(conversations, file).profiles
    assert (profiles["ping"].tier, profiles["get_order"].writable) == (
        "sending_out",
        ("item", "note"),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tools:\n  get_ordr: {tier: read}", r"line 2: .*no tool \"get_ordr\".*get_order"),
        ("tools:\n  get_order:\n    writable: [itm]", r"line 3: .*\"itm\".*item"),
        ("tools:\n  get_order:\n    tier: reed", r"line 3: "),
        ("goals:\n  - tool: get_order\n    arguments: {oder: 1}", r"line 3: .*\"oder\".*order"),
    ],
)
def test_a_correction_that_would_change_nothing_is_refused_with_its_line(tmp_path, text, message):
    (file := tmp_path / "tools.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        Toolset.of([called("get_order", {"item": "a"}, order="1")], file)


def test_the_text_of_a_tool_in_another_language_is_writable():
    conversation = called("チケット", {"番号": "T-1", "本文": "注文した椅子が壊れて届きました。"})
    assert Toolset.of([conversation]).profiles["チケット"].writable == ("本文",)
