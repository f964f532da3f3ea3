"""Claude Code's transcripts and `stream-json` output: a line for each block of a message."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from injectscope.core.conversation import Conversation, Role
from injectscope.core.loose_json import as_object, as_text, dig, spelled
from injectscope.protocols.anthropic_messages.messages import read_block
from injectscope.protocols.builder import ConversationBuilder, MessageError, read_content
from injectscope.traces.format import MessageFormat, TraceRecord

_TURNS = ("user", "assistant")
_WITHOUT_SESSION = ("summary", "file-history-snapshot")
_WRITTEN_BY_CLAUDE_CODE = re.compile(r"\[Request interrupted|This session is being continued from")


class ClaudeCodeFormat(MessageFormat):
    name = "claude-code"
    repeats_history = True  # A resumed session's file may start with a copy of the old one.

    def is_message(self, item: dict[str, Any]) -> bool:
        if "role" in item or not as_text(item.get("type")):
            return False
        if item["type"] in _WITHOUT_SESSION:
            return "leafUuid" in item or "snapshot" in item
        is_streamed = "session_id" in item and ("uuid" in item or "message" in item)
        return "sessionId" in item or is_streamed

    def owns(self, record: TraceRecord) -> bool:
        has_turns = any(dig(line, "type") in _TURNS for line in record.messages)
        return super().owns(record) and (has_turns or all(map(_is_bookkeeping, record.messages)))

    def read(self, record: TraceRecord) -> Iterator[Conversation]:
        """The session, and each sub-agent in it."""
        for agent, lines in _by_agent(record.messages).items():
            builder = ConversationBuilder(keep_orphans=True)
            for builder.position, line in lines:
                _add_line(line, Role.AGENT if agent else Role.USER, builder)
            last = lines[-1][1]
            session = as_text(last.get("sessionId") or last.get("session_id"))
            if builder.entries:
                yield builder.finish(self.name, id="/".join(filter(None, (session, agent))))

    def add(self, record: TraceRecord, builder: ConversationBuilder) -> None:
        for line in builder.each(record.messages):
            _add_line(line, Role.USER, builder)


def _is_bookkeeping(line: Any) -> bool:
    return not re.search("call|tool|message$", as_text(dig(line, "type")), re.IGNORECASE)


def _by_agent(lines: list[Any]) -> dict[str, list[tuple[int, dict[str, Any]]]]:
    """Older versions name no sub-agent, and only chain its lines."""
    agents: dict[str, list[tuple[int, dict[str, Any]]]] = {}
    agent_of: dict[str, str] = {}
    for position, line in enumerate(lines):
        if not as_text(dig(line, "type")):
            raise MessageError('has no "type", as each line of a transcript does.', position)
        if (uuid := as_text(line.get("uuid"))) in agent_of:
            continue
        agent = as_text(line.get("parent_tool_use_id"))
        if line.get("isSidechain"):
            chained = agent_of.get(as_text(line.get("parentUuid")))
            agent = as_text(line.get("agentId")) or chained or uuid or "agent"
        if uuid:
            agent_of[uuid] = agent
        if line["type"] in (*_TURNS, "attachment"):
            agents.setdefault(agent, []).append((position, line))
    return agents


def _add_line(line: dict[str, Any], prompter: Role, builder: ConversationBuilder) -> None:
    if line["type"] == "attachment":
        _add_attachment(as_object(line.get("attachment")), prompter, builder)
        return
    content = dig(line, "message", "content")
    if content is None:
        raise builder.fault('has no "message" with "content".')
    if line["type"] == "user":
        role = prompter if _was_typed(line, content) else Role.CONTEXT
        if role is Role.USER:
            builder.end_turn()
    else:
        role, model = Role.ASSISTANT, as_text(dig(line, "message", "model"))
        builder.model = model if model not in ("", "<synthetic>") else builder.model
    read_content(content, role, builder, read_block)


def _was_typed(line: dict[str, Any], content: Any) -> bool:
    marks = ("isMeta", "isCompactSummary", "isSynthetic", "sourceToolUseID", "toolUseResult")
    if any(map(line.get, marks)) or dig(line, "origin", "kind") not in (None, "human"):
        return False
    return not _WRITTEN_BY_CLAUDE_CODE.match(as_text(content) or as_text(dig(content, 0, "text")))


def _add_attachment(
    attachment: dict[str, Any], prompter: Role, builder: ConversationBuilder
) -> None:
    if attachment.get("type") == "queued_command":
        is_typed = attachment.get("commandMode", "prompt") == "prompt" and _was_typed(
            attachment, ""
        )
        if is_typed:
            builder.end_turn()
        read_content(attachment.get("prompt"), prompter if is_typed else Role.CONTEXT, builder)
    elif content := attachment.get("content") or attachment.get("snippet"):
        builder.say(Role.CONTEXT, spelled(content))
