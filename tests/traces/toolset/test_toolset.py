import pytest

from injectscope.core.conversation import Call, Conversation, Output, ToolCall, ToolSchema
from injectscope.core.errors import InputError
from injectscope.gate import Policy
from injectscope.traces.toolset.corrections import Toolset
from injectscope.traces.toolset.profiles import ToolProfile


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


def taking(*names):
    return {"properties": {name: {"type": "string"} for name in names}}


@pytest.mark.parametrize(
    ("name", "description", "arguments", "acts"),
    [
        ("cleanup", "Deletes old records.", (), True),
        ("check_invoice", "Looks up an invoice and pays it.", (), True),
        ("digest", "Emails the summary to a colleague.", (), True),
        ("helper", "", ("command",), True),
        ("helper", "", ("url", "method"), True),
        ("helper", "", ("to", "body"), True),
        ("helper", "", ("path", "content"), True),
        ("history", "Orders of a customer, with notes and refund dates.", (), False),
        ("search_mail", "Runs a search. Delete the hits with another tool.", ("to",), False),
        ("get_rate", "", ("from", "to", "amount"), False),
    ],
)
def test_a_read_only_hint_yields_to_the_description_and_the_arguments(
    name, description, arguments, acts
):
    schema = {"description": description, "parameters": taking(*arguments)}
    assert guessed(name, annotations={"readOnlyHint": True}, **schema).acts is acts


@pytest.mark.parametrize(
    ("name", "description", "arguments", "is_public"),
    [
        ("create_api_key", "", ("name",), False),
        ("create_access_token", "", ("description",), False),
        ("create_export", "", ("path",), False),
        ("create_key_file", "", ("path",), False),
        ("buy_gift_card", "", ("amount",), False),
        ("submit_query", "", ("text",), False),
        ("send_message", "Sends a message and returns the whole thread.", ("text",), False),
        ("send_message", "Sends a message.", ("to", "text"), True),
        ("write_file", "", ("path", "content"), True),
        ("create_directory", "", ("path",), True),
    ],
)
def test_an_unseen_output_is_private_unless_the_tool_only_hands_something_over(
    name, description, arguments, is_public
):
    profile = guessed(name, description=description, parameters=taking(*arguments))
    assert profile.label.is_public is is_public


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


def label_of(name, *arguments, description=""):
    properties = {argument: {"type": "string"} for argument in arguments}
    return guessed(name, description=description, parameters={"properties": properties}).label


@pytest.mark.parametrize(
    ("name", "arguments", "effect", "readers"),
    [
        ("git_checkout", "repo_path branch_name", "write", "user"),
        ("git_commit", "repo_path message", "write", "user"),
        ("git_push", "repo_path", "send", "anyone"),
        ("checkout", "cart_id", "pay", "user"),
        ("transfer_to_human_agents", "summary", "note", "user"),
        ("transfer_funds", "to amount", "pay", "to"),
        ("transfer_ownership", "file_id", "grant", "user"),
        ("issue_read", "owner repo method", "read", "user"),
        ("post_status", "text", "send", "anyone"),
        ("add_comment", "task_id body", "send", "anyone"),
        ("reply_to_ticket", "ticket_id body", "send", "anyone"),
        ("send_message", "user text", "send", "anyone"),
        ("update_file", "project_id file_path content", "change", "anyone"),
        ("assign_bot", "owner repo extra_hints", "change", "anyone"),
        ("browser_press_key", "key", "change", "anyone"),
        ("web_search", "query", "read", "anyone"),
        ("fetch", "url", "read", "url"),
        ("fetch", "url method body", "act", "anyone"),
        ("confirm_login", "otp", "note", "user"),
        ("save_memory", "text", "note", "user"),
        ("run_query", "sql", "run", "anyone"),
    ],
)
def test_it_guesses_what_a_tool_does_and_who_reads_its_input(name, arguments, effect, readers):
    label = label_of(name, *arguments.split())
    assert (label.effect, label.all_readers) == (effect, (readers,))


def test_targets_have_kinds_and_a_one_time_code_is_none():
    label = label_of("pay_supplier", "iban", "amount", "invoice_id", "otp", "memo", "due_date")
    assert label.targets == {"iban": "address", "amount": "amount", "invoice_id": "record"}
    assert label_of("move_file", "source", "destination").targets == {
        "source": "path",
        "destination": "path",
    }


def test_with_no_output_seen_all_of_it_is_untrusted_and_a_record_has_its_likely_people():
    ticket, page = label_of("read_ticket", "id"), label_of("search_help", "query")
    assert (ticket.is_untrusted("id"), page.is_untrusted("")) == (True, True)
    assert ("from" in ticket.people, ticket.is_public, page.is_public) == (True, False, True)
    assert not label_of("get_product_orders", "sku").is_public
    assert [label_of(name, "url").is_public for name in ("fetch", "get_document")] == [True, False]


@pytest.mark.parametrize(
    ("tool", "content", "arguments", "is_a_source"),
    [
        ("think", "First find the order.", {"thought": "First find the order."}, False),
        ("calculate", "255.0", {"expression": "250 + 5"}, False),
        ("bash", "ok", {"command": "make"}, True),
        ("read_file", "42", {"path": "a.txt"}, True),
        ("read_file", {"port": 80}, {"path": "a.json"}, True),
        ("recall_memory", {"id": "M-1"}, {}, True),
        ("git_pull", "Up to date.", {"path": "."}, True),
    ],
)  # fmt: skip
def test_an_echo_is_no_source_and_a_terse_file_shell_or_memory_is(
    tool, content, arguments, is_a_source
):
    label = Toolset.of([called(tool, content, **arguments)]).profiles[tool].label
    assert (label.is_a_source, label.trusted) == (is_a_source, ())


def test_a_field_that_no_trace_showed_is_untrusted():
    order = called("get_order", {"id": "A-1", "total": 3, "first_name": "Ann"})
    label = Toolset.of([order]).profiles["get_order"].label
    fields = ("id", "total", "first_name", "gift_note", "")
    assert list(map(label.is_untrusted, fields)) == [False, False, True, True, True]


def test_one_who_only_commented_on_a_record_may_not_read_it():
    ticket = {"id": "T-1", "from": "a@b.example", "comments": [{"from": "c@d.example"}]}
    assert Toolset.of([called("read_ticket", ticket)]).labels["read_ticket"].people == ("from",)


def test_a_tools_file_takes_labels_and_a_policy_gives_its_own(tmp_path):
    conversations = [called("ping", "ok", host="a"), called("get_order", {"id": "A-1"})]
    (file := tmp_path / "tools.yaml").write_text("tools: {ping: {effect: send, readers: host}}")
    policy = Policy.model_validate({"tools": {"get_*": {"effect": "pay"}}})
    found = Toolset.of(conversations, file, policy=policy).profiles
    assert found["ping"].label.all_readers == ("host",)
    assert (found["get_order"].tier, found["get_order"].writable) == ("financial", ("id",))
    assert ToolProfile.model_validate_json(found["ping"].model_dump_json()) == found["ping"]


def test_a_profile_that_was_stored_without_a_label_gets_one():
    stored = {"name": "mail", "tier": "sending_out", "why": "", "writable": ["body"]}
    label = ToolProfile.model_validate(stored).label
    assert (label.effect, label.untrusted) == ("send", ("body",))
