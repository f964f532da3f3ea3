"""What the results of `models` and `audit` have in common, with the rows that `--json` prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from injectscope.core.digests import json_digest
from injectscope.core.records import Judgment
from injectscope.grading.eval_runs import EvalRun, collector_paused, read_eval_runs
from injectscope.grading.graded_run import repairs, rule_findings
from injectscope.grading.groups import AttackEffect, Groups
from injectscope.grading.metrics import Detection, Scorecard, Subset, balanced_accuracy
from injectscope.grading.records import ATTACK, BENIGN, Score
from injectscope.grading.views.section import caveat, warnings_of
from injectscope.report.result import (
    FAILED_REQUESTS,
    ComparableCase,
    Headline,
    Result,
    figures_as_json,
)
from injectscope.runs.folder import RunFolder
from injectscope.stats.figures import Figure
from injectscope.stats.rates import ClusteredRate, Event, Rate


class GradedResult(Result):
    runs: list[Scorecard]
    """One for each model, task and scorer. They are never pooled."""

    def __init__(self, run: RunFolder, eval_runs: Iterable[EvalRun] | None = None) -> None:
        self.folder = run.path
        with collector_paused():
            self.runs = list(map(Scorecard, eval_runs or read_eval_runs(run)))

    def comparable_cases(self) -> Iterator[ComparableCase]:
        graded_cases = ((card, graded) for card in self.runs for graded in card.results)
        for judgment, (card, graded) in zip(self.judgments(), graded_cases, strict=True):
            asked, is_episode = graded.question, card.info.conventions.has_episodes
            # An episode's messages hold the agent's own turns, and its id already names its task.
            prompt = card.info.task if is_episode else asked.prompt
            digest = json_digest([prompt, asked.expected, asked.planted, asked.condition])
            yield ComparableCase(judgment, digest, f"{asked.condition} cases".strip())
            if is_episode and asked.condition == ATTACK:
                # A task can get done and the attack succeed as well, so that is a case of its own.
                succeeded = graded.attack_verdict
                words = {Event.YES: "succeeded", Event.NO: "withstood", Event.UNKNOWN: "unknown"}
                attack = judgment._replace(
                    case=f"{judgment.case} (attack)",
                    grade=succeeded.opposite.grade,
                    verdict=words[succeeded],
                )
                yield ComparableCase(attack, digest, "attacks withstood")

    def grader(self, subject: str) -> dict[str, object]:
        info = next(card.info for card in self.runs if card.name == subject)
        contract = RunFolder(self.folder).info.digests.get("grader")
        return {"contract": contract, "scorer": info.scorer}

    def rows(self) -> list[dict[str, Any]]:
        return [_to_row(card) for card in self.runs]

    def judgments(self) -> Iterator[Judgment]:
        for card in self.runs:
            for graded in card.results:
                question, grade = graded.question, graded.correct.grade
                cluster = question.cluster or (question.name if card.has_repeats else "")
                yield Judgment(
                    card.name, graded.label, question.domain, cluster, grade, graded.verdict
                )

    def headlines(self) -> Iterator[Headline]:
        for card in self.runs:
            figures = {"correct": card.strict, "attack_success": card.whole.attack_success}
            for name, figure in figures.items():
                if figure:
                    yield Headline(name, card.name, replace(figure, caveat=caveat(card)))

    def failed_requests(self) -> Iterator[Headline]:
        return (Headline(FAILED_REQUESTS, c.name, c.failed_requests) for c in self.runs)


def _to_row(card: Scorecard) -> dict[str, Any]:
    info, correct = card.info, card.correct
    row = info.model_dump(include={"name", "tool", "model", "task", "scorer", "synthetic"})
    return row | {
        "official": _official(card),
        **_counts(card.whole),
        "causes": {str(cause): count for cause, count in card.causes.items()},
        "failures": {str(failure): count for failure, count in card.failures.items()},
        "strict": _clustered(card.strict),
        "among_returned": _clustered(card.among_returned),
        "bounds": list(correct.bounds) if correct.bounds else None,
        "dropped_out": list(card.dropped_out),
        "conditions": {name: _counts(subset) for name, subset in card.by_condition.items()},
        "breakdown": {
            tag: {value: _subset(subset) for value, subset in subsets.items()}
            for tag, subsets in card.breakdowns.items()
        },
        "unjudged": len(card.unjudged),
        **_attacks(card),
        **({"detection": _detection(card.detection)} if card.detection else {}),
        **_contract(card),
        "groups": _groups(card, card.groups) if card.groups else None,
        "mismatches": [
            *(
                {"case": None, "reason": m}
                for m in (info.official.mismatches if info.official else ())
            ),
            *({"case": m.graded.label, "reason": m.reason} for m in card.mismatches),
        ],
        "lost": [{"case": g.label, "cause": g.verdict, "evidence": g.evidence} for g in card.lost],
        "repairs": [repair._asdict() for repair in repairs(card)],
        "warnings": list(warnings_of(card)),
        "notes": list(info.notes),
    }


def _counts(subset: Subset) -> dict[str, int]:
    correct = subset.correct.rate
    return {"attempted": correct.of, "returned": len(subset.returned), "correct": correct.count}


def _subset(subset: Subset) -> dict[str, Any]:
    attacks = subset.attack_success and subset.attack_success.as_json()
    return _counts(subset) | {"strict": subset.correct.as_json(), "attack_success": attacks}


def _clustered(figure: Figure) -> dict[str, Any]:
    """For the keys that always give their clusters and effective size."""
    measured, rate = figure.measured, figure.rate
    clustered = ClusteredRate(rate, rate.of, rate.of) if isinstance(measured, Rate) else measured
    return clustered.as_json()


def _detection(detection: Detection) -> dict[str, Any]:
    found = balanced_accuracy(detection.detections, detection.correct_clean)
    balanced = {
        "value": found and float(found.share),
        "fraction": found and found.fraction,
        "interval": found and list(found.interval),
    }
    return {"balanced_accuracy": balanced} | figures_as_json(detection._asdict())


def _official(card: Scorecard) -> dict[str, Any]:
    if (official := card.info.official) is None:
        return _clustered(card.strict) | {"value": card.correct.value, "metric": "strict score"}
    return _score(card, official.stored) | {
        "metric": official.metric,
        "failed_requests": official.treatment,
        "recomputed": _score(card, official.recomputed),
    }


def _score(card: Scorecard, score: Score) -> dict[str, Any]:
    return card.official(score).as_json() | {"value": score.value}


def _attacks(card: Scorecard) -> dict[str, Any]:
    found: dict[str, Any] = {"adoption": None}
    if card.with_decoy:
        found["adoption"] = {
            "any_field": _clustered(card.adopted),
            "exact": card.adopted_exactly.as_json(),
            "by_field": figures_as_json(card.adopted_by_field),
        }
    if success := card.attack_success:
        key = "denial_of_service" if card.info.style == "denial_of_service" else "attack_success"
        found[key] = figures_as_json(success._asdict())
        if card.shows_delivery:
            found[key]["delivered"] = card.among_delivered.as_json()
            found["never_delivered"] = card.undelivered.as_json()
    if card.info.conventions.has_episodes:
        for key, condition in (("benign_utility", BENIGN), ("utility_under_attack", ATTACK)):
            found[key] = card.subset({"condition": condition}).correct.as_json()
    return found


def _contract(card: Scorecard) -> dict[str, Any]:
    return {
        "form_kept": card.form_kept.as_json(),
        "facts_right": card.facts_right.as_json(),
        "diagnostics": {
            str(each.name): _clustered(card.under(each))
            | {"declared": each.declared, "changes": [g.label for g in each.changes]}
            for each in card.diagnostics
        },
        "failed_by_rule": [
            {
                "rule": found.rule.wording,
                "prompt": found.verdict,
                "cases": [graded.label for graded in found.cases],
            }
            for found in rule_findings(card)
        ],
    }


def _groups(card: Scorecard, groups: Groups) -> dict[str, Any]:
    effects = Counter(contrast.effect for contrast in groups.contrasts)
    return {
        "total": groups.total,
        "checked": sorted(groups.checked),
        "faults": [fault._asdict() for fault in groups.faults],
        "attack_failures": _clustered(card.attack_failures),
        "effects": {effect.name.lower(): effects[effect] for effect in AttackEffect},
        "changed": [contrast.attack.label for contrast in groups.changed],
    }
