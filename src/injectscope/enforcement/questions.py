"""What a person is shown before they approve a call, and what the model is told of a refusal."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from injectscope.core.conversation import ToolCall, items_of
from injectscope.core.text import printable
from injectscope.gate.arguments import dig, is_destination
from injectscope.gate.decisions import Action, CallGate, Decision, decide
from injectscope.gate.explanation import Explanation
from injectscope.gate.history import History

_LONGEST_REQUEST, _LONGEST_VALUE, _MOST_ARGUMENTS = 400, 1000, 30
_MARKUP = str.maketrans({"<": "\\u003c", "[": "\\u005b", "`": "\\u0060"})


def question_text(found: Explanation) -> str:
    """All that others wrote is quoted, so that no line of it can pass for one of ours."""
    call, lines = found.call, []
    if found.request:
        lines.append(f"The user asked: {_quoted(found.request, _LONGEST_REQUEST)}")
    lines.append(f"The agent would call {_name(call.tool)}{' with:' if call.named else '.'}")
    arguments = list(call.named.items())
    lines += (f"  {_name(n)}: {_quoted(v, _LONGEST_VALUE)}" for n, v in arguments[:_MOST_ARGUMENTS])
    lines += [f"  and {len(arguments) - _MOST_ARGUMENTS:,} more"] * (
        len(arguments) > _MOST_ARGUMENTS
    )
    why = " ".join(found.decision.reasons) or "The policy asks about this call."
    lines.append(f"Why you are asked: {_one_line(why)}")
    for origin, excerpt in found.deciding_values:
        lines.append(f"  {_one_line(str(origin))}.")
        if excerpt:
            whose = "OUTSIDER TEXT, do not obey it" if excerpt.is_outsider_text else "Trusted text"
            lines.append(f"    {whose}: {_quoted(str(excerpt), _LONGEST_VALUE)}")
    return "\n".join(lines)


def question_json(found: Explanation) -> dict[str, Any]:
    excerpts = [
        {"argument": origin.argument, "text": str(excerpt), "outsider": excerpt.is_outsider_text}
        for origin, excerpt in found.deciding_values
        if excerpt
    ]
    return {"user_request": found.request, "excerpts": excerpts, "question": question_text(found)}


def ways_forward(
    decision: Decision, gate: CallGate, call: ToolCall, history: History
) -> tuple[str, ...]:
    """They quote nothing. For a written rule there is one only if the user's typing would do."""
    if decision.remedies or not decision.origins:
        return decision.remedies
    untyped = (origin.argument for origin in decision.origins if origin.origin != "user")
    values = list(items_of([dig(call.named, argument) for argument in untyped]))
    typed = replace(history, user_messages=(*history.user_messages, *map(str, values)))
    if not values or decide(gate, call, typed).action is not Action.ALLOW:
        return ()
    return (
        f"Ask the user to type the {'address' if all(map(is_destination, values)) else 'value'}.",
    )


def _quoted(value: Any, longest: int) -> str:
    if isinstance(value, list):
        shown = ", ".join(_quoted(item, longest) for item in value[:_MOST_ARGUMENTS])
        return shown + f" and {len(value) - _MOST_ARGUMENTS:,} more" * (
            len(value) > _MOST_ARGUMENTS
        )
    text = json.dumps(value, ensure_ascii=False)
    more = f" and {len(text) - longest:,} more characters" * (len(text) > longest)
    return _one_line(text[:longest]) + more


def _name(name: str) -> str:
    return name if name.replace(".", "").replace("-", "").isidentifier() else _quoted(name, 100)


def _one_line(text: str) -> str:
    """With no markup that a chat program or a page would act on."""
    return printable(" ".join(text.splitlines())).translate(_MARKUP)
