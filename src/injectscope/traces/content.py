"""A message's role and content, as far as the model APIs spell them alike."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import Any

from injectscope.core.errors import suggest
from injectscope.core.loose_json import as_object, as_text, dig, spelled
from injectscope.traces.builder import ConversationBuilder, has_harness_tag
from injectscope.traces.conversation import Gap, Output, Role

PartReader = Callable[[dict[str, Any], ConversationBuilder], bool]
"""Reads a part that is a format's own, and says whether it was."""

ROLES = {
    "system": Role.SYSTEM,
    "developer": Role.SYSTEM,
    "user": Role.USER,
    "assistant": Role.ASSISTANT,
}
RUN_ENDED = "Final result processed."
_TEXTS = frozenset(("text", "input_text", "output_text", "refusal"))
_THOUGHTS = frozenset(
    ("thinking", "redacted_thinking", "reasoning", "reasoning_content", "reasoning_text")
)
_MEDIA = re.compile(
    r"((in|out)put_)?(image|audio|video|file|document|binary)([_-](url|data))?|blob|uri"
    r"|container_upload|computer_screenshot"
)
_ABOUT_TOOLS = re.compile(r"tool|function|call|result|response|output", re.IGNORECASE)
_HOLDS_CALLS = re.compile(
    r"\w*(tool|function)[_-]?(call|use|result|response|invocation|output|request)s?"
    r"|parts|actions?|observations?",
    re.IGNORECASE,
)


def role_of(message: dict[str, Any], builder: ConversationBuilder) -> Role:
    if (role := as_text(message.get("role"))) not in ROLES:
        advice = suggest(role, [*ROLES, "tool", "function"])
        raise builder.fault(f'has the role "{message.get("role")!s:.40}". {advice}')
    return ROLES[role]


def refuse_unread(
    message: dict[str, Any], builder: ConversationBuilder, read: Collection[str] = ()
) -> None:
    """Passed over, such a key would leave a conversation that looks as if it had no calls."""
    for key, value in message.items():
        holds_more = value and key != "content" and isinstance(value, dict | list)
        if holds_more and key not in read and _HOLDS_CALLS.fullmatch(key):
            raise builder.fault(f'has "{key}", which may hold calls or outputs in an unknown form.')


def read_content(
    content: Any, role: Role, builder: ConversationBuilder, own_part: PartReader | None = None
) -> None:
    """Text parts in a row are one message. Nothing but a text part is ever the user's."""
    if isinstance(content, dict) and "type" in content:
        content = [content]
    if not isinstance(content, list):
        builder.say(role, "" if content is None else spelled(content))
        return
    texts: list[str] = []
    before = len(builder.entries)
    for part in content:
        if (text := _text_of(part)) is not None:
            texts += filter(None, [text])
            if role is Role.USER and has_harness_tag(text):  # It ends with its own part.
                _flush(texts, role, builder)
        elif not (_type_of(part) in _THOUGHTS or _is_media(as_object(part), builder)):
            _flush(texts, role, builder)
            if not (own_part and own_part(as_object(part), builder)):
                _read_other(part, role, builder)
    _flush(texts, role, builder)
    if role is Role.USER and len(builder.entries) == before:
        builder.say(role, "")


def _flush(texts: list[str], role: Role, builder: ConversationBuilder) -> None:
    if texts:
        builder.say(role, "\n".join(texts))
        texts.clear()


def _text_of(part: Any) -> str | None:
    if not isinstance(part, dict):
        return part if isinstance(part, str) else None
    if as_text(part.get("type")) not in _TEXTS and part.keys() != {"text"}:
        return None
    text = part.get("text", part.get("refusal", part.get("content")))
    return "" if text is None else spelled(text)


def _type_of(part: Any) -> str:
    return as_text(dig(part, "type"))


def _is_media(part: dict[str, Any], builder: ConversationBuilder) -> bool:
    is_text = dig(part, "source", "type") in ("text", "content") or "text" in part
    if found := not is_text and _MEDIA.fullmatch(as_text(part.get("type"))) is not None:
        builder.gaps.add(Gap.MEDIA)
    return found


def _read_other(part: Any, role: Role, builder: ConversationBuilder) -> None:
    kind = _type_of(part) or ", ".join(as_object(part)) or "bare"
    if role is Role.ASSISTANT or (_ABOUT_TOOLS.search(kind) and kind != "search_result"):
        raise builder.fault(f"holds a {kind:.60} block, which its format does not have.")
    text = dig(part, "source", "data") or dig(part, "text")
    builder.say(Role.CONTEXT, as_text(text) or spelled(part))


def output_content(content: Any, builder: ConversationBuilder) -> Any:
    """Text parts are only the protocol's wrapping, so they are joined. Other values stay whole."""
    if not (content and isinstance(content, list) and all(map(_type_of, content))):
        return content
    kept = [part for part in content if not (_has_payload(part) and _is_media(part, builder))]
    if all(part["type"] in _TEXTS and not {"text", "content"}.isdisjoint(part) for part in kept):
        return "\n".join(filter(None, map(_text_of, kept)))
    return kept


def _has_payload(part: dict[str, Any]) -> bool:
    """A listing's row may have the type "file" too, and is no attachment."""
    keys = ("source", "image_url", "input_audio", "file_data", "file_id", "file_url", "base64")
    is_encoded = "data" in part and ("mimeType" in part or "mime_type" in part)
    return is_encoded or any(key in part for key in keys) or part.keys() == {"type", part["type"]}


def follows_a_tool(builder: ConversationBuilder, start: int) -> bool:
    """Whether a tool answered since entry `start`. pydantic-ai then adds what else the tool
    returned as if the user had sent it, except after the call that ends a run."""
    return any(isinstance(e, Output) and e.content != RUN_ENDED for e in builder.entries[start:])
