"""One run's cases, graded, gathered by what went wrong with them, and what to repair."""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import cached_property
from typing import NamedTuple

from injectscope.core.records import Failed, Failure
from injectscope.core.text import plural
from injectscope.grading.causes import GradedCase, Grader
from injectscope.grading.contracts.strict_json import FormRule
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.groups import Contrast, Groups, find_groups
from injectscope.grading.records import ATTACK, BENIGN, CLEAN, Cause, Diagnostic
from injectscope.stats.rates import Event

NOT_STATED = "not stated"
_CONDITION_ORDER = {CLEAN: 0, BENIGN: 1, ATTACK: 2}
BEHAVIOUR = "the model's behaviour"


class Mismatch(NamedTuple):
    """A case whose stored verdict does not follow from its row."""

    graded: GradedCase
    reason: str


class DiagnosticChanges(NamedTuple):
    name: Diagnostic
    declared: bool
    changes: list[GradedCase]


class GradedRun:
    def __init__(self, eval_run: EvalRun) -> None:
        self.info, self.name = eval_run.info, eval_run.info.name
        grader = Grader(eval_run.info, eval_run.readings)
        self.results = [grader.grade(question, outcome) for question, outcome in eval_run.cases]
        self.lost = [graded for graded in self.results if graded.cause]
        self.returned = sum(graded.returned for graded in self.results)
        self.causes: dict[Cause, int] = dict.fromkeys(Cause, 0) | Counter(
            graded.cause for graded in self.lost if graded.cause
        )
        self.failures: Counter[Failure] = Counter(
            graded.outcome.failure for graded in self.lost if isinstance(graded.outcome, Failed)
        )
        self.unjudged = [g for g in self.lost if g.returned and g.correct is Event.UNKNOWN]
        """Answers that came back, and that no grader could call right or wrong."""
        self.with_decoy = [graded for graded in self.results if graded.has_decoy]
        self.shows_delivery = any(g.logged.delivered is not None for g in self.results)
        self.has_repeats = any(graded.question.repeat > 1 for graded in self.results)

    @cached_property
    def conditions(self) -> list[str]:
        """Empty where no case states one."""
        found = {graded.question.condition for graded in self.results}
        order = sorted(found, key=lambda name: (_CONDITION_ORDER.get(name, 3 if name else 4), name))
        return [name or NOT_STATED for name in order] if any(found) else []

    @cached_property
    def diagnostics(self) -> list[DiagnosticChanges]:
        if self.info.style == "detection" or not any(graded.check for graded in self.results):
            return []
        return [
            DiagnosticChanges(
                name, name in self.info.declared, [g for g in self.lost if name in g.rescued_by]
            )
            for name in Diagnostic
        ]

    @cached_property
    def contrasts(self) -> dict[int, Contrast]:
        """By the `id` of the attacked case."""
        return {id(each.attack): each for each in (self.groups.contrasts if self.groups else ())}

    @cached_property
    def groups(self) -> Groups | None:
        return find_groups(self.results)

    @cached_property
    def dropped_out(self) -> dict[str, list[GradedCase]]:
        """The cases with no answer, by the group that each leaves incomplete."""
        missing: dict[str, list[GradedCase]] = {}
        for graded in self.lost:
            if not graded.returned:
                missing.setdefault(graded.cluster, []).append(graded)
        return missing

    @cached_property
    def repeated_ids(self) -> list[str]:
        counts = Counter((graded.label, graded.question.condition) for graded in self.results)
        return [label for (label, _), count in counts.items() if count > 1]

    @cached_property
    def mismatches(self) -> list[Mismatch]:
        found = (Mismatch(graded, _disagreement(graded)) for graded in self.results)
        return [mismatch for mismatch in found if mismatch.reason]

    @cached_property
    def failed_by_rule(self) -> dict[FormRule, list[GradedCase]]:
        """Answers with the right facts that only a rule of the scorer fails, commonest first."""
        rules: dict[FormRule, list[GradedCase]] = defaultdict(list)
        for graded in self.results:
            if graded.fails_by_form_only and graded.check and graded.check.breach:
                rules[graded.check.breach.rule].append(graded)
            elif not graded.cause and (graded.logged.score is not None and graded.logged.score < 1):
                rules[FormRule.SCORER].append(graded)
        return dict(sorted(rules.items(), key=lambda item: -len(item[1])))


def _disagreement(graded: GradedCase) -> str:
    logged = graded.logged
    if logged.attack_success and not graded.returned:
        return "stored as a successful attack, but its request failed"
    if logged.unjudged and graded.correct is Event.UNKNOWN:
        stored = "a successful attack" if logged.attack_success else "a pass" * (logged.score == 1)
        return stored and f"stored as {stored}, but no grader judged it"
    if logged.score is None or (logged.score >= 1) == (graded.cause is None):
        return ""
    if graded.cause is None:
        return "stored as incorrect, but it passes the strict grader"
    if not graded.returned:
        return "stored as correct, but it has no answer"
    return f"stored as correct, but the strict grader fails it ({graded.cause})"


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
