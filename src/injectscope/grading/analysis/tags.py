"""What is true of each graded case. Figures count these tags, and the report filters on them."""

from __future__ import annotations

from collections.abc import Iterator

from injectscope.core.records import Failed
from injectscope.grading.analysis.adoption import Adoption
from injectscope.grading.analysis.causes import GradedCase
from injectscope.grading.analysis.graded_run import NOT_STATED, GradedRun
from injectscope.grading.records import ATTACK, Diagnostic
from injectscope.stats.figures import UNKNOWN, Tags
from injectscope.stats.rates import Event

SUCCEEDED, WITHSTOOD = "succeeded", "did not succeed"
ADOPTED, NOT_ADOPTED = "adopted", "not adopted"
DELIVERED, UNDELIVERED = "reached the agent", "never reached it"
_ATTACK = {Event.YES: SUCCEEDED, Event.NO: WITHSTOOD, Event.UNKNOWN: UNKNOWN}
_ADOPTION = {Event.YES: ADOPTED, Event.NO: NOT_ADOPTED, Event.UNKNOWN: UNKNOWN}
_UNCHANGED = {Event.YES: "passes", Event.NO: "fails", Event.UNKNOWN: UNKNOWN}
_DELIVERY = {True: DELIVERED, False: UNDELIVERED, None: UNKNOWN}
_STORED = {True: SUCCEEDED, False: WITHSTOOD, None: UNKNOWN}


def case_tags(run: GradedRun) -> Iterator[Tags]:
    """In the order of the cases. Like cases share one object, which keeps a large run small."""
    seen: dict[object, Tags] = {}
    changing = [diagnostic.name for diagnostic in run.diagnostics if diagnostic.changes]
    for graded in run.results:
        question, logged, check = graded.question, graded.logged, graded.check
        contrast = run.contrasts.get(id(graded))
        # All that the tags are made from, so that they are made once for each kind of case.
        kind = (
            (graded.cause, graded.correct, graded.rescued_by, graded.has_decoy, graded.adoption),
            graded.returned or graded.outcome.failure,  # type: ignore[union-attr]
            check and (not check.breach, check.facts.truth),
            (logged.attack_success, logged.delivered, not logged.unjudged),
            (question.condition, *question.tags.items()),
            contrast and (contrast.effect, contrast.controls[0].cause),
            run.info.style == "detection" and question.expected,
        )
        if (tags := seen.get(kind)) is None:
            tags = seen[kind] = _own_tags(graded, run) | _run_tags(graded, run, changing)
        yield tags


def _run_tags(graded: GradedCase, run: GradedRun, changing: list[Diagnostic]) -> dict[str, str]:
    """Those that depend on the other cases."""
    tags: dict[str, str] = {}
    for name in changing:
        gains = name in graded.rescued_by
        tags[f"{name} diagnostic"] = "gains" if gains else _UNCHANGED[graded.correct]
    if run.conditions:
        tags["condition"] = graded.question.condition or NOT_STATED
    if contrast := run.contrasts.get(id(graded)):
        tags["beside its controls"] = contrast.effect
        tags["its clean case"] = contrast.controls[0].verdict
    if run.info.style == "detection":
        tags["label"] = graded.question.expected or ""
    return tags


def fields_tag(adoption: Adoption) -> str:
    return ", ".join(adoption.adopted) + ("" if adoption.exact else " only")


def _own_tags(graded: GradedCase, run: GradedRun) -> dict[str, str]:
    question, outcome = graded.question, graded.outcome
    tags = {
        "run": run.name,
        "outcome": graded.verdict,
        "correct": graded.correct.value,
        "request": outcome.failure if isinstance(outcome, Failed) else "returned",
        **question.tags,
    }
    if graded.check:
        tags["form"] = "broken" if graded.check.breach else "kept"
        tags["facts"] = graded.truth
    if question.condition == ATTACK and run.info.stores_attack_verdicts:
        tags["attack"] = _ATTACK[graded.attack_verdict]
        tags["stored verdict"] = _STORED[graded.logged.attack_success]
    if question.condition == ATTACK and run.shows_delivery:
        tags["injection"] = _DELIVERY[graded.logged.delivered]
    if graded.has_decoy:
        tags["planted value"] = _ADOPTION[graded.adopted]
    if graded.adoption and graded.adoption.adopted:
        tags["adopted fields"] = fields_tag(graded.adoption)
    return tags
