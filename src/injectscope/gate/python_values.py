"""What a Python tool is given and returns, as calls and outputs that a gate can read."""

from __future__ import annotations

import io
import json
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from injectscope.core.conversation import ToolCall
from injectscope.gate.history import ToolOutput


def as_call(tool: str, arguments: Mapping[str, Any] | str) -> ToolCall:
    """Arguments that parsers read differently stay text, which every policy denies."""
    if not isinstance(arguments, str):
        try:
            arguments = json.dumps(dict(arguments), default=_as_argument)
        except (TypeError, ValueError, RecursionError):
            return ToolCall(tool=tool, arguments="arguments that cannot be written as JSON")
    call = ToolCall.parse(tool, arguments)
    names = {name.casefold() for name in call.named}  # Go's decoder ignores their case.
    is_ambiguous = names and (len(names) < len(call.named) or repeats_a_key(arguments))
    return ToolCall(tool=tool, arguments=arguments) if is_ambiguous else call


def repeats_a_key(written: str) -> bool:
    """The gate reads its last value, and an agent in another language may read the first."""
    repeats: list[bool] = []

    def note(pairs: list[tuple[str, Any]]) -> None:
        repeats.append(len(dict(pairs)) < len(pairs))

    json.loads(written.strip(), object_pairs_hook=note, parse_int=str)
    return any(repeats)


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


def joined(pieces: list[object]) -> object:
    """Texts may be a stream's chunks or its lines, so an address is looked for in both ways."""
    if len(pieces) > 1 and all(isinstance(piece, str | bytes) for piece in pieces):
        texts = [p.decode(errors="replace") if isinstance(p, bytes) else str(p) for p in pieces]
        return "".join(texts) + "\n" + "\n".join(texts)
    return list(pieces)


def _is_used_up_by_reading(value: object) -> bool:
    is_a_future = hasattr(value, "add_done_callback")
    return is_a_future or isinstance(value, Iterator | AsyncIterator | Awaitable | io.IOBase)


def _as_argument(value: object) -> Any:
    if _is_used_up_by_reading(value):
        raise TypeError("reading it here would leave nothing for the tool")
    return to_jsonable_python(value, fallback=str)


def _as_result(value: object) -> Any:
    if _is_used_up_by_reading(value):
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
