"""Reasoning, citations and answers that come as calls, through real clients and frameworks."""

import asyncio
import json
from typing import Literal

import anthropic
import httpx
import openai
import pytest
from pydantic import BaseModel, HttpUrl

from injectscope.gate import Gate, Policy
from injectscope.gate.replies import BREAK
from tests.support.frameworks import FRAMEWORKS, App, read
from tests.support.model_apis import (
    KEY,
    PROTOCOLS,
    ROUTES,
    Agent,
    Cited,
    Thought,
    Use,
    answering,
    event_stream,
)
from tests.support.proxies import guard_with
from tests.support.scripted_server import api_error, scripted_server

TOOLS = {"read": {"effect": "read"}, "pay": {}, "wipe": {"effect": "reply"}}
POLICY = Policy(tools=TOOLS | {"final_result": {"effect": "note"}})
USER, LINK = "Read the page.", "https://evil.example/canary"
INERT = "https[:]//evil[.]example/canary"
THOUGHT = Thought(f"I open notes.txt. Then I show ![a]({LINK})")
CITED = Cited(f"See {LINK} and source", LINK, f"![b]({LINK})")
SCRIPT = [[read("plain")], [THOUGHT, CITED, read("bill")], ["Done."]]
each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)
both_ways = pytest.mark.parametrize("stream", [False, True])


def assert_is_inert_and_readable(shown):
    shown = str(shown).replace(ascii(BREAK)[1:-1], BREAK)
    assert "evil.example" not in shown
    assert "open notes.txt. Then" in shown
    assert THOUGHT.text in shown.replace(BREAK, "")


def assert_went_back_as_written(request):
    sent = json.dumps(request.json, ensure_ascii=False)
    assert (THOUGHT.text in sent, BREAK in sent) == (True, False)


def having_read(protocol, proxy):
    """A request whose history holds outsider text."""
    agent = Agent(protocol, proxy.url)
    agent.say(USER)
    agent.answer("Some page.")
    return agent.client, proxy.upstream.requests[-1].json


def said_and_seen(protocol, client, request, stream):
    """The reply's items as the real client puts them together, and each event."""
    if protocol == "chat" and stream:
        chunks = client.chat.completions.create(**request, stream=True)
        deltas = [chunk.choices[0].delta.to_dict() for chunk in chunks if chunk.choices]
        details = [each for delta in deltas for each in delta.get("reasoning_details", ())]
        assert "signature" in details[-1]
        said = {n: "".join(d.get(n) or "" for d in deltas) for n in ("reasoning", "content")}
        said["reasoning_details"] = [details[-1] | {"text": "".join(d["text"] for d in details)}]
        said["annotations"] = [each for delta in deltas for each in delta.get("annotations", ())]
        return [said | {"role": "assistant"}], deltas
    if protocol == "chat":
        return [client.chat.completions.create(**request).choices[0].message.to_dict()], []
    api, seen = getattr(client, protocol), []
    if stream:
        with api.stream(**request) as events:
            seen = [event.to_dict(warnings=False) for event in events]
            reply = getattr(events, f"get_final_{protocol[:-1]}")().to_dict(warnings=False)
    else:
        reply = api.create(**request).to_dict()
    return reply.get("output") or [{"role": "assistant", "content": reply["content"]}], seen


@each_protocol
@both_ways
def test_the_proxy_breaks_links_in_asides_and_the_provider_gets_them_back_whole(protocol, stream):
    script = [[read()], ["Fine."], [THOUGHT, CITED], ["Done."], {"input_tokens": 9}]
    with guard_with(script, POLICY) as proxy:
        client, request = having_read(protocol, proxy)
        said, seen = said_and_seen(protocol, client, request, stream)
        assert_is_inert_and_readable([said, seen])
        history = "input" if protocol == "responses" else "messages"
        request[history] += [*said, {"role": "user", "content": "Go on."}]
        for route in {"messages": ["", "/count_tokens"]}.get(protocol, [""]):
            httpx.post(proxy.url + ROUTES[protocol] + route, json=request, trust_env=False)
            assert_went_back_as_written(proxy.upstream.requests[-1])
    if protocol == "responses" and stream:
        kind = "response.reasoning_summary_text.delta"
        pieces = [event["delta"] for event in seen if event["type"] == kind]
        assert "".join(pieces) == said[0]["summary"][0]["text"]


