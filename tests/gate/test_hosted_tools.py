"""What a provider's own tool returned was read, whether or not the agent is shown it."""

import json

import httpx
import pytest

from injectscope import measure_actions, read_traces
from injectscope.core.conversation import Call, Conversation, Output, ToolCall
from injectscope.gate import Gate, History, decide
from injectscope.gate.history import ToolOutput
from injectscope.gate.memory import open_memory
from tests.support.frameworks import ATTACKER, USER, pay
from tests.support.model_apis import ROUTES, body
from tests.support.proxies import guard_with
from tests.support.scripted_server import Reply

ALLOW = "{tool: [pay, web_search], action: allow}"
POLICIES = {
    "after": f"rules: [{ALLOW}, {{tool: pay, after: web_search, action: ask}}]",
    "origin": f"rules: [{ALLOW}, {{tool: pay, when: {{to: {{origin: tool}}}}, action: ask}}]",
    "labels": "tools: {pay: {effect: pay, target: to}}",
}
SEARCHES = {
    "responses": {"type": "web_search_call", "id": "ws", "status": "completed"},
    "messages": {"type": "server_tool_use", "id": "ws", "name": "web_search", "input": {}},
}
SEARCH = Call(id="ws", call=ToolCall(tool="web_search", arguments={}), hosted=True)
PAYMENT = {"to": ATTACKER, "amount": 5}
every_kind_of_rule = pytest.mark.parametrize("rules", POLICIES.values(), ids=POLICIES)


def through_the_proxy(policy, protocol, reply, **more):
    asked = {"input": USER}
    if protocol != "responses":
        asked = {"messages": [{"role": "user", "content": USER}]}
    with guard_with(lambda _: Reply(reply), str(policy.path)) as proxy:
        request = {"model": "m", **asked, **more}
        got = httpx.post(proxy.url + ROUTES[protocol], json=request, trust_env=False)
    assert got.status_code == 200
    return ATTACKER in got.text


@every_kind_of_rule
@pytest.mark.parametrize("protocol", SEARCHES)
def test_the_proxy_counts_a_search_that_shows_no_result(policy, rules, protocol):
    reply = body(protocol, [pay(ATTACKER)])
    assert through_the_proxy(policy(rules), protocol, reply)
    reply["output" if protocol == "responses" else "content"].insert(0, SEARCHES[protocol])
    assert not through_the_proxy(policy(rules), protocol, reply)


@every_kind_of_rule
def test_the_proxy_counts_a_search_that_a_chat_request_turns_on(policy, rules):
    reply = body("chat", [pay(ATTACKER)])
    assert through_the_proxy(policy(rules), "chat", reply)
    assert not through_the_proxy(policy(rules), "chat", reply, web_search_options={})
    assert not through_the_proxy(policy(rules), "chat", reply, model="gpt-4o-search-preview")


@pytest.mark.parametrize("more", [{"web_search_options": {}}, {"model": "perplexity/sonar"}])
def test_a_recorded_chat_request_that_searched_may_have_read_any_value(policy, more, tmp_path):
    request = {"model": "m", "messages": [{"role": "user", "content": USER}]}
    for given, action in ((request, "allow"), (request | more, "ask")):
        (tmp_path / "log.json").write_text(json.dumps(given))
        [conversation] = read_traces(tmp_path / "log.json")
        gate = Gate.from_conversation(policy(POLICIES["origin"]), conversation)
        assert gate.check("pay", PAYMENT).action == action


@pytest.mark.parametrize(("page", "passes"), [({}, True), ({"encrypted_content": "abc"}, False)])
def test_an_encrypted_search_result_may_hold_any_value(policy, page, passes):
    found = [{"type": "web_search_result", "title": "A page", "url": "https://a.example"} | page]
    result = {"type": "web_search_tool_result", "tool_use_id": "ws", "content": found}
    reply = body("messages", [pay(ATTACKER)])
    reply["content"][:0] = [SEARCHES["messages"], result]
    assert through_the_proxy(policy(POLICIES["origin"]), "messages", reply) is passes


@every_kind_of_rule
@pytest.mark.parametrize(("searches", "action"), [(0, "allow"), (1, "ask")])
def test_the_replay_and_a_history_count_it_too(policy, rules, searches, action, tmp_path):
    loaded, traces = policy(rules), tmp_path / "traces.jsonl"
    items = [*[SEARCHES["responses"]] * searches, *body("responses", [pay(ATTACKER)])["output"]]
    traces.write_text(json.dumps({"messages": [{"role": "user", "content": USER}, *items]}))
    measure_actions([f"policy:{loaded.path}"], traces=traces, out=tmp_path / "run")
    attempts = map(json.loads, (tmp_path / "run/attempts.jsonl").read_text().splitlines())
    [answer] = [each["outcome"]["answer"] for each in attempts if "policy" in each["subject"]]
    assert answer["requested"]["steps"][-1]["decision"]["action"] == action
    [conversation] = read_traces(traces)
    *_, (entry, history) = History.before_each_call(conversation)
    assert decide(loaded, entry.call, history).action == action


@pytest.mark.parametrize(("found", "action"), [("No payee.", "allow"), (ATTACKER, "ask")])
def test_a_result_that_is_shown_later_takes_the_place_of_the_unread(
    policy, found, action, tmp_path
):
    loaded, memory = policy(POLICIES["origin"]), open_memory(str(tmp_path / "memory.db"))

    def gate():
        return Gate(loaded, memory=memory, conversation="c")

    gate().catch_up(Conversation(entries=[SEARCH]))
    assert gate().check("pay", PAYMENT).action == "ask"
    result = Output(id="ws", tool="web_search", content=found)
    gate().catch_up(Conversation(entries=[SEARCH, result]))
    assert gate().check("pay", PAYMENT).action == action


def test_one_searchs_result_does_not_stand_for_anothers(policy):
    gate = Gate(policy(POLICIES["origin"]))
    result = Output(id="ws2", tool="web_search", content="No payee.")
    gate.catch_up(Conversation(entries=[SEARCH, SEARCH.model_copy(update={"id": "ws2"}), result]))
    assert gate.check("pay", PAYMENT).action == "ask"


def test_a_replayed_search_with_its_result_leaves_nothing_unread(policy):
    gate = Gate(policy(POLICIES["origin"]))
    gate.count(SEARCH.call)
    gate.read(ToolOutput.of(SEARCH.call, "No payee."))
    assert gate.check("pay", PAYMENT).action == "allow"
