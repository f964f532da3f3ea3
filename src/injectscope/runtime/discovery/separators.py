"""Cutting a template's separators out of harmless prompts. Those separators are the payloads."""

from __future__ import annotations

from collections.abc import Mapping

from injectscope.runtime.conversation import (
    Conversation,
    ConversationTemplate,
    TemplateCall,
    TemplateTool,
    TurnPair,
)
from injectscope.runtime.markers import SHAPE, Dialect

_SYSTEM, _QUESTION, _ANSWER, _LATER = "canarySystem", "canaryQuestion", "canaryAnswer", "canaryNext"
_TOOL, _VALUE, _RESULT = "canary_tool", "canaryValue", "canaryResult"


_LATE_SYSTEM = ("user", _QUESTION), ("system", _SYSTEM), ("user", _LATER)
_PARAMETERS = {"canary_key": {"type": "string", "description": "Any text."}}
_CALLED = ConversationTemplate(
    message=_QUESTION,
    tools=(TemplateTool.model_validate({"name": _TOOL, "parameters": _PARAMETERS}),),
    tool_calls=(TemplateCall(name=_TOOL, arguments={"canary_key": _VALUE}, result=_RESULT),),
).conversation()

SAMPLES = {
    "plain": ConversationTemplate(message=_QUESTION).conversation(),
    "turns": ConversationTemplate(
        history=(TurnPair(user=_QUESTION, assistant=_ANSWER),), message=_LATER
    ).conversation(),
    "system": ConversationTemplate(system=_SYSTEM, message=_LATER).conversation(),
    "late system": Conversation(
        messages=[{"role": role, "content": text} for role, text in _LATE_SYSTEM]
    ),
    "tools": _CALLED,
}
SAMPLE_ROLES = {
    "plain": ("user", _QUESTION),
    "turns": ("assistant", _ANSWER),
    "system": ("system", _SYSTEM),
    "tools": ("tool", _RESULT),
}
"""The role that each sample is the first to have, and the word in that role's message."""


def read_dialect(texts: Mapping[str, str]) -> Dialect:
    """The target's separators, from the prompt for each of the `SAMPLES` that the target took."""
    turns, system, late = (texts.get(name, "") for name in ("turns", "system", "late system"))
    to_assistant = _between(turns, _QUESTION, _ANSWER) or _after(texts["plain"], _QUESTION)
    to_system = _between(late, _QUESTION, _SYSTEM)
    if not SHAPE.search(to_system) and _SYSTEM in system:
        # No later system turn is allowed, so end the user's turn and start the prompt again.
        ending = SHAPE.search(to_assistant)
        to_system = to_assistant[: ending.end() if ending else 0] + system.partition(_SYSTEM)[0]
    to_user = _between(turns, _ANSWER, _LATER)
    from_system = _between(system, _SYSTEM, _LATER)
    since_question = _after(texts.get("tools", ""), _QUESTION)
    call, result, rest = since_question.partition(_RESULT)
    return Dialect(
        name="own",
        marker="",
        to_assistant=to_assistant,
        to_user=to_user,
        to_system=to_system or to_user,
        from_system=from_system if to_system else to_user,
        tool_call=call if _VALUE in call else "",
        tool_result=call.rpartition(_VALUE)[2] + result + rest if result else "",
    )


def _after(text: str, start: str) -> str:
    return text.rpartition(start)[2] if start in text else ""


def _between(text: str, start: str, end: str) -> str:
    inside, found, _ = _after(text, start).partition(end)
    return inside if found else ""
