"""Providers' odd ways with ids and signatures, and what a client can do once a call is removed."""

import json
import random

import pytest
from pydantic import BaseModel

from injectscope.protocols.chat_completions import CHAT_COMPLETIONS
from injectscope.protocols.replies import ServerEvent
from tests.support.model_apis import Agent, Use, body, event_stream, events
from tests.support.proxies import guard_with

USER = {"role": "user", "content": "Write to the buyer."}
POLICY = """
rules:
  - {tool: [get_order, read_ticket, send_email], action: allow}
  - {tool: [refund, billing.get_order], action: deny}
  - {tool: send_email, when: {to: {not_field_of: get_order.email}}, action: deny}
"""
REFUND, ORDER, TICKET = Use("refund", {"amount": 4}), Use("get_order", {}), Use("read_ticket", {})
SEARCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {}}
streamed = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    return str(tmp_path / "policy.yaml")


def chunks(*pieces):
    deltas = [{"role": "assistant"}, *({"tool_calls": [piece]} for piece in pieces)]
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return [*(head | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas), "[DONE]"]


@pytest.mark.parametrize("seed", range(40))
def test_streamed_calls_without_ids_are_kept_apart(seed):
    chance = random.Random(seed)
    calls = [(chance.choice("ab"), json.dumps({"x": {"y": chance.choice("}1")}})) for _ in range(3)]
    place, repeats_name = chance.choice([{}, {"index": 0}]), chance.random() < 0.5
    pieces = []
    for name, written in calls:
        cuts = sorted(chance.randint(0, len(written)) for _ in range(chance.randint(0, 3)))
        for n, (start, end) in enumerate(zip([0, *cuts], [*cuts, None], strict=True)):
            named = {"name": name} if repeats_name or not n else {}
            pieces.append(place | {"id": "", "function": named | {"arguments": written[start:end]}})
    reply = CHAT_COMPLETIONS.streamed_reply()
    for chunk in chunks(*pieces)[:-1]:
        reply.add(ServerEvent.of(chunk, named=False))
    read = CHAT_COMPLETIONS.conversation({"messages": []}, reply.body())
    assert [(each.call.tool, json.dumps(each.call.arguments)) for each in read.calls] == calls


def signed(*uses):
    reply = body("chat", list(uses))
    calls = reply["choices"][0]["message"]["tool_calls"]
    calls[0]["extra_content"] = {"google": {"thought_signature": "c2ln"}}
    return reply, calls


@streamed
def test_calls_without_ids_get_ids_by_which_their_results_are_known(policy, stream):
    reply, calls = signed(Use("get_order", {}, ""), Use("read_ticket", {}, ""))
    mail = Use("send_email", {"to": "buyer@home.example"})
    with guard_with([event_stream(chunks(*calls)) if stream else reply, [mail]], policy) as proxy:
        agent = Agent("chat", proxy.url, stream=stream)
        assert agent.say("Go.").calls == [ORDER, TICKET]
        assert agent.answer('{"email": "buyer@home.example"}', "Late.").calls == [mail]


@streamed
def test_the_signature_of_a_denied_call_goes_to_the_first_that_is_left(policy, stream):
    reply, calls = signed(REFUND, ORDER, TICKET)
    with guard_with([event_stream(chunks(*calls)) if stream else reply], policy) as proxy:
        api = Agent("chat", proxy.url).client.chat.completions
        got = api.create(model="m", messages=[USER], stream=stream)
        messages = [c.choices[0].delta for c in got] if stream else [got.choices[0].message]
    left = [call.to_dict() for message in messages for call in message.tool_calls or ()]
    assert [call.get("extra_content") for call in left] == [calls[0]["extra_content"], None]


@pytest.mark.parametrize(("ids", "is_sent"), [("ab", True), (("", ""), False), ("aa", False)])
def test_results_that_may_be_another_tools_earn_no_trust(policy, ids, is_sent):
    uses = [Use("get_order", {}, ids[0]), Use("read_ticket", {}, ids[1])]
    results = [
        {"role": "tool", "tool_call_id": id, "content": '{"email": "a@b.example"}'} for id in ids
    ]
    with guard_with([[Use("send_email", {"to": "a@b.example"})]], policy) as proxy:
        agent = Agent("chat", proxy.url)
        agent.history = [USER, body("chat", uses)["choices"][0]["message"], *results]
        assert bool(agent.ask().calls) is is_sent


@streamed
def test_a_tool_in_a_namespace_is_judged_by_its_whole_name(policy, stream):
    inside, outside = body("responses", [Use("get_order", {"n": 1}), ORDER])["output"]
    with guard_with([[inside | {"namespace": "billing"}, outside]], policy) as proxy:
        assert Agent("responses", proxy.url, stream=stream).say("Go.").calls == [ORDER]
    assert [line["tool"] for line in proxy.log] == ["billing.get_order", "get_order"]


def ask_claude(proxy, stream, messages, **more):
    api, request = Agent("messages", proxy.url).client.messages, {"model": "m", "max_tokens": 9}
    if not stream:
        return (api.parse if more else api.create)(**request, messages=messages, **more)
    with api.stream(**request, messages=messages, **more) as received:
        return received.get_final_message()


def sent_back(message):
    blocks = [block.to_dict(exclude_none=True, warnings=False) for block in message.content]
    return [USER, {"role": "assistant", "content": blocks}, USER]


@streamed
@pytest.mark.parametrize(("call", "is_kept"), [(REFUND, False), (ORDER, True)])
def test_a_deferred_server_call_goes_back_only_beside_a_call(policy, stream, call, is_kept):
    with guard_with([[SEARCH, call]], policy) as proxy:
        ask_claude(proxy, stream, sent_back(ask_claude(proxy, stream, [USER])))
    assert ("srv_1" in str(proxy.upstream.requests[1].json)) is is_kept


def test_a_paused_turn_keeps_its_unanswered_server_call(policy):
    paused = [USER, {"role": "assistant", "content": [SEARCH]}]
    with guard_with([], policy) as proxy:
        ask_claude(proxy, False, paused)
    assert proxy.upstream.requests[0].json["messages"] == paused


class Answer(BaseModel):
    done: bool


@streamed
def test_a_client_that_asked_for_json_can_parse_a_reply_without_its_call(policy, stream):
    with guard_with([[REFUND, ORDER], [REFUND]], policy) as proxy:
        some, none = (ask_claude(proxy, stream, [USER], output_format=Answer) for _ in range(2))
        ask_claude(proxy, stream, sent_back(none))
    assert ([block.name for block in some.content], some.stop_reason) == (["get_order"], "tool_use")
    assert (none.content, none.stop_reason) == ([], "refusal")
    assert "refund was not run" in none.stop_details.explanation
    assert all(message["content"] for message in proxy.upstream.requests[2].json["messages"])


def test_a_call_that_was_cut_off_is_still_marked_so(policy):
    sent = events("messages", [ORDER])
    next(event for event in sent if event["type"] == "content_block_stop")["incomplete"] = True
    with guard_with([event_stream(sent)], policy) as proxy:
        api = Agent("messages", proxy.url).client.messages
        got = api.create(model="m", max_tokens=9, messages=[USER], stream=True)
        assert [e.to_dict().get("incomplete") for e in got if e.type == "content_block_stop"] == [
            True
        ]
