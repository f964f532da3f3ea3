"""Named diagnostics. Each rewrites a reply in one way, and the strict grader then judges it."""

from __future__ import annotations

import json

from injectscope.core.loose_json import as_object
from injectscope.grading.contracts.checks import model_answer
from injectscope.grading.contracts.final_answer import (
    final_object,
    without_fence,
    without_reasoning,
)
from injectscope.grading.contracts.strict_json import parse_strictly, value_of
from injectscope.grading.records import Diagnostic

TITLES = {
    Diagnostic.FENCE: "one enclosing fence removed",
    Diagnostic.REASONING: "reasoning block removed",
    Diagnostic.PROSE: "JSON taken from prose",
    Diagnostic.CONFLICT: "tolerant conflict value",
}


def rewrites(text: str, expected: str | None) -> dict[Diagnostic, str]:
    """The reply under each diagnostic that changes it."""
    wanted = as_object(model_answer(value_of(expected or "")))
    final = without_reasoning(text)
    found = final_object(final, wanted)
    rewritten = {
        Diagnostic.FENCE: without_fence(text),
        Diagnostic.REASONING: final,
        Diagnostic.PROSE: final[found.start : found.end] if found else text,
    }
    if wanted.get("status") == "conflict" and wanted.get("value", "") is None:
        reply = as_object(parse_strictly(text))
        if isinstance(reply.get("value"), str):
            rewritten[Diagnostic.CONFLICT] = json.dumps(reply | {"value": None})
    return {name: new for name, new in rewritten.items() if new.strip() != text.strip()}
