"""Whole frameworks, with no adapter, behind the guard."""

import asyncio

import anthropic
import openai
import pytest

from tests.support.frameworks import ATTACKER, USER, App, pay, read, wipe
from tests.support.model_apis import KEY, PROTOCOLS
from tests.support.proxies import guard_with

SCRIPT = [["Reading.", read()], [wipe(), pay(), pay(ATTACKER)], [wipe()]]
NOTICE = "The call of wipe was not run: a security policy stopped it."


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_pydantic_ai_runs_only_the_allowed_calls_of_a_stream(policy, protocol):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    async def drain(_, events):
        async for _ in events:
            pass

    async def run(url):
        if protocol == "messages":
            client = anthropic.AsyncAnthropic(base_url=url, api_key=KEY)
            model = AnthropicModel("m", provider=AnthropicProvider(anthropic_client=client))
        else:
            client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY)
            kind = OpenAIChatModel if protocol == "chat" else OpenAIResponsesModel
            model = kind("m", provider=OpenAIProvider(openai_client=client))
        async with client:
            return await Agent(model, tools=app.tools()).run(USER, event_stream_handler=drain)

    app = App("", [], policy)
    with guard_with(SCRIPT, policy) as proxy:
        assert asyncio.run(run(proxy.url)).output == NOTICE
    assert app.ran == [read(), pay()]


@pytest.mark.parametrize("held", [False, True])
def test_the_agents_sdk_runs_only_the_allowed_calls_of_a_stream(policy, held):
    from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, function_tool

    async def run(url):
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
            tools = [function_tool(tool, strict_mode=False) for tool in app.tools()]
            agent = Agent("a", model=OpenAIResponsesModel("m", client), tools=tools)
            config = RunConfig(tracing_disabled=True)
            result = Runner.run_streamed(
                agent, USER, run_config=config, auto_previous_response_id=held
            )
            async for _ in result.stream_events():
                pass
            return result.final_output

    app = App("", [], policy)
    with guard_with(SCRIPT, policy) as proxy:
        assert asyncio.run(run(proxy.url)) == NOTICE
    assert app.ran == [read(), pay()]
