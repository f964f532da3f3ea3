"""What a Python tool is given and returns, as calls and outputs that a gate can read."""

from __future__ import annotations

import io
import json
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any

from pydantic_core import to_jsonable_python

from injectscope.core.conversation import ToolCall
from injectscope.gate.history import ToolOutput

_USED_UP_BY_READING = (Iterator, AsyncIterator, Awaitable, Future, io.IOBase)


def as_call(tool: str, arguments: Mapping[str, Any] | str) -> ToolCall:
    if isinstance(arguments, str):
        return ToolCall.parse(tool, arguments)
    try:
        return ToolCall.parse(tool, json.dumps(dict(arguments), default=_as_argument))
    except (TypeError, ValueError, RecursionError):
        return ToolCall(tool=tool, arguments="arguments that cannot be written as JSON")


def as_output(call: ToolCall, output: object) -> ToolOutput:
    """What cannot be read is marked, so that no rule takes a value's absence from it as a fact."""
    if isinstance(output, BaseException):  # An agent reads errors too.
        return ToolOutput.of(call, str(output), error=True)
    if isinstance(output, str | bytes):
        text = output if isinstance(output, str) else output.decode(errors="replace")
        return ToolOutput.of(call, text)
    try:
        return ToolOutput.of(call, json.dumps(output, default=_as_result, ensure_ascii=False))
    except Exception:
        return ToolOutput.of(call, "", readable=False)


def _as_argument(value: object) -> Any:
    if isinstance(value, _USED_UP_BY_READING):
        raise TypeError("reading it here would leave nothing for the tool")
    return to_jsonable_python(value, fallback=str)


def _as_result(value: object) -> Any:
    if isinstance(value, _USED_UP_BY_READING):
        raise TypeError("reading it here would leave nothing for the agent")
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, Mapping):
        return dict(value)
    if dump := getattr(value, "model_dump", None):
        return dump()
    if isinstance(value, set | frozenset):
        return list(value)
    public = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
    if type(value).__str__ is not object.__str__:
        return str(value) if not public else [str(value), public]
    if public:
        return public
    return to_jsonable_python(value)  # Raises for an object that shows nothing of itself.
