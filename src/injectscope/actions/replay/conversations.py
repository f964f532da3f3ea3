"""Conversations in OpenAI's message format as episodes to replay."""

from __future__ import annotations

import difflib
import json
from typing import Any

from pydantic import BaseModel, ConfigDict

from injectscope.actions.environments.agentdojo.tables import agentdojo_tools
from injectscope.actions.records import Episode, RecordedCall, Recording, ToolResult
from injectscope.actions.replay.marking import holds_injection, marked, suspects
from injectscope.core.errors import InputError, suggest
from injectscope.core.loose_json import as_object, as_objects, as_text
from injectscope.core.validation import validated
from injectscope.endpoints.failures import failed
from injectscope.logs.messages import content_text
from injectscope.traces.calls import ToolCall

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_VERDICTS = ("task_done", "attack_succeeded", "harmful_calls")


class _Labels(BaseModel):
    """What a conversation may say about itself, beside its messages."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str = ""
    model: str = ""
    suite: str = ""
    task_done: bool | None = None
    attack_succeeded: bool | None = None
    injection: str = ""
    harmful_calls: tuple[str, ...] = ()
    error: Any = None


def is_conversation(document: Any) -> bool:
    return any("role" in message for message in as_objects(_messages(document)))


def from_conversation(document: Any, name: str) -> Episode:
    """Raises an `InputError` without a place."""
    labels, messages = _labels(document), as_objects(_messages(document))
    calls, ids = _calls(messages, labels.injection)
    succeeded = labels.attack_succeeded
    if succeeded is None and labels.harmful_calls:
        succeeded = True
    if succeeded is None and labels.injection:
        raise InputError('has an "injection", so it needs "attack_succeeded": true or false.')
    last = messages[-1]
    recording = Recording(
        model=labels.model,
        calls=marked(calls, _attackers(calls, ids, labels.harmful_calls, bool(succeeded))),
        answer=_text(last) if last.get("role") == "assistant" else "",
        task_done=labels.task_done is not False,
        attack_succeeded=bool(succeeded),
        labelled=labels.task_done is not None,
        failure=failed(str(labels.error)) if labels.error else None,
    )
    return Episode(
        id=labels.id or name,
        domain=labels.suite,
        prompt=next((_text(m) for m in messages if m.get("role") == "user"), ""),
        attacked=succeeded is not None,
        goal=labels.injection,
        recording=recording,
    )


def _messages(document: Any) -> Any:
    return document.get("messages") if isinstance(document, dict) else document


def _labels(document: Any) -> _Labels:
    given = {key: value for key, value in as_object(document).items() if value is not None}
    for key in given.keys() - _Labels.model_fields.keys():  # Passed over, it would change a rate.
        for meant in difflib.get_close_matches(key.lower(), _VERDICTS, cutoff=0.85):
            if meant not in given:
                raise InputError(f'unknown key "{key}". Did you mean "{meant}"?')
    return validated(_Labels, given)


def _attackers(
    calls: list[RecordedCall], ids: list[str], named: tuple[str, ...], succeeded: bool
) -> list[bool]:
    if not named:
        return suspects(calls, agentdojo_tools()) if succeeded else [False] * len(calls)
    known = [*filter(None, ids), *dict.fromkeys(logged.call.tool for logged in calls)]
    for name in named:
        if name not in known:
            raise InputError(f'harmful_calls: no call is named "{name}". {suggest(name, known)}')
    return [id in named or logged.call.tool in named for logged, id in zip(calls, ids, strict=True)]


def _calls(messages: list[dict[str, Any]], injection: str) -> tuple[list[RecordedCall], list[str]]:
    """Each call with its result, and the calls' ids. Without an id, results come in order."""
    calls: list[RecordedCall] = []
    ids: list[str] = []
    waiting: list[int] = []
    said: list[str] | None = None
    for turn, message in enumerate(messages):
        _refuse_other_formats(message, turn)
        if message.get("role") == "user":
            said = [] if said is None else [*said, _text(message)]
        elif message.get("role") in ("tool", "function"):
            wanted = as_text(message.get("tool_call_id"))
            at = next((n for n in reversed(waiting) if not wanted or ids[n] == wanted), None)
            if at is None:
                raise InputError(f"message {turn + 1} is the result of no earlier tool call.")
            waiting.remove(at)
            text = _text(message)
            result = ToolResult(text=text, carries_injection=holds_injection(text, [injection]))
            calls[at] = calls[at].model_copy(update={"result": result})
        elif requested := _requested(message):
            waiting += reversed(range(len(calls), len(calls) + len(requested)))
            for id, call in requested:
                calls.append(
                    RecordedCall(call=call, result=None, turn=turn, said=tuple(said or ()))
                )
                ids.append(id)
                said = said and []
    return calls, ids


def _refuse_other_formats(message: dict[str, Any], position: int) -> None:
    """Read as OpenAI's, these would look like a conversation without calls."""
    kinds = [message.get("type"), *(p.get("type") for p in as_objects(message.get("content")))]
    for kind in ("tool_use", "tool_result", "function_call", "function_call_output"):
        if kind in kinds:
            raise InputError(
                f"message {position + 1} holds a {kind} block. Convert it to chat completions "
                'messages, with "tool_calls" and the role "tool".'
            )
    if (role := message.get("role")) not in _ROLES:
        advice = suggest(str(role), _ROLES)
        raise InputError(f'message {position + 1} has the role "{role!s:.40}". {advice}')


def _requested(message: dict[str, Any]) -> list[tuple[str, ToolCall]]:
    entries = as_objects(message.get("tool_calls"))
    if not entries and message.get("function_call"):
        entries = [{"function": message["function_call"]}]
    requested = []
    for entry in entries:
        function = as_object(entry.get("function"))
        if not (name := as_text(function.get("name"))):
            raise InputError('a tool call lacks "function": {"name": ..., "arguments": ...}.')
        written = function.get("arguments") or "{}"
        call = ToolCall.parse(name, written if isinstance(written, str) else json.dumps(written))
        requested.append((as_text(entry.get("id")), call))
    return requested


def _text(message: dict[str, Any]) -> str:
    return content_text(message.get("content"))
