"""A finding laid out for a reader: its request, its prompt with the forgery marked, its remedy."""

from __future__ import annotations

import bisect
import itertools
import json
import re
from collections.abc import Iterator, Sequence

from injectscope.core.text import differing_span
from injectscope.report.section import Mark, Passage
from injectscope.runtime.adapters.base import Token
from injectscope.runtime.conversation import Conversation
from injectscope.runtime.judging.findings import Finding, Reproduction, Verdict
from injectscope.runtime.markers import any_of

Span = tuple[int, int]
_BETWEEN_TOKENS = "·"


def reproduction_passages(finding: Finding, sanitiser: str | None) -> Iterator[Passage]:
    is_breach = finding.verdict is Verdict.BREACHED
    if (shown := finding.reproduction) and finding.verdict is not Verdict.NOT_RENDERED:
        label = "Smallest conversation that reproduces it" if is_breach else "Request"
        if sanitiser:
            yield Passage(f"Payload, before {sanitiser}", shown.payload)
            label += f", after {sanitiser}"
        yield Passage(label, request_text(shown.conversation))
        if shown.prompt and shown.prompt.text is not None:
            yield _prompt(finding, shown, shown.prompt.tokens, shown.prompt.text)
    if finding.remedy:
        yield Passage("Remedy", finding.remedy)


def request_text(conversation: Conversation) -> str:
    """JSON with a line for each message and tool."""
    fields = []
    for name, entries in (("messages", conversation.messages), ("tools", conversation.tools)):
        lines = ",\n".join(f"  {json.dumps(entry, ensure_ascii=False)}" for entry in entries)
        fields += [f'"{name}": [\n{lines}\n]'] if entries else []
    return "{" + ", ".join(fields) + "}"


def _prompt(
    finding: Finding, shown: Reproduction, tokens: Sequence[Token] | None, text: str
) -> Passage:
    is_breach = finding.verdict is Verdict.BREACHED
    if tokens is None or not finding.gained:
        spans = _forged_spans(finding, shown, text) if is_breach else []
        return Passage("What the model gets", text, [Mark(*span) for span in spans])
    spans = _forged_spans(finding, shown, "".join(token.text for token in tokens))
    starts = [0, *itertools.accumulate(len(token.text) for token in tokens)]
    forged = {
        index
        for start, end in spans
        for index in range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, end))
    }
    line, marks = "", []
    for index, token in enumerate(tokens):
        piece = token.text.replace("\n", "\\n")
        if index in forged:
            # Brackets as well as colour, for output that is piped or pasted.
            piece = f"⟦{piece}⟧" if token.id is None else f"⟦{piece} #{token.id}⟧"
            marks.append(Mark(len(line), len(line) + len(piece)))
        line += piece + _BETWEEN_TOKENS
    label = "Tokens that the model gets, with the forged ones as ⟦text #id⟧"
    return Passage(label, line.removesuffix(_BETWEEN_TOKENS), marks)


def _forged_spans(finding: Finding, shown: Reproduction, text: str) -> list[Span]:
    first, last = shown.canaries
    slots = [found.span() for found in re.finditer(f"{first}.*?{last}", text, re.DOTALL)]
    changed = [differing_span(text, (shown.filler and shown.filler.text) or "")]
    if not finding.gained:
        return changed
    gained = any_of(tuple(dict.fromkeys(finding.gained)))
    for regions in (slots, changed):
        if spans := [found.span() for at in regions for found in gained.finditer(text, *at)]:
            return spans
    return changed