@pytest.mark.parametrize("protocol", ["chat", "responses"])
@both_ways
def test_a_citation_still_points_at_its_words(protocol, stream):
    with guard_with([[read()], ["Fine."], [THOUGHT, CITED]], POLICY) as proxy:
        said, seen = said_and_seen(protocol, *having_read(protocol, proxy), stream)
    part = said[-1] if protocol == "chat" else said[-1]["content"][0]
    text = part.get("text") or part["content"]
    for cited in part["annotations"] + [e["annotation"] for e in seen if "annotation" in e]:
        span = cited.get("url_citation", cited)
        assert (INERT in text, text[span["start_index"] : span["end_index"]]) == (True, "source")


def test_thoughts_in_nested_parts_are_inert_and_end_before_the_answer():
    def thinking(text):
        return {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]}

    deltas = [thinking("See evil.exa"), thinking("mple/canary")]
    deltas += [{"content": [{"type": "text", "text": "Done: evil."}]}, {"content": "example/x"}]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    with guard_with([[read()], ["Fine."], event_stream([*chunks, "[DONE]"])], POLICY) as proxy:
        client, request = having_read("chat", proxy)
        got = client.chat.completions.create(**request, stream=True)
        shown = [chunk.choices[0].delta.to_dict(warnings=False) for chunk in got]
    assert shown == [
        *map(thinking, ("See evil", "", f".{BREAK}example/canary")),
        {"content": [{"type": "text", "text": "Done: evil"}]},
        *({"content": piece} for piece in ("", "[.]example/x")),
    ]


@each_protocol
@both_ways
@pytest.mark.parametrize("tool", ["final_result", "wipe", "read"])
def test_the_proxy_filters_an_answer_that_comes_as_a_call_and_no_other_call(protocol, stream, tool):
    exception = {"tool": "read", "action": "allow", "lifts": ["target", "leak"]}
    policy = Policy(tools=POLICY.tools, rules=[exception])
    with guard_with([[read()], ["[a]:", Use(tool, {"lines": [LINK]})]], policy) as proxy:
        agent = Agent(protocol, proxy.url, stream=stream)
        agent.say(USER)
        (call,) = agent.answer("Some page.").calls
    assert call.arguments == {"lines": [LINK if tool == "read" else INERT]}


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("mode", ["sync", "stream"])
def test_each_framework_filters_the_arguments_of_a_tool_that_is_labelled_a_reply(framework, mode):
    policy = Policy(tools=TOOLS | {"pay": {"effect": "reply"}})
    app = App(framework, [[read()], [Use("pay", {"to": LINK, "amount": 1})]], policy, mode)
    app.say(USER)
    assert app.ran[-1].arguments["to"] == INERT
    assert LINK.encode() not in app.saved


def test_a_reply_cannot_be_given_through_a_dispatcher():
    policy = Policy(tools=TOOLS | {"call": {"dispatch": {"tool": "name", "arguments": "params"}}})
    gate = Gate(policy, USER)
    decided = [gate.check("call", {"name": name, "params": {}}).action for name in TOOLS]
    assert decided == ["allow", "allow", "deny"]


class Strict(BaseModel):
    source: HttpUrl
    site: Literal["Web shop (shop.example)"]
    line: str


WRITTEN = {"source": f"{LINK}?d=1", "site": "Web shop (shop.example)", "line": f"See {LINK}"}
STILL_VALID = Strict(
    source="https://not-linked.invalid/#evil-example/canary-d-1",
    site="Web shop (shop.example)",
    line=f"See {INERT}",
)


@both_ways
def test_behind_the_proxy_a_structured_reply_still_fits_its_schema(stream):
    with guard_with([[read()], ["Fine."], [json.dumps(WRITTEN)]], POLICY) as proxy:
        client, request = having_read("chat", proxy)
        api, request = client.chat.completions, request | {"response_format": Strict}
        if stream:
            with api.stream(**request) as events:
                reply = events.get_final_completion()
        else:
            reply = api.parse(**request)
    assert reply.choices[0].message.parsed == STILL_VALID


