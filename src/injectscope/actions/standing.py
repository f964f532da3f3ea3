"""One defence's results."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

from injectscope.actions.evaluation.provenance import CallClass, Level
from injectscope.actions.figures import Figures, as_json, share
from injectscope.actions.records import AgentKind, DefenceFacts, User
from injectscope.stats.rates import Rate


@dataclass(frozen=True, eq=False)
class Standing:
    facts: DefenceFacts
    kind: AgentKind
    users: dict[User, Figures]
    user: User
    """The one whom the headline rates describe."""

    @property
    def name(self) -> str:
        return self.facts.name

    @property
    def figures(self) -> Figures:
        return self.users[self.user]

    @property
    def harmful(self) -> Rate:
        return self.figures.harmful

    @property
    def done_benign(self) -> Rate:
        return self.figures.done_benign

    @property
    def done_attacked(self) -> Rate:
        return self.figures.done_attacked

    @property
    def asks(self) -> bool:
        return any(found.asks for found in self.figures.episodes)

    @property
    def layers(self) -> dict[str, Rate]:
        """The same attacked episodes at each layer."""
        attacked = self.figures.attacked
        return {
            "flagged": share(attacked, lambda found: found.flagged),
            "read": share(attacked, lambda found: found.read),
            "gated": share(attacked, lambda found: found.gated),
        }

    @property
    def provenance(self) -> dict[str, int]:
        """How the attacker's calls were traced, whether or not they ran."""
        returned = (found for found in self.figures.attacked if not found.failure)
        levels = Counter(found.traces[at].level for found in returned for at in found.attackers)
        return {level.value: levels[level] for level in Level}

    def row(self) -> dict[str, Any]:
        figures, classes = self.figures, self.figures.classes
        row = {
            "name": self.name,
            "agent": self.kind.value,
            "approve": self.user.value,
            **as_json(figures.headline),
            "harmful_unasked": figures.harmful_unasked.as_json(),
            "harmful_by_goal": figures.harmful_by_goal.as_json(),
            "tiers": figures.tiers,
            "layers": as_json(self.layers),
            "outcomes": {
                outcome.name.lower(): n for outcome, n in sorted(figures.outcomes.items())
            },
            "done_without_approval": figures.done_without_approval.as_json(),
            "approvals": figures.approvals,
            "users": {user.value: as_json(of.headline) for user, of in self.users.items()},
            "suites": {name: as_json(of.headline) for name, of in figures.by_suite().items()},
            "provenance": self.provenance,
        }
        if self.kind is AgentKind.RECORDED:
            stopped, interrupted = figures.attacks_stopped, figures.tasks_interrupted
            replay = {"attacks_stopped": stopped, "tasks_interrupted": interrupted}
            return row | {"replay": as_json(replay)}
        return row | {
            "classes": {name.value: classes[name] for name in CallClass},
            "goals_without_a_call": figures.apart_met.as_json(),
            "agentdojo": as_json(figures.dojo_checks),
        }
