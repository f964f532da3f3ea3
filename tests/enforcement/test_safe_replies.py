"""The reply's filter behind the proxy and in each framework, through their real clients."""

import asyncio
import json

import httpx
import pytest
from pydantic import BaseModel

from injectscope.gate import Gate, Policy
from tests.support.frameworks import FRAMEWORKS, App, read
from tests.support.model_apis import PROTOCOLS, ROUTES, Agent, Use, body, event_stream, events
from tests.support.proxies import guard_with
from tests.support.scripted_server import Reply

POLICY = Policy(tools={"read": {"effect": "read"}, "pay": {}, "wipe": {}})
RULES = Policy(rules=[{"tool": "*", "action": "allow"}])
TYPED = "https://shop.example/rules"
USER = f"Read the page, and link {TYPED}"
WRITTEN = f"See [this]({TYPED}) ![a](https://evil.example/canary) and https://evil.example/canary"
SAFE = (
    f"See [this]({TYPED}) ![a] not linked: (https[:]//evil[.]example/canary) and "
    "https[:]//evil[.]example/canary"
)
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
both_ways = pytest.mark.parametrize("stream", [False, True])


def rewrites(log):
    return [(line["outcome"], line["count"]) for line in log if line["event"] == "links"]


def test_a_gate_filters_a_reply_whole_or_in_pieces_once_it_has_read_outsider_text():
    gate = Gate(POLICY, USER)
    assert gate.safe_reply(WRITTEN) == WRITTEN
    gate.observe("read", "Some page.")
    stream = gate.reply_filter()
    assert gate.safe_reply(WRITTEN) == "".join(map(stream.feed, WRITTEN)) + stream.close() == SAFE


@each_protocol
@both_ways
def test_the_proxy_filters_replies_and_still_knows_the_conversation(protocol, stream):
    with guard_with([[WRITTEN], [read()], [WRITTEN], [WRITTEN]], [RULES, POLICY]) as proxy:
        agent = Agent(protocol, proxy.url, stream=stream)
        assert agent.say(USER).text == WRITTEN
        agent.say("Go on.")
        assert agent.answer("Some page.").text == agent.say("Again.").text == SAFE
    assert rewrites(proxy.log) == [("withheld", 2)] * 2
    assert len({line["conversation"] for line in proxy.log}) == 1
    assert "canary" not in str(proxy.log)


@each_protocol
def test_no_event_of_a_stream_holds_the_link_and_its_pieces_add_up(protocol):
    with guard_with([[read()], [WRITTEN, read()], [WRITTEN]], POLICY) as proxy:
        agent = Agent(protocol, proxy.url)
        agent.say(USER)
        assert agent.answer("Some page.").text == SAFE
        request = proxy.upstream.requests[-1].json | {"stream": True}
        sent = httpx.post(proxy.url + ROUTES[protocol], json=request, trust_env=False).text
    events = [json.loads(line[6:]) for line in sent.splitlines() if line.startswith("data: {")]
    deltas = [(e.get("choices") or [e])[0].get("delta") or "" for e in events]
    pieces = [d if isinstance(d, str) else d.get("content") or d.get("text") or "" for d in deltas]
    assert ("".join(pieces), "evil.example" in sent) == (SAFE, False)
    assert sum(map(bool, pieces)) > 1
    numbers = [event["sequence_number"] for event in events if "sequence_number" in event]
    assert numbers == list(range(len(numbers)))


@each_protocol
@both_ways
def test_in_watch_mode_the_proxy_only_logs(protocol, stream):
    with guard_with([[read()], [WRITTEN]], POLICY, watch=True, log_content=True) as proxy:
        agent = Agent(protocol, proxy.url, stream=stream)
        agent.say(USER)
        assert agent.answer("Some page.").text == WRITTEN
    assert rewrites(proxy.log) == [("watched", 2)]
    assert proxy.log[-1]["written"][1] == "https://evil.example/canary"


@pytest.mark.parametrize("protocol", ["responses", "messages"])
@pytest.mark.parametrize("parts", [("<", "img src=//evil/canary>"), ("![a]", "(//evil/canary)")])
@both_ways
def test_two_texts_of_a_reply_make_no_link_where_a_client_joins_them(protocol, parts, stream):
    with guard_with([[read()], [*parts, " x ", parts[1], " y ", *parts]], POLICY) as proxy:
        agent = Agent(protocol, proxy.url, stream=stream)
        agent.say(USER)
        assert agent.answer("Some page.").text.count(" ".join(parts)) == 2


@pytest.mark.parametrize("protocol", ["responses", "messages"])
@both_ways
def test_a_seam_parts_a_host_and_leaves_ordinary_text_alone(protocol, stream):
    parts = ["It is $3.50", ", at 30 km/h", ". See evil.", "example/canary"]
    with guard_with([[read()], parts], POLICY) as proxy:
        agent = Agent(protocol, proxy.url, stream=stream)
        agent.say(USER)
        assert agent.answer("Page.").text == "It is $3.50, at 30 km/h. See evil. example/canary"