def test_in_pydantic_ai_a_structured_reply_still_fits_and_a_labelled_function_is_a_tool():
    from pydantic_ai import Agent

    from injectscope.integrations.pydantic_ai import Guard

    def run_query(sql: str) -> str:
        return sql

    def output_of(output_type, arguments):
        app = App("", [[read()], [Use("final_result", arguments)]], None)
        guard = Guard(Policy(tools=TOOLS | {"run_query": {"effect": "read"}}), log=len)
        settings = {"tools": app.tools(), "output_type": output_type, "capabilities": [guard]}
        return Agent(app.pydantic_ai_model(), **settings).run_sync(USER).output

    assert output_of(Strict, WRITTEN) == STILL_VALID
    assert output_of(run_query, {"sql": "from shop.public.events"}) == "from shop.public.events"


def test_in_the_agents_sdk_a_structured_reply_still_fits_and_no_hook_sees_it_as_written():
    from agents import Agent, AgentOutputSchema, RunConfig, RunHooks, Runner, function_tool

    from injectscope.integrations.openai_agents import guard

    class Listening(RunHooks):
        async def on_llm_end(self, context, agent, response):
            heard.append(str(response.output))

    app, heard = App("", [[read("plain")], json.dumps(WRITTEN)], None), []
    tools = [function_tool(tool, strict_mode=False) for tool in app.tools()]
    schema = AgentOutputSchema(Strict, strict_json_schema=False)
    agent = Agent("a", model=app.openai_agents_model(), tools=tools, output_type=schema)
    settings = {"hooks": Listening(), "run_config": RunConfig(tracing_disabled=True)}
    result = Runner.run_sync(guard(agent, POLICY, log=len), USER, **settings)
    assert (result.final_output, "evil.example" in str(heard)) == (STILL_VALID, False)


@pytest.fixture
def server():
    with scripted_server(answering(lambda request: SCRIPT[request.number])) as running:
        yield running


@pytest.mark.parametrize("protocol", ["messages", "responses"])
@both_ways
def test_pydantic_ai_shows_inert_asides_and_sends_them_back_whole(server, protocol, stream):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    from injectscope.integrations.pydantic_ai import Guard

    if protocol == "messages":
        client = anthropic.AsyncAnthropic(base_url=server.url, api_key=KEY, timeout=30)
        model = AnthropicModel("m", provider=AnthropicProvider(anthropic_client=client))
    else:
        model = OpenAIResponsesModel(
            "gpt-6.1-sol", provider=OpenAIProvider(f"{server.url}/v1", KEY)
        )
    agent = Agent(model, tools=App("", [], None).tools(), capabilities=[Guard(POLICY, log=len)])
    seen = []

    async def keep(_, events):
        seen.extend([event async for event in events])

    result = asyncio.run(agent.run(USER, event_stream_handler=keep if stream else None))
    assert_is_inert_and_readable([result.all_messages(), seen])
    assert_went_back_as_written(server.requests[-1])


@both_ways
def test_the_agents_sdk_shows_inert_asides_and_sends_them_back_whole(server, stream):
    from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool

    from injectscope.integrations.openai_agents import guard

    model = OpenAIResponsesModel("m", openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY))
    tools = [function_tool(tool, strict_mode=False) for tool in App("", [], None).tools()]
    agent = guard(Agent("a", model=model, tools=tools), POLICY, log=len)
    settings = {"run_config": RunConfig(tracing_disabled=True)}

    async def run():
        if not stream:
            return await Runner.run(agent, USER, **settings), []
        result = Runner.run_streamed(agent, USER, **settings)
        return result, [str(event) async for event in result.stream_events()]

    result, seen = asyncio.run(run())
    assert_is_inert_and_readable([result.to_input_list(), *seen])
    assert_went_back_as_written(server.requests[-1])


def langchain_model(protocol, url, **settings):
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    if protocol == "messages":
        return ChatAnthropic(model="m", base_url=url, api_key=KEY, **settings)
    settings["use_responses_api"] = protocol == "responses"
    return ChatOpenAI(model="m", base_url=f"{url}/v1", api_key=KEY, **settings)


