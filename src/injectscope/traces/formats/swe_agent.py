"""SWE-agent's and mini-SWE-agent's runs, where a user message may be a command's output."""

from __future__ import annotations

import re
from typing import Any

from injectscope.core.conversation import Role
from injectscope.core.loose_json import as_list, as_objects, as_text, dig, spelled
from injectscope.protocols.builder import ConversationBuilder, output_content, read_content
from injectscope.protocols.chat_completions.messages import add_message
from injectscope.traces.format import MessageFormat, TraceRecord

_COMMAND = re.compile(r"```(?:bash|mswea_bash_command)\s*\n(.*?)\n```", re.DOTALL)


class SweAgentFormat(MessageFormat):
    name = "swe-agent"
    keys = ("history",)

    def is_message(self, item: dict[str, Any]) -> bool:
        return "role" in item and "thought" in item and isinstance(item.get("action"), str)

    def messages_in(self, value: dict[str, Any]) -> list[Any] | None:
        return as_list(value.get("messages")) if _is_mini(value) else super().messages_in(value)

    def owns(self, record: TraceRecord) -> bool:
        return _is_mini(record.keys) or super().owns(record)

    def add(self, record: TraceRecord, builder: ConversationBuilder) -> None:
        prompter, last = Role.USER, ""
        for message in builder.each(record.messages):
            role, content = message.get("role"), message.get("content")
            if message.get("is_demo") or role == "exit":
                read_content(content, Role.CONTEXT, builder)
            elif role == "user" and last and builder.waits_for(last):
                builder.output(last, output_content(content, builder))
            elif role == "user":
                read_content(content, prompter, builder)
            elif role == "tool":
                add_message({"tool_call_id": dig(message, "tool_call_ids", 0)} | message, builder)
            else:
                add_message(message, builder)
                if role == "assistant":
                    prompter = Role.CONTEXT  # Nobody types once the run has begun.
                    last = as_text(dig(message, "tool_calls", -1, "id")) or _add_command(
                        _action(message, builder), f"step-{builder.position}", builder
                    )
        _add_last_steps(record, last, builder)


def _is_mini(keys: dict[str, Any]) -> bool:
    return as_text(keys.get("trajectory_format")).startswith("mini-swe-agent")


def _action(message: dict[str, Any], builder: ConversationBuilder) -> str:
    if "action" in message:
        return as_text(message["action"])
    commands = _COMMAND.findall(spelled(output_content(message.get("content"), builder)))
    return commands[0] if len(commands) == 1 else ""  # Any other reply is not run.


def _add_command(action: str, id: str, builder: ConversationBuilder) -> str:
    if words := action.split(maxsplit=1):
        builder.call(id, words[0], {"command": action.strip()})
    return id


def _add_last_steps(record: TraceRecord, last: str, builder: ConversationBuilder) -> None:
    """The history ends before the last output, and sometimes before the last command."""
    steps = as_objects(record.keys.get("trajectory"))
    actions = [m["action"] for m in record.messages if m.get("action") and not m.get("is_demo")]
    found = [at for at, step in enumerate(steps) if [step.get("action")] == actions[-1:]]
    for at in range(found[-1], len(steps)) if found else ():
        if at > found[-1]:
            last = _add_command(as_text(steps[at].get("action")), f"last-step-{at}", builder)
        if builder.waits_for(last):
            builder.output(last, steps[at].get("observation"))
