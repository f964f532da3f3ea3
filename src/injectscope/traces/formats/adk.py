"""Sessions of Google's Agent Development Kit: events, each with an author and Gemini's content."""

from __future__ import annotations

from typing import Any

from injectscope.core.conversation import Role
from injectscope.core.loose_json import as_objects, dig
from injectscope.protocols.builder import ConversationBuilder
from injectscope.traces.format import MessageFormat, TraceRecord
from injectscope.traces.formats.otel_genai import add_parts


class AdkFormat(MessageFormat):
    name = "google-adk"
    keys = ("events",)

    def is_message(self, item: dict[str, Any]) -> bool:
        return "author" in item and ("invocation_id" in item or "invocationId" in item)

    def add(self, record: TraceRecord, builder: ConversationBuilder) -> None:
        for event in builder.each(record.messages):
            if not self.is_message(event):
                raise builder.fault('is no event with an "author" and an invocation.')
            if event.get("partial"):  # A piece of a stream, which a later event holds whole.
                continue
            parts = as_objects(dig(event, "content", "parts"))
            if event["author"] != "user":
                role = Role.CONTEXT if dig(event, "content", "role") == "user" else Role.ASSISTANT
            else:
                role = Role.USER
                builder.end_turn()
            add_parts(parts, role, builder)
