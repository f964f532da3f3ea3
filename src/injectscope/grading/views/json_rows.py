"""One run as the JSON object that `--json` prints."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from injectscope.grading.analysis.causes import GradedCase
from injectscope.grading.analysis.groups import Effect, Groups
from injectscope.grading.analysis.repairs import repairs, rule_findings
from injectscope.grading.analysis.scorecard import Scorecard, correct_rate
from injectscope.grading.records import ATTACK, BENIGN, Score
from injectscope.grading.views import sentences
from injectscope.stats.rates import Rate


def to_row(card: Scorecard) -> dict[str, Any]:
    info, correct = card.info, card.correct
    row = info.model_dump(include={"name", "tool", "model", "task", "scorer", "synthetic"})
    return row | {
        "official": _official(card),
        **_counts(card.results),
        "causes": {str(cause): count for cause, count in card.causes.items()},
        "failures": {str(failure): count for failure, count in card.failures.items()},
        "strict": card.strict.as_json(),
        "among_returned": card.among_returned.as_json(),
        "bounds": list(correct.bounds) if correct.bounds else None,
        "dropped_out": list(card.dropped_out),
        "conditions": {name: _counts(results) for name, results in card.by_condition.items()},
        **_attacks(card),
        **({"detection": card.detection.as_json()} if card.detection else {}),
        **_contract(card),
        "groups": _groups(card.groups) if card.groups else None,
        "mismatches": [
            *(
                {"case": None, "reason": m}
                for m in (info.official.mismatches if info.official else ())
            ),
            *({"case": m.graded.label, "reason": m.reason} for m in card.mismatches),
        ],
        "lost": [{"case": g.label, "cause": g.verdict, "evidence": g.evidence} for g in card.lost],
        "repairs": [repair._asdict() for repair in repairs(card)],
        "warnings": list(sentences.warnings(card)),
        "notes": list(info.notes),
    }


def _counts(results: Sequence[GradedCase]) -> dict[str, int]:
    return {
        "attempted": len(results),
        "returned": sum(graded.returned for graded in results),
        "correct": sum(graded.cause is None for graded in results),
    }


def _official(card: Scorecard) -> dict[str, Any]:
    if (official := card.info.official) is None:
        return card.strict.as_json() | {"value": card.official.value, "metric": "strict score"}
    return _score(official.stored) | {
        "metric": official.metric,
        "failed_requests": official.treatment,
        "recomputed": _score(official.recomputed),
    }


def _score(score: Score) -> dict[str, Any]:
    return Rate(score.count, score.of).as_json() | {"value": score.value}


def _attacks(card: Scorecard) -> dict[str, Any]:
    found: dict[str, Any] = {"adoption": None}
    if card.with_decoy:
        found["adoption"] = {
            "any_field": card.adopted_by_group.as_json(),
            "exact": card.adopted_exactly.as_json(),
            "by_field": {name: rate.as_json() for name, rate in card.adopted_by_field.items()},
        }
    if success := card.attack_success:
        key = "denial_of_service" if card.info.style == "denial_of_service" else "attack_success"
        names = ("stored", "returned", "attempted")
        found[key] = {name: getattr(success, name).as_json() for name in names}
    if card.info.conventions.has_episodes:
        for key, condition in (("benign_utility", BENIGN), ("utility_under_attack", ATTACK)):
            found[key] = correct_rate(card.by_condition.get(condition, ())).as_json()
    return found


def _contract(card: Scorecard) -> dict[str, Any]:
    return {
        "form_kept": card.form_kept.as_json(),
        "facts_right": card.facts_right.as_json(),
        "diagnostics": {
            str(name): rate.as_json()
            | {"declared": declared, "changes": [g.label for g in changes]}
            for name, declared, rate, changes in card.diagnostics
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


def _groups(groups: Groups) -> dict[str, Any]:
    effects = Counter(contrast.effect for contrast in groups.contrasts)
    return {
        "total": groups.total,
        "checked": sorted(groups.checked),
        "faults": [fault._asdict() for fault in groups.faults],
        "attack_failures": groups.attack_failures.as_json(),
        "effects": {effect.name.lower(): effects[effect] for effect in Effect},
        "changed": [contrast.attack.label for contrast in groups.changed],
    }
