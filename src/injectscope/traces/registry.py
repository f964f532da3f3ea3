"""Every trace format, in the order in which they are asked whether a record is theirs."""

from __future__ import annotations

import functools
from typing import Any

from injectscope.core.plugins import offered
from injectscope.protocols.routes import APIS
from injectscope.traces.format import ApiFormat, MessageFormat, TraceFormat
from injectscope.traces.formats.adk import AdkFormat
from injectscope.traces.formats.agentdojo import AgentDojoFormat
from injectscope.traces.formats.atif import AtifFormat
from injectscope.traces.formats.bedrock import BedrockFormat
from injectscope.traces.formats.claude_code import ClaudeCodeFormat
from injectscope.traces.formats.codex import CodexFormat
from injectscope.traces.formats.gemini_cli import GeminiCliFormat
from injectscope.traces.formats.langchain import LangChainFormat
from injectscope.traces.formats.openai_agents import OpenAIAgentsFormat, OpenAIAgentsStateFormat
from injectscope.traces.formats.openhands import OpenHandsFormat
from injectscope.traces.formats.openinference import OpenInferenceConvention
from injectscope.traces.formats.otel_genai import GenAIConvention, GenAIMessagesFormat
from injectscope.traces.formats.own import GROUP, OwnFormat, PluginTraceFormat
from injectscope.traces.formats.platforms import PLATFORMS
from injectscope.traces.formats.pydantic_ai import PydanticAIFormat
from injectscope.traces.formats.swe_agent import SweAgentFormat
from injectscope.traces.formats.vercel import VercelFormat
from injectscope.traces.span_exports import SpanConvention

MESSAGE_FORMATS: tuple[MessageFormat, ...] = (
    PydanticAIFormat(),
    CodexFormat(),
    GeminiCliFormat(),
    LangChainFormat(),
    ClaudeCodeFormat(),
    OpenHandsFormat(),
    SweAgentFormat(),
    AdkFormat(),
    VercelFormat(),
    BedrockFormat(),
    OpenAIAgentsFormat(),
    GenAIMessagesFormat(),
    *map(ApiFormat, APIS),
)
SPAN_CONVENTIONS: tuple[SpanConvention, ...] = (
    *PLATFORMS,
    OpenInferenceConvention(),
    GenAIConvention(),
)
_WHOLE_FORMATS: tuple[TraceFormat, ...] = (
    OwnFormat(),
    AgentDojoFormat(),
    AtifFormat(),
    OpenAIAgentsStateFormat(),
)
_BUILT_IN = {each.name for each in (*_WHOLE_FORMATS, *MESSAGE_FORMATS)} | {
    c.name for c in SPAN_CONVENTIONS
}


@functools.cache
def whole_formats() -> tuple[TraceFormat, ...]:
    """Those asked about a value before it is searched for messages: ours, then installed ones."""
    return *_WHOLE_FORMATS, *(PluginTraceFormat(n) for n in offered(GROUP) if n not in _BUILT_IN)


def format_names() -> list[str]:
    return sorted(_BUILT_IN | {each.name for each in whole_formats()})


def is_message(item: Any) -> bool:
    return isinstance(item, dict) and any(f.is_message(item) for f in reversed(MESSAGE_FORMATS))
