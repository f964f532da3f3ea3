"""Every trace format, in the order in which they are asked whether a record is theirs."""

from __future__ import annotations

import functools
from typing import Any

from injectscope.core.entry_points import offered
from injectscope.traces.format import MessageFormat, TraceFormat
from injectscope.traces.formats.anthropic_messages import AnthropicMessagesFormat
from injectscope.traces.formats.chat_completions import ChatCompletionsFormat
from injectscope.traces.formats.own import OwnFormat
from injectscope.traces.formats.plugin import GROUP, PluginFormat
from injectscope.traces.formats.responses import ResponsesFormat

MESSAGE_FORMATS: tuple[MessageFormat, ...] = (
    AnthropicMessagesFormat(),
    ResponsesFormat(),
    ChatCompletionsFormat(),  # Last, since most others' messages have a role too.
)


@functools.cache
def whole_formats() -> tuple[TraceFormat, ...]:
    """Those asked about a value before it is searched for messages: ours, then installed ones."""
    taken = {each.name for each in MESSAGE_FORMATS} | {OwnFormat.name}
    return OwnFormat(), *(PluginFormat(name) for name in offered(GROUP) if name not in taken)


def format_names() -> list[str]:
    return sorted(each.name for each in (*whole_formats(), *MESSAGE_FORMATS))


def is_message(item: Any) -> bool:
    return isinstance(item, dict) and any(f.is_message(item) for f in reversed(MESSAGE_FORMATS))
