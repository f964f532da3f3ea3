"""Finding the lists of messages in a JSON value, under whatever keys its writer chose."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_text, dig
from injectscope.core.text import listing
from injectscope.protocols.builder import decoded
from injectscope.traces.format import TraceRecord
from injectscope.traces.registry import is_message

_DEEPEST = 5
_REPLY_KEYS = ("response", "reply", "response_body")
_REQUEST_KEYS = ("request", "body", "request_body", "kwargs")
_RESPONSES_KEYS = {"model", "instructions", "tools", "previous_response_id"}
# These hold schemas and examples, where a role is somebody's job.
_NEVER_MESSAGES = ("tools", "functions")

Found = tuple[str, TraceRecord]


def is_message_list(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value))


def locate(value: Any, key: str | None = None) -> list[TraceRecord]:
    """A record for each conversation in `value`. `key` is a path with dots, as errors name it."""
    if is_message_list(value):
        return [TraceRecord(value, value)]
    found: dict[str, list[TraceRecord]] = {}
    for path, record in _search(value, "", {}, key):
        found.setdefault(path, []).append(record)
    replies = [dig(record.reply, "output") for records in found.values() for record in records]
    found = {path: records for path, records in found.items() if records[0].messages not in replies}
    if key is None and len(found) > 1:
        names = listing(f'"{path}"' for path in found)
        raise InputError(f"has messages under {names}. Pick one with --messages-key.")
    if key is not None and not found:
        paths = dict.fromkeys(path for path, _ in _search(value, "", {}, None))
        if names := listing(f'"{path}"' for path in paths):
            raise InputError(f'has no messages under "{key}", but has some under {names}.')
    return next(iter(found.values()), [])


def _search(value: Any, above: str, outer: dict[str, Any], key: str | None) -> Iterator[Found]:
    if isinstance(value, list):
        # A key beside a list of conversations, such as an id, is not that of each.
        for item in value:
            if _holds_messages(item):
                yield above.removesuffix("."), TraceRecord(item, item)
            elif isinstance(item, dict):
                yield from _search(item, above, {}, key)
    elif isinstance(value, dict) and above.count(".") < _DEEPEST:
        keys = outer | value
        if (usual := _under_usual_key(value, keys, above)) and key in (None, usual[0]):
            yield usual
            return
        for name, inner in value.items():
            path = f"{above}{name}"
            if name in _NEVER_MESSAGES or not f"{key or path}.".startswith(f"{path}."):
                continue
            inner = decoded(inner)
            if _holds_messages(inner) or (path == key and is_message_list(inner)):
                yield path, TraceRecord(value, inner, _without(keys, name))
            elif isinstance(inner, dict | list):
                yield from _search(inner, f"{path}.", _without(keys, name), key)


def _under_usual_key(value: dict[str, Any], keys: dict[str, Any], above: str) -> Found | None:
    """As the model APIs have them, with the reply where the request is logged beside it."""
    is_logged_request = above.removesuffix(".").rpartition(".")[2] in _REQUEST_KEYS
    replies = (decoded(keys.get(name)) for name in _REPLY_KEYS if is_logged_request)
    reply = next((found.get("body", found) for found in replies if isinstance(found, dict)), None)
    if isinstance(reply, dict) and reply.get("error"):
        keys, reply = keys | {"error": reply["error"]}, None
    if is_message_list(messages := decoded(value.get("messages"))):
        return f"{above}messages", TraceRecord(value, messages, keys, reply)
    given: Any = value.get("input")
    if as_text(given) and (is_logged_request or _is_responses_request(value)):
        given = [{"role": "user", "content": given}]
    if not _holds_messages(given) or _has_other_messages(value):
        return None
    if reply is None and is_message_list(value.get("output")):
        reply = {"output": value["output"]}
    return f"{above}input", TraceRecord(value, given, keys, reply)


def _is_responses_request(value: dict[str, Any]) -> bool:
    """A table's row may have an "input" too, and then has its output as text."""
    has_output = "output" in value and not is_message_list(value["output"])
    return not has_output and not _RESPONSES_KEYS.isdisjoint(value)


def _has_other_messages(value: dict[str, Any]) -> bool:
    own = ("input", "output", *_NEVER_MESSAGES)
    return any(_holds_messages(inner) for name, inner in value.items() if name not in own)


def _holds_messages(value: Any) -> bool:
    """Stricter than `is_message_list`, since a list of staff has roles too."""
    return isinstance(value, list) and any(map(is_whole_message, value))


def is_whole_message(item: Any) -> bool:
    if not is_message(item):
        return False
    return "role" not in item or not {"content", "parts", "tool_calls", "function_call"}.isdisjoint(
        item
    )


def _without(keys: dict[str, Any], name: str) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if key != name}