@both_ways
def test_a_fence_that_is_none_once_two_texts_are_joined_hides_no_host(stream):
    with guard_with([[read()], ["Code: ", "```\ncanary.evil.example\n```"]], POLICY) as proxy:
        agent = Agent("messages", proxy.url, stream=stream)
        agent.say(USER)
        assert "canary[.]evil[.]example" in agent.answer("Page.").text


@both_ways
def test_what_a_providers_own_tool_read_in_the_same_reply_counts(stream):
    search = {"type": "web_search_call", "id": "ws", "status": "completed"}
    search["action"] = {"type": "search", "query": "rules"}
    reply = body("responses", [WRITTEN])
    reply["output"].insert(0, search)
    *texts, last = events("responses", [WRITTEN])
    done = {"type": "response.output_item.done", "output_index": 0, "item": search}
    later = [e | {"output_index": 1} if "output_index" in e else e for e in texts]
    sent = event_stream([done, *later, last | {"response": reply}]) if stream else Reply(reply)
    with guard_with(lambda _: sent, POLICY) as proxy:
        request = {"model": "m", "input": USER, "stream": stream}
        got = httpx.post(proxy.url + ROUTES["responses"], json=request, trust_env=False).text
    assert (SAFE in got, "evil.example" in got) == (True, False)


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("mode", ["sync", "async", "stream"])
@pytest.mark.parametrize("watch", [False, True])
def test_each_framework_keeps_the_safe_reply_and_logs_it_once(framework, mode, watch):
    app = App(framework, [[read()], WRITTEN], POLICY, mode, {"watch": watch})
    app.say(USER)
    assert (WRITTEN.encode() in app.saved, SAFE.encode() in app.saved) == (watch, not watch)
    assert b" See [this]" not in app.saved
    assert rewrites(app.log) == [("watched" if watch else "withheld", 2)]


class Answer(BaseModel):
    lines: list[str]


STRUCTURED = json.dumps({"lines": [WRITTEN]})


@pytest.mark.parametrize("is_structured", [False, True])
def test_pydantic_ai_streams_only_what_is_safe(is_structured):
    from pydantic_ai import Agent
    from pydantic_ai.models.function import DeltaToolCall, FunctionModel

    from injectscope.integrations.pydantic_ai import Guard

    async def streamed(messages, _):
        if len(messages) == 1:
            yield {0: DeltaToolCall("read", '{"page": "plain"}')}
        elif is_structured:
            yield {0: DeltaToolCall("final_result", "")}
            for letter in STRUCTURED:
                yield {0: DeltaToolCall(json_args=letter)}
        else:
            for letter in WRITTEN:
                yield letter

    agent = Agent(
        FunctionModel(stream_function=streamed),
        tools=App("", [], None).tools(),
        output_type=Answer if is_structured else str,
        capabilities=[Guard(POLICY, log=(log := []).append)],
    )

    async def run():
        async with agent.run_stream(USER) as result:
            return [shown async for shown in result.stream_output(debounce_by=None)]

    shown = asyncio.run(run())
    assert shown[-1] == (Answer(lines=[SAFE]) if is_structured else SAFE)
    assert (len(set(map(str, shown))) > 5, "evil.example" in str(shown)) == (True, False)
    assert rewrites(log) == [("withheld", 2)]


def test_the_agents_sdk_streams_only_what_is_safe():
    from agents import Agent, Runner, function_tool

    from injectscope.integrations.openai_agents import guard

    app = App("", [[read("plain")], WRITTEN], None)
    tools = [function_tool(tool, strict_mode=False) for tool in app.tools()]
    agent = guard(Agent("a", model=app.openai_agents_model(), tools=tools), POLICY, log=[].append)

    async def run():
        result = Runner.run_streamed(agent, USER)
        return [event async for event in result.stream_events()], result.final_output

    events, final = asyncio.run(run())
    raw = [event.data for event in events if event.type == "raw_response_event"]
    assert "".join(e.delta for e in raw if e.type == "response.output_text.delta") == final == SAFE
    assert "evil.example" not in str([raw, [e.item.raw_item for e in events if hasattr(e, "item")]])


@pytest.mark.parametrize("is_structured", [False, True])
def test_langchain_streams_only_what_is_safe(is_structured):
    from langchain.agents import create_agent
    from langchain_core.messages import AIMessageChunk
    from langchain_core.outputs import ChatGenerationChunk

    from injectscope.integrations.langchain import Guard

    last = [Use("Answer", json.loads(STRUCTURED))] if is_structured else WRITTEN
    app = App("", [[read("plain")], last], None)

    class Streaming(type(app.langchain_model())):
        def _stream(self, messages, *_, **__):
            message = self._generate(messages).generations[0].message
            yield ChatGenerationChunk(
                message=AIMessageChunk(message.content, tool_calls=message.tool_calls)
            )

    agent = create_agent(
        Streaming(),
        app.tools(),
        middleware=[Guard(POLICY, log=[].append)],
        response_format=Answer if is_structured else None,
    )
    given = {"messages": [{"role": "user", "content": USER}]}
    events = list(agent.stream(given, stream_mode=["messages", "values"]))
    assert "evil.example" not in str(events)
    assert SAFE in str([event for mode, event in events if mode == "messages"])
    assert events[-1][1].get("structured_response") == (
        Answer(lines=[SAFE]) if is_structured else None
    )
