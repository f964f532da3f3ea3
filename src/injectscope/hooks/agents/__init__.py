"""One module for each coding agent: its events, its answers and its settings."""

from __future__ import annotations

from injectscope.core.errors import InputError, suggest
from injectscope.hooks.agents.claude_code import ClaudeCode
from injectscope.hooks.agents.codex import Codex
from injectscope.hooks.agents.gemini_cli import GeminiCli
from injectscope.hooks.events import CodingAgent, Event

AGENTS: dict[str, CodingAgent] = {a.name: a for a in (ClaudeCode(), Codex(), GeminiCli())}


def agent_named(name: str) -> CodingAgent:
    if name not in AGENTS:
        raise InputError(f'No coding agent is named "{name}". {suggest(name, AGENTS)}')
    return AGENTS[name]


def sender_of(event: Event) -> CodingAgent:
    if event.turn_id:
        return AGENTS[Codex.name]
    return AGENTS[
        ClaudeCode.name if event.hook_event_name in ClaudeCode.moments else GeminiCli.name
    ]
