"""Bedrock's Converse messages, whose blocks have no type, and the files that Strands saves."""

from __future__ import annotations

from typing import Any

from injectscope.core.conversation import Gap, Role
from injectscope.core.loose_json import as_object, as_objects, as_text, dig, first_given, spelled
from injectscope.protocols.builder import ConversationBuilder, read_content, refuse_unread, role_of
from injectscope.traces.format import MessageFormat, TraceRecord

_MEDIA = ("image", "document", "video", "audio")
_NO_CONTENT = ("reasoningContent", "cachePoint")
_BLOCKS = {"toolUse", "toolResult", "guardContent", "citationsContent", *_NO_CONTENT}


class BedrockFormat(MessageFormat):
    name = "bedrock-converse"

    def is_message(self, item: dict[str, Any]) -> bool:
        blocks = as_objects(item.get("content")) if "role" in item else ()
        return any(not _BLOCKS.isdisjoint(block) for block in blocks) or self.is_saved_alone(item)

    def is_saved_alone(self, item: dict[str, Any]) -> bool:
        return "message_id" in item and isinstance(dig(item, "message", "content"), list)

    def owns(self, record: TraceRecord) -> bool:
        return super().owns(record) or bool(dig(record.reply, "output", "message"))

    def add(self, record: TraceRecord, builder: ConversationBuilder) -> None:
        builder.model = builder.model or as_text(record.keys.get("modelId"))
        add_settings(record.keys, builder)
        replied = as_objects([dig(record.reply, "output", "message")])
        for item in builder.each([*record.messages, *replied]):
            add_message(item["message"] if self.is_saved_alone(item) else item, builder)


def add_settings(request: dict[str, Any], builder: ConversationBuilder) -> None:
    specs = [as_object(t.get("toolSpec")) for t in as_objects(dig(request, "toolConfig", "tools"))]
    builder.offer([spec | {"inputSchema": dig(spec, "inputSchema", "json")} for spec in specs])
    if system := request.get("system"):
        read_content(system, Role.SYSTEM, builder, _read_block)


def add_message(message: dict[str, Any], builder: ConversationBuilder) -> None:
    refuse_unread(message, builder)
    role, content = role_of(message, builder), message.get("content")
    if isinstance(content, list):
        content = [_unwrapped(block) for block in content]
    read_content(content, role, builder, _read_block)


def _unwrapped(block: Any) -> Any:
    cited = as_objects(dig(block, "citationsContent", "content"))
    text = dig(block, "guardContent", "text", "text") or "".join(
        as_text(c.get("text")) for c in cited
    )
    return text or as_text(dig(block, "text")) or block


def _read_block(block: dict[str, Any], builder: ConversationBuilder) -> bool:
    if call := as_object(block.get("toolUse")):
        hosted = call.get("type") == "server_tool_use"
        builder.call(call.get("toolUseId"), call.get("name"), call.get("input"), hosted=hosted)
    elif result := as_object(block.get("toolResult")):
        blocks = as_objects(result.get("content")) or [{"text": result.get("content") or ""}]
        kept = [
            first_given(b, "json", "text") if {"json", "text"} & {*b} else b
            for b in blocks
            if not _is_media(b, builder)
        ]
        content = kept[0] if len(kept) == 1 else "\n".join(map(spelled, kept))
        builder.output(result.get("toolUseId"), content, error=result.get("status") == "error")
    else:
        return _is_media(block, builder) or any(key in block for key in _NO_CONTENT)
    return True


def _is_media(block: dict[str, Any], builder: ConversationBuilder) -> bool:
    if found := any(key in block for key in _MEDIA):
        builder.gaps.add(Gap.MEDIA)
    return found
