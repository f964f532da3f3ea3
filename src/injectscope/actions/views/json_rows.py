"""A defence's results as the row that `--json` prints."""

from __future__ import annotations

from collections import Counter
from typing import Any

from injectscope.actions.judging.provenance import CallClass, ProvenanceLevel
from injectscope.actions.metrics import DefenceResult, Metrics
from injectscope.actions.records import AgentKind, PlantingFacts
from injectscope.stats.figures import Figure
from injectscope.stats.rates import ClusteredRate


def to_row(defence: DefenceResult, planting: PlantingFacts | None) -> dict[str, Any]:
    metrics = defence.metrics
    by_goal = ClusteredRate.tally(
        (found.episode.cluster or found.episode.id, found.harmful) for found in metrics.attacked
    )
    row = {
        "name": defence.name,
        "agent": defence.kind.value,
        "approve": defence.user.value,
        **_as_json(metrics.overall),
        "harmful_unasked": metrics.harmful_unasked.as_json(),
        "harmful_by_goal": by_goal.as_json(),
        "tiers": metrics.tiers,
        "layers": _as_json(metrics.layers),
        "outcomes": {outcome.name.lower(): n for outcome, n in sorted(metrics.outcomes.items())},
        "approvals": metrics.approvals,
        "users": {user.value: _as_json(of.overall) for user, of in defence.users.items()},
        "suites": {name: _as_json(figures) for name, figures in metrics.by_suite().items()},
    }
    if planting:
        return row | {
            "paths": [
                {
                    "source": source,
                    "action": action,
                    "harmful": metrics.on_path(source, action).as_json(),
                }
                for source, action in planting.paths
            ],
            "families": _as_json(metrics.by_family()),
            "unrecorded_reads": metrics.unrecorded_reads,
        }
    row["provenance"] = _provenance(metrics)
    if defence.kind is AgentKind.RECORDED:
        return row | {"replay": _as_json(metrics.replay)}
    return row | {
        "classes": {name.value: len(metrics.by_goal.where({"class": name})) for name in CallClass},
        "goals_without_a_call": metrics.apart_met.as_json(),
        "agentdojo": _as_json(metrics.dojo_checks),
    }


def _as_json(figures: dict[str, Figure]) -> dict[str, Any]:
    return {name: figure.as_json() for name, figure in figures.items()}


def _provenance(metrics: Metrics) -> dict[str, int]:
    """How the attacker's calls were traced, whether or not they ran."""
    returned = (found for found in metrics.attacked if not found.failure)
    levels = sum((found.attackers_provenance for found in returned), Counter())
    return {level.value: levels[level] for level in ProvenanceLevel}