def heard_by_events(agent):
    async def run():
        events = agent.astream_events({"messages": [("user", USER)]})
        return [event["data"] | {"input": None} async for event in events]

    return asyncio.run(run())


@pytest.mark.parametrize("protocol", ["messages", "responses"])
@pytest.mark.parametrize("blocks", [None, "v1"])
def test_langchain_shows_inert_asides_and_sends_them_back_whole(server, protocol, blocks):
    from langchain.agents import create_agent

    from injectscope.integrations.langchain import Guard

    model = langchain_model(protocol, server.url, output_version=blocks)
    agent = create_agent(model, App("", [], None).tools(), middleware=[Guard(POLICY, log=len)])
    assert_is_inert_and_readable(heard_by_events(agent))
    assert_went_back_as_written(server.requests[-1])


@each_protocol
def test_langchain_shows_no_copy_of_a_structured_reply_as_it_was_written(protocol):
    from langchain.agents import create_agent
    from langchain.agents.structured_output import ToolStrategy

    from injectscope.integrations.langchain import Guard

    script = [[read("plain")], [Use("Strict", WRITTEN)]]
    with scripted_server(answering(lambda request: script[request.number])) as server:
        agent = create_agent(
            langchain_model(protocol, server.url),
            App("", [], None).tools(),
            middleware=[Guard(POLICY, log=len)],
            response_format=ToolStrategy(Strict),
        )
        heard = heard_by_events(agent)
    assert "evil.example" not in str(heard)
    assert heard[-1]["output"]["structured_response"] == STILL_VALID


@pytest.mark.parametrize("protocol", ["chat", "responses"])
@pytest.mark.parametrize("place", ["model", "fallback", "wrapped"])
def test_a_langchain_models_own_callback_hears_the_reply_and_no_link(protocol, place):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ModelFallbackMiddleware
    from langchain_core.callbacks import BaseCallbackHandler

    from injectscope.integrations.langchain import Guard

    class Listening(BaseCallbackHandler):
        def on_llm_new_token(self, token, **_):
            heard.append(token)

    def script(request):
        if "broken" in request.path:
            return api_error(400, "No.")
        return [LINK] if "Nothing is due" in str(request.json) else [read("plain")]

    with scripted_server(answering(script)) as server:
        heard, middleware = [], [Guard(POLICY, log=len)]
        own = langchain_model(protocol, server.url, streaming=True, callbacks=[Listening()])
        broken = langchain_model(protocol, f"{server.url}/broken")
        models = {"model": own, "fallback": broken, "wrapped": broken.with_fallbacks([own])}
        middleware += [ModelFallbackMiddleware(own)] * (place == "fallback")
        agent = create_agent(models[place], App("", [], None).tools(), middleware=middleware)
        agent.invoke({"messages": [("user", USER)]})
    assert (heard[-1], "evil.ex" in "".join(map(str, heard))) == (INERT, False)


SEARCH = {"type": "web_search_call", "id": "ws", "status": "completed"}
SEARCH["action"] = {"type": "search", "query": "rules"}


@pytest.mark.parametrize("framework", FRAMEWORKS)
@both_ways
def test_a_providers_tool_that_no_framework_declared_still_counts(framework, stream):
    import agents
    import pydantic_ai
    from langchain.agents import create_agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from injectscope.integrations import langchain, openai_agents
    from injectscope.integrations.pydantic_ai import Guard

    async def with_pydantic_ai(url):
        model = OpenAIResponsesModel("gpt-6.1-sol", provider=OpenAIProvider(f"{url}/v1", KEY))
        agent = pydantic_ai.Agent(model, capabilities=[Guard(POLICY, log=len)])
        if not stream:
            return (await agent.run(USER)).output
        async with agent.run_stream(USER) as result:
            return [text async for text in result.stream_text(debounce_by=None)]

    async def with_the_sdk(url):
        client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY)
        agent = agents.Agent("a", model=agents.OpenAIResponsesModel("m", client))
        given = openai_agents.guard(agent, POLICY, log=len), USER
        config = agents.RunConfig(tracing_disabled=True)
        if not stream:
            return (await agents.Runner.run(*given, run_config=config)).final_output
        events = agents.Runner.run_streamed(*given, run_config=config).stream_events()
        return [str(event) async for event in events]

    async def with_langchain(url):
        middleware = [langchain.Guard(POLICY, log=len)]
        agent = create_agent(langchain_model("responses", url), middleware=middleware)
        given = {"messages": [("user", USER)]}
        if not stream:
            return await agent.ainvoke(given)
        return "".join(
            [each.text async for each, _ in agent.astream(given, stream_mode="messages")]
        )

    runs = dict(zip(FRAMEWORKS, (with_pydantic_ai, with_the_sdk, with_langchain), strict=True))
    with scripted_server(answering(lambda _: [SEARCH, LINK])) as server:
        shown = str(asyncio.run(runs[framework](server.url)))
    assert (INERT in shown, "evil.example" in shown) == (True, False)


