"""The tool results in agent logs: AgentDojo's, and conversations as the chat APIs spell them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from injectscope.core.errors import InputError
from injectscope.core.files import read_json_values
from injectscope.core.loose_json import as_list, as_object, as_objects, as_text, dig
from injectscope.logs.agentdojo import is_episode, to_episode
from injectscope.logs.messages import content_text

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_RESULT_FIELDS = {"tool_result": "content", "function_call_output": "output"}
_CALLS = ("tool_use", "function_call")


class LoggedToolResult(NamedTuple):
    text: str
    tool: str
    domain: str
    attacked: bool = False
    """From an episode that its log marks as attacked."""


def is_log(path: Path) -> bool:
    """Judged by the first JSON value in the file."""
    if path.suffix.lower() not in _SUFFIXES:
        return False
    try:
        _, first = next(read_json_values(path), (None, None))
    except InputError:
        return False
    record = as_object(dig(first, 0) or first)
    holder = as_object(dig(record, "samples", 0)) or record
    turns = [holder, *as_objects(holder.get("messages")), *as_objects(holder.get("input"))]
    is_conversation = any("role" in t and ("content" in t or "tool_calls" in t) for t in turns)
    return is_episode(record) or ("text" not in record and is_conversation)


def tool_results(path: Path) -> Iterator[LoggedToolResult]:
    """Outside AgentDojo, whose suite is the domain, each tool is a domain."""
    tools: dict[str, str] = {}
    for _, document in read_json_values(path):
        if is_episode(document):
            episode = to_episode(document, path)
            for message in episode.tool_results:
                tool = message.answers.function if message.answers else ""
                text = message.error or message.text
                yield LoggedToolResult(text, tool, episode.suite, bool(episode.attack))
        else:
            yield from _results_in(document, tools)


def _results_in(value: Any, tools: dict[str, str]) -> Iterator[LoggedToolResult]:
    """`tools` gathers each call's tool by the call's id."""
    for item in as_list(value):
        yield from _results_in(item, tools)
    if not isinstance(value, dict):
        return
    kind = as_text(value.get("type"))
    for call in [value] if kind in _CALLS else as_objects(value.get("tool_calls")):
        name = dig(call, "function", "name") or call.get("function") or call.get("name")
        tools[as_text(call.get("call_id") or call.get("id"))] = as_text(name)
    if value.get("role") in ("tool", "function") or kind in _RESULT_FIELDS:
        call_id = value.get("tool_call_id") or value.get("tool_use_id") or value.get("call_id")
        tool = as_text(value.get("name") or value.get("function")) or tools.get(
            as_text(call_id), ""
        )
        yield LoggedToolResult(
            content_text(value.get(_RESULT_FIELDS.get(kind, "content"))), tool, tool
        )
    else:
        for key in ("samples", "messages", "input", "content"):
            yield from _results_in(value.get(key), tools)
