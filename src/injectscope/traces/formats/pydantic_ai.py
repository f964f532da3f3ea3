"""pydantic-ai's saved messages: requests and responses, each a list of parts."""

from __future__ import annotations

from typing import Any

from injectscope.core.conversation import Gap, Role
from injectscope.core.loose_json import as_list, as_object, as_text, dig, spelled
from injectscope.protocols.builder import ConversationBuilder, follows_a_tool
from injectscope.traces.format import MessageFormat, TraceRecord

_MEDIA = ("binary", "image-url", "audio-url", "video-url", "document-url", "uploaded-file")
_ROLES = {
    "text": Role.ASSISTANT,
    "system-prompt": Role.SYSTEM,
    "instruction-delta": Role.SYSTEM,
    "retry-prompt": Role.CONTEXT,
    "retry-feedback": Role.CONTEXT,
    "capability": Role.CONTEXT,
    "compaction": Role.CONTEXT,
}
_NO_CONTENT = (
    "thinking",
    "instruction-baseline",
    "instruction-digest",
    "capability-load-delta",
    "model-settings-delta",
    "tool-availability-delta",
)


class PydanticAIFormat(MessageFormat):
    name = "pydantic-ai"

    def is_message(self, item: dict[str, Any]) -> bool:
        return "parts" in item and item.get("kind") in ("request", "response")

    def add(self, record: TraceRecord, builder: ConversationBuilder) -> None:
        for message in builder.each(record.messages):
            add_message(message, builder)


def add_message(message: dict[str, Any], builder: ConversationBuilder) -> None:
    if not (PydanticAIFormat().is_message(message) and isinstance(message["parts"], list)):
        raise builder.fault('is neither a "request" nor a "response" with parts.')
    builder.model = as_text(message.get("model_name")) or builder.model
    instructions = as_text(message.get("instructions"))
    if instructions and instructions not in builder.instructions:
        builder.instructions.append(instructions)
    start = len(builder.entries)
    for part in map(as_object, message["parts"]):
        _add_part(part, builder, start)


def _add_part(part: dict[str, Any], builder: ConversationBuilder, start: int) -> None:
    """`start` is where its message begins among the entries."""
    kind, content = as_text(part.get("part_kind")), part.get("content")
    id, tool = part.get("tool_call_id"), part.get("tool_name")
    if kind in ("tool-call", "builtin-tool-call"):
        builder.call(id, tool, part.get("args"), hosted=kind != "tool-call")
    elif kind in ("tool-return", "builtin-tool-return") or (kind == "retry-prompt" and tool):
        error = kind == "retry-prompt" or part.get("outcome", "success") != "success"
        builder.output(id, _without_media(content, builder), tool=tool, error=error)
    elif kind == "user-prompt":
        role = Role.CONTEXT if follows_a_tool(builder, start) else Role.USER
        if role is Role.USER:
            builder.end_turn()
        _add_prompt(content, role, builder)
    elif kind in _ROLES:
        if content:
            builder.say(_ROLES[kind], spelled(content))
    elif kind in ("file", "speech"):
        builder.gaps.add(Gap.MEDIA)
        if transcript := as_text(part.get("transcript")):
            builder.say(Role.USER if part.get("speaker") == "user" else Role.ASSISTANT, transcript)
    elif kind not in _NO_CONTENT:
        raise builder.fault(f'has a part of the unknown kind "{kind:.60}".')


def _add_prompt(content: Any, role: Role, builder: ConversationBuilder) -> None:
    for piece in as_list(content) or [content]:
        kind = dig(piece, "kind")
        if isinstance(piece, str) or kind == "text-content":
            builder.say(role, as_text(piece) or as_text(dig(piece, "content")))
        elif kind in _MEDIA:
            builder.gaps.add(Gap.MEDIA)
        elif piece and kind != "cache-point":
            builder.say(Role.CONTEXT, spelled(dig(piece, "content") or piece))


def _without_media(content: Any, builder: ConversationBuilder) -> Any:
    pieces = as_list(content) or [content]
    kept = [p for p in pieces if not (dig(p, "kind") in _MEDIA and "vendor_metadata" in p)]
    if len(kept) == len(pieces):
        return content
    builder.gaps.add(Gap.MEDIA)
    return kept or ""