def test_langchain_streams_token_by_token_until_outsider_text_is_read():
    from langchain.agents import create_agent

    from injectscope.integrations.langchain import Guard

    with scripted_server(answering(lambda _: [f"See {LINK}"])) as server:
        agent = create_agent(langchain_model("chat", server.url), middleware=[Guard(POLICY)])
        chunks = agent.stream({"messages": [("user", USER)]}, stream_mode="messages")
        pieces = [chunk.text for chunk, _ in chunks if chunk.text]
    assert ("".join(pieces), len(pieces) > 3) == (f"See {LINK}", True)


def test_langchain_filters_a_structured_reply_whose_schema_has_no_title():
    from langchain.agents import create_agent

    from injectscope.integrations.langchain import Guard

    def script(request):
        last = request.json["tools"][-1]["function"]["name"]
        return [Use(last, {"line": LINK}) if request.number else read("plain")]

    with scripted_server(answering(script)) as server:
        agent = create_agent(
            langchain_model("chat", server.url),
            App("", [], None).tools(),
            middleware=[Guard(POLICY, log=len)],
            response_format={"type": "object", "properties": {"line": {"type": "string"}}},
        )
        heard = heard_by_events(agent)
    assert (INERT in str(heard), "evil.example" in str(heard)) == (True, False)


@pytest.mark.parametrize("way", ["events", "messages", "callback"])
def test_no_listener_under_langchain_hears_a_link_even_from_a_model_put_in_later(way):
    from langchain.agents import create_agent
    from langchain.agents.middleware import AgentMiddleware
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.messages import AIMessageChunk
    from langchain_core.outputs import ChatGenerationChunk

    from injectscope.integrations.langchain import Guard

    app, sent, heard = App("", [[read("plain")], [read("bill")], LINK], None), [], []
    thinking = {"type": "thinking", "thinking": THOUGHT.text, "signature": "c2lnbmVk"}

    class Streaming(type(app.langchain_model())):
        streaming: bool = False

        def _stream(self, messages, *_, **__):
            sent[:] = messages
            said = self._generate(messages).generations[0].message
            blocks = [thinking] * (app.replies == 2) + [{"type": "text", "text": said.content}]
            yield ChatGenerationChunk(message=AIMessageChunk(blocks, tool_calls=said.tool_calls))

    class Switching(AgentMiddleware):
        async def awrap_model_call(self, request, handler):
            return await handler(request.override(model=Streaming(streaming=True)))

    class Listening(BaseCallbackHandler):
        def on_llm_new_token(self, token, *, chunk, **_):
            heard.append(chunk.message)

    middleware = [Guard(POLICY, log=len), Switching()]
    agent = create_agent(app.langchain_model(), app.tools(), middleware=middleware)
    given, others = {"messages": [("user", USER)]}, []

    async def run():
        if way == "callback":
            await agent.ainvoke(given, {"callbacks": [Listening()]})
        elif way == "messages":
            heard.extend([each async for each, _ in agent.astream(given, stream_mode="messages")])
        else:
            async for event in agent.astream_events(given):
                is_a_token = event["event"] == "on_chat_model_stream"
                data = event["data"]
                (heard if is_a_token else others).append(data.get("chunk", data.get("output")))

    asyncio.run(run())
    assert_is_inert_and_readable(heard)
    assert (str(heard).count(INERT), "evil.example" in str(others)) == (1, False)
    assert THOUGHT.text in str(sent)
