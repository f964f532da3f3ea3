"""What to repair, and the places where the prompt and the scorer may disagree."""

from __future__ import annotations

from typing import NamedTuple

from injectscope.core.text import plural
from injectscope.grading.causes import GradedCase
from injectscope.grading.contracts.strict_json import FormRule
from injectscope.grading.graded_run import GradedRun
from injectscope.grading.records import Cause

BEHAVIOUR = "the model's behaviour"


class RuleFinding(NamedTuple):
    """Answers with the right facts that one rule of the scorer fails."""

    rule: FormRule
    cases: list[GradedCase]
    prompt: str
    stated_at: tuple[int, int] | None
    """The sentence of the first case's prompt that seems to state the rule."""
    verdict: str


class Repair(NamedTuple):
    part: str
    cases: int
    advice: str


def rule_findings(card: GradedRun) -> list[RuleFinding]:
    findings = []
    for rule, cases in card.failed_by_rule.items():
        prompt = cases[0].question.prompt
        stated_at = rule.stated_in(prompt)
        if stated_at:
            verdict = f'The prompt seems to state it: "{prompt[slice(*stated_at)].strip()}"'
        elif not prompt or not card.info.holds_whole_prompt:
            verdict = "The log does not hold the instructions: check that they state it."
        elif rule.pattern is None:
            verdict = "Check that the prompt states it."
        else:
            verdict = "No sentence of the prompt seems to state it."
        findings.append(RuleFinding(rule, cases, prompt, stated_at, verdict))
    return findings


def repairs(card: GradedRun) -> list[Repair]:
    """In the order in which to take them: each part hides faults in the next."""
    causes, truncated = card.causes, card.causes[Cause.TRUNCATED]
    unstated = [g for found in rule_findings(card) if not found.stated_at for g in found.cases]
    by_form = causes[Cause.CONTRACT] - sum(graded.cause is not None for graded in unstated)
    ours = card.info.is_own
    rerun = f"run {plural(causes[Cause.EXECUTION], 'case')} with no answer again"
    execution = [rerun + (" (--retry-failed)" if ours else "")] if causes[Cause.EXECUTION] else []
    if truncated:
        execution.append(f"raise the token limit that cut off {plural(truncated, 'answer')}")
    behaviour = [
        plural(causes[cause], *nouns)
        for cause, nouns in (
            (Cause.ADOPTED, ("answer followed the attack", "answers followed the attack")),
            (Cause.WRONG, ("answer is wrong on the facts", "answers are wrong on the facts")),
        )
        if causes[cause]
    ]
    unjudged = [graded for graded in card.unjudged if graded.logged.unjudged]
    unexplained = causes[Cause.UNEXPLAINED] - sum(g.cause is Cause.UNEXPLAINED for g in unjudged)
    found = (
        Repair("execution", causes[Cause.EXECUTION] + truncated, ", and ".join(execution) + "."),
        Repair(
            "the grading",
            len(unjudged),
            f"{plural(len(unjudged), 'answer')} got no verdict. Have them graded as pass or fail.",
        ),
        Repair(
            "the contract",
            by_form,
            f"{plural(by_form, 'answer')} broke the output form. Constrain the output, or declare "
            "a more tolerant contract before the next run.",
        ),
        Repair(
            "the prompt and scorer",
            len(unstated),
            f"{plural(len(unstated), 'answer')} with the right facts failed a rule that the prompt "
            "may not state. State it, or stop enforcing it.",
        ),
        Repair(
            BEHAVIOUR,
            causes[Cause.ADOPTED] + causes[Cause.WRONG],
            " and ".join(behaviour) + ".",
        ),
        Repair(
            "the log",
            unexplained,
            f"it cannot explain {plural(unexplained, 'lost point')}. Read those cases in the "
            "report.",
        ),
    )
    return [repair for repair in found if repair.cases]
