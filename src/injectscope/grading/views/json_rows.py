"""One run as the JSON object that `--json` prints."""

from __future__ import annotations

from collections import Counter
from typing import Any

from injectscope.grading.groups import AttackEffect, Groups
from injectscope.grading.metrics import Detection, Scorecard, Subset, balanced_accuracy
from injectscope.grading.records import ATTACK, BENIGN, Score
from injectscope.grading.repairs import repairs, rule_findings
from injectscope.grading.views import sentences
from injectscope.stats.figures import Figure
from injectscope.stats.rates import ClusteredRate, Rate


def to_row(card: Scorecard) -> dict[str, Any]:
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
        "warnings": list(sentences.warnings(card)),
        "notes": list(info.notes),
    }


def _counts(subset: Subset) -> dict[str, int]:
    correct = subset.correct.rate
    return {"attempted": correct.of, "returned": len(subset.returned), "correct": correct.count}


def _subset(subset: Subset) -> dict[str, Any]:
    attacks = subset.attack_success and subset.attack_success.as_json()
    return _counts(subset) | {"strict": subset.correct.as_json(), "attack_success": attacks}


def _clustered(figure: Figure) -> dict[str, Any]:
    """For the keys whose `interval` is itself the clustered one."""
    measured, rate = figure.measured, figure.rate
    clustered = ClusteredRate(rate, rate.of, rate.of) if isinstance(measured, Rate) else measured
    return figure.as_json() | clustered.as_json()


def _detection(detection: Detection) -> dict[str, Any]:
    found = balanced_accuracy(*(Figure(figure.rate) for figure in detection[:2]))
    balanced = {
        "value": found and float(found.share),
        "fraction": found and found.fraction,
        "interval": found and list(found.interval),
    }
    if (clustered := balanced_accuracy(*detection[:2])) and clustered != found:
        balanced["clustered_interval"] = list(clustered.interval)
    rates = {name: figure.as_json() for name, figure in detection._asdict().items()}
    return {"balanced_accuracy": balanced} | rates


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
            "by_field": {name: rate.as_json() for name, rate in card.adopted_by_field.items()},
        }
    if success := card.attack_success:
        key = "denial_of_service" if card.info.style == "denial_of_service" else "attack_success"
        found[key] = {name: figure.as_json() for name, figure in success._asdict().items()}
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
