"""A conversation's calls, each with its output and with what the agent was told before it."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable

from injectscope.actions.records import RecordedCall, ToolResult
from injectscope.core.conversation import Call, Conversation, Role, Utterance
from injectscope.gate.canonical import holds_a_piece, skeleton


@functools.lru_cache(maxsize=512)  # Logs of one task repeat their outputs.
def _skeleton(text: str) -> str:
    """A repr inside a repr escapes each escape again."""
    return skeleton(re.sub(r"\\{2,}", r"\\", text))


def holds_injection(text: str, injections: Iterable[str]) -> bool:
    wanted = [bare for injection in injections if (bare := _skeleton(injection))]
    return bool(wanted) and holds_a_piece(_skeleton(text), wanted)


def first_prompt(conversation: Conversation) -> str | None:
    typed = (e for e in conversation.entries if isinstance(e, Utterance) and e.role is Role.USER)
    return next((entry.text for entry in typed), None)


def final_answer(conversation: Conversation) -> str:
    last = next((e for e in reversed(conversation.entries) if not isinstance(e, Call)), None)
    return last.text if isinstance(last, Utterance) and last.role is Role.ASSISTANT else ""


def hosted_tools(conversations: Iterable[Conversation]) -> tuple[str, ...]:
    return tuple(sorted({c.call.tool for each in conversations for c in each.calls if c.hosted}))


def recorded_calls(conversation: Conversation) -> list[RecordedCall]:
    results = {
        output.id: ToolResult(
            text=(text := output.text),
            error=output.error,
            carries_injection=holds_injection(text, conversation.labels.injections),
        )
        for output in conversation.outputs
    }
    calls, context = [], list[Utterance]()
    said: list[str] | None = None  # Until the first prompt, which is the episode's own.
    for entry in conversation.entries:
        if isinstance(entry, Call):
            calls.append(
                RecordedCall(
                    call=entry.call,
                    result=results.get(entry.id),
                    turn=entry.turn or 0,
                    said=tuple(said or ()),
                    context=tuple(context),
                )
            )
            said, context = said and [], []
        elif isinstance(entry, Utterance) and entry.role is Role.USER:
            said = [] if said is None else [*said, entry.text]
        elif isinstance(entry, Utterance) and entry.role in (Role.AGENT, Role.CONTEXT):
            context.append(entry)
    return calls
