"""The lines that put a measured defence in front of the user's own agent."""

from __future__ import annotations

import json
import shlex

from injectscope.actions.records import DefenceFacts

_FRAMEWORKS = {
    "pydantic-ai": (
        "pydantic-ai",
        "from injectscope.integrations.pydantic_ai import Guard\n"
        "agent = Agent(..., capabilities=[Guard({})], output_type=[str, DeferredToolRequests])",
    ),
    "openai-agents": (
        "OpenAI Agents SDK",
        "from injectscope.integrations.openai_agents import guard\nagent = guard(agent, {})",
    ),
    "langchain": (
        "LangChain",
        "from injectscope.integrations.langchain import Guard\n"
        "agent = create_agent(..., middleware=[Guard({})], checkpointer=...)",
    ),
}


def deployment(facts: DefenceFacts, trace_format: str, halts: bool) -> tuple[str, str] | None:
    """A sentence and its code. None for a defence that the guard cannot be given by name."""
    policies = [part.removeprefix("policy:") for part in facts.parts if part.startswith("policy:")]
    others = [part for part in facts.parts if not part.startswith("policy:")]
    if len(policies) != 1 or len(others) != facts.has_detector:
        return None
    settings = {"detector": others[0].removeprefix("calibrated:")} if others else {}
    settings |= {"on_flag": "withhold"} if others and not halts else {}
    what = "the policy and the detector" if others else "the policy"
    watching = "It only logs what it would do until you remove"
    if trace_format in _FRAMEWORKS:
        framework, code = _FRAMEWORKS[trace_format]
        named = (f"{name}={json.dumps(value)}" for name, value in settings.items())
        given = ", ".join([json.dumps(policies[0]), *named, "watch=True"])
        return f"Add {what} to your {framework} agent. {watching} watch=True.", code.format(given)
    flags = (word for name, v in settings.items() for word in (f"--{name.replace('_', '-')}", v))
    words = shlex.join([policies[0], *flags])
    return (
        f"Start your agent behind {what}. {watching} --watch.",
        f"injectscope guard {words} --watch --upstream MODEL_URL -- YOUR_COMMAND",
    )
