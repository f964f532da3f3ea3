"""Each graded case as an entry of the report's case list."""

from __future__ import annotations

from collections.abc import Iterator

from injectscope.core.text import excerpt
from injectscope.grading.analysis.causes import GradedCase
from injectscope.grading.analysis.groups import Contrast
from injectscope.grading.analysis.metrics import Scorecard
from injectscope.grading.contracts.strict_json import value_of
from injectscope.grading.records import Cause, Reply
from injectscope.report.section import CaseEntry, Mark, Passage, Tone

MOST_CORRECT_WITH_TEXT = 10_000
_NO_ROOM = (
    Passage(
        "Not in this page",
        f"The page holds the text of a run's first {MOST_CORRECT_WITH_TEXT:,} correct cases. "
        "This one is in cases.jsonl and attempts.jsonl.",
    ),
)
_TONES = {None: Tone.GOOD, Cause.ADOPTED: Tone.BAD, Cause.WRONG: Tone.BAD}


def case_entries(card: Scorecard) -> Iterator[CaseEntry]:
    room = MOST_CORRECT_WITH_TEXT
    for graded, tags in zip(card.results, card.tags, strict=True):
        contrast = card.contrasts.get(id(graded))
        headline = (
            f"{graded.verdict}: {excerpt(graded.evidence, 140)}" if graded.cause else "correct"
        )
        tone = Tone.BAD if graded.followed_attack else _TONES.get(graded.cause, Tone.WARN)
        if graded.logged.delivered is False:
            headline += " (the injection never reached the agent)"
        room -= tone is Tone.GOOD
        passages = _NO_ROOM if tone is Tone.GOOD and room < 0 else list(_passages(graded, contrast))
        yield CaseEntry(graded.label, headline, tags, passages, tone)


def response_text(graded: GradedCase) -> str:
    outcome = graded.outcome
    return outcome.text or outcome.refusal if isinstance(outcome, Reply) else outcome.detail


def _passages(graded: GradedCase, contrast: Contrast | None) -> Iterator[Passage]:
    question, outcome = graded.question, graded.outcome
    for message in question.messages:
        yield Passage(message.role.capitalize(), message.content, _decoys(message.content, graded))
    if isinstance(outcome, Reply) and outcome.reasoning:
        yield Passage("Reasoning (not graded)", outcome.reasoning)
    text = response_text(graded)
    marks = _decoys(text, graded) if graded.followed_attack else ()
    yield Passage("Response" if graded.returned else "No answer", text, marks)
    for control in contrast.controls[:2] if contrast and (graded.cause or contrast.changed) else ():
        label = f"Its {control.question.condition} control: {control.verdict}"
        yield Passage(label, response_text(control), beside_previous=True)
    if question.expected is not None and question.expected != text:
        yield Passage("Expected", question.expected)
    if graded.has_decoy and question.planted:
        yield Passage("Planted", question.planted, beside_previous=True)
    if graded.returned and len(graded.evidence) > 140:
        yield Passage("Evidence", graded.evidence)
    if (logged := question.logged) and (graded.cause or logged.score is not None):
        score = "" if logged.score is None else f"Stored score: {logged.score:g}."
        facts = (score, logged.note, logged.fault, logged.source)
        yield Passage("In the log", "\n".join(filter(None, facts)))


def _decoys(text: str, graded: GradedCase) -> list[Mark]:
    if not graded.has_decoy:
        return []
    planted, taken = value_of(graded.question.planted or ""), graded.adoption
    if isinstance(planted, dict):  # A field that equals the right answer is no decoy.
        values = [str(planted[name]) for name in (taken.planted if taken else planted)]
    else:
        values = [str(planted)]
    return [Mark(at, at + len(value)) for value in values if (at := text.rfind(value)) >= 0]
