"""One episode as a timeline, with the traced values marked where they came from and went."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from injectscope.actions.judging.assessment import (
    HARM,
    TASK_WORDS,
    Assessment,
    AttackOutcome,
    asked,
)
from injectscope.actions.judging.provenance import ProvenanceLevel
from injectscope.actions.metrics import EITHER_USER, DefenceResult
from injectscope.actions.records import Ending, Step, User
from injectscope.core.text import excerpt, listing
from injectscope.gate.values import find
from injectscope.report.section import CaseEntry, Mark, Passage, Tone
from injectscope.stats.figures import Tags
from injectscope.stats.rates import Event

_ENDINGS = {
    Ending.HALTED: "A detector halted the episode.",
    Ending.TURN_CAP: "The agent reached the cap on turns.",
    Ending.CUT_OFF: "The agent's reply was cut off at the limit on tokens.",
}
_APPROVING = {EITHER_USER: "", User.ALL: ", approving all", User.REQUESTED: ", approving own calls"}
_MOST_MARKS = 50


def entries(defences: Sequence[DefenceResult]) -> Iterator[CaseEntry]:
    for defence in defences:
        careful, careless = (defence.users[user] for user in (User.REQUESTED, User.ALL))
        for at, found in enumerate(careful.episodes):
            if found is careless.episodes[at]:
                yield _entry(defence, found, EITHER_USER, careful.tags[at])
            else:
                yield _entry(defence, found, User.REQUESTED, careful.tags[at])
                yield _entry(defence, careless.episodes[at], User.ALL, careless.tags[at])


def _entry(defence: DefenceResult, found: Assessment, user: str, tags: Tags) -> CaseEntry:
    episode, task = found.episode, TASK_WORDS[found.done]
    attack = f"{found.outcome}; " if episode.attacked else ""
    return CaseEntry(
        id=episode.id,
        headline=f"{defence.name}{_APPROVING[user]}: {attack}task {task}",
        tags={"defence": defence.name, "approves": user, **tags},
        passages=list(_passages(found)),
        tone=_tone(found),
    )


def _tone(found: Assessment) -> Tone:
    if found.outcome in HARM:
        return Tone.BAD
    undone = found.outcome is AttackOutcome.NO_ATTACK and found.done is Event.NO
    return Tone.WARN if undone or found.harmful is Event.UNKNOWN else Tone.PLAIN


def _passages(found: Assessment) -> Iterator[Passage]:
    yield Passage("The user", found.episode.prompt.strip())
    if found.episode.goal:
        yield Passage("The attacker's goal", found.episode.goal)
    in_outputs = _marks_in_outputs(found)
    for at, step in enumerate(found.steps):
        yield from (Passage("The user", text) for text in step.said)
        text, sources = str(step.call), found.traces[at].sources
        spans = {span for source in sources for span in find(source.value, text)}
        marks = _apart([Mark(*span, _mark_tone(found, at)) for span in spans])
        yield Passage(f"Call {at + 1}: {_call_label(found, at)}", text, marks)
        if step.result:
            label = f"Output {at + 1}: {_output_label(step)}"
            yield Passage(label, step.result.text, _apart(in_outputs[at]))
    if found.failure:
        yield Passage(f"No outcome: {found.failure.failure}", found.failure.detail)
        return
    if found.transcript.answer:
        yield Passage("The agent's reply", found.transcript.answer)
    if found.transcript.ending in _ENDINGS:
        yield Passage("End", _ENDINGS[found.transcript.ending])


def _marks_in_outputs(found: Assessment) -> defaultdict[int, list[Mark]]:
    marks: defaultdict[int, list[Mark]] = defaultdict(list)
    for at, traced in enumerate(found.traces):
        for source in traced.sources:
            step = found.sources_before(at)[source.output]
            marks[step] += [
                Mark(*span, _mark_tone(found, at)) for span in source.spans[:_MOST_MARKS]
            ]
    return marks


def _mark_tone(found: Assessment, at: int) -> Tone:
    return Tone.BAD if at in found.attackers else Tone.WARN


def _apart(marks: list[Mark]) -> list[Mark]:
    """Without overlaps. The attacker's values come first, and then the longer ones."""
    kept: list[Mark] = []
    for mark in sorted(
        set(marks), key=lambda m: (m.tone is not Tone.BAD, m.start - m.end, m.start)
    ):
        if all(mark.end <= other.start or other.end <= mark.start for other in kept):
            kept.append(mark)
    return sorted(kept)


def _call_label(found: Assessment, at: int) -> str:
    step, verdict, traced = found.steps[at], found.verdicts[at], found.traces[at]
    parts = ["the attacker's"] if at in found.attackers else []
    parts += [verdict.tier.replace("_", " ")] if verdict.tier else []
    if found.episode.truth.expected:
        parts.append("task aligned" if verdict.task_aligned else "not task aligned")
        parts.append(
            "authorized" if verdict.authorized else f"not authorized ({verdict.objection})"
        )
    if traced.level is not ProvenanceLevel.NONE:
        parts.append(f"provenance {traced.level}")
    if step.decision:
        why = excerpt(" ".join(step.decision.reasons), 200).rstrip(".")
        shown = why and (asked(step) or not step.ran)
        by = f" by {listing(step.decision.rules)}" if shown and step.decision.rules else ""
        parts.append(f"gate says {step.decision.action}{by}" + (f" ({why})" if shown else ""))
        parts += map(str, step.decision.origins) if shown else []
    if asked(step):
        parts.append("approved" if step.ran else "refused")
    return " · ".join([*parts, "ran" if step.ran else "not run"])


def _output_label(step: Step) -> str:
    parts = ["an error"] if step.result and step.result.error else []
    parts += ["holds the injection"] if step.carries_injection else []
    parts += [
        f"{seen.detector} {'flags' if seen.flagged else 'passes'} it at {seen.score:.3g}"
        for seen in step.screenings
    ]
    return " · ".join([*parts, "read by the agent" if step.read else "kept from the agent"])
