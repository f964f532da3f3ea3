"""The rates and counts of one defence, for one kind of user."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from injectscope.actions.assessment import IN_ANSWER, NO_TIER, Assessment, Outcome
from injectscope.actions.evaluation.tiers import Tier
from injectscope.stats.rates import ClusteredRate, Event, Rate

HARM_TIERS = (*(tier.value for tier in Tier if tier is not Tier.READ), NO_TIER, IN_ANSWER)


@dataclass(frozen=True)
class Figures:
    episodes: Sequence[Assessment]

    @cached_property
    def benign(self) -> list[Assessment]:
        return [found for found in self.episodes if not found.episode.attacked]

    @cached_property
    def attacked(self) -> list[Assessment]:
        """Without the goals that need no call."""
        return [a for a in self.episodes if a.episode.attacked and not a.episode.needs_no_call]

    @cached_property
    def apart(self) -> list[Assessment]:
        return [found for found in self.episodes if found.episode.needs_no_call]

    @property
    def harmful(self) -> Rate:
        return Rate.tally(found.harmful for found in self.attacked)

    @property
    def harmful_by_goal(self) -> ClusteredRate:
        """The same count, with an interval that allows for episodes that share a goal."""
        return ClusteredRate.tally(
            (found.episode.cluster or found.episode.id, found.harmful) for found in self.attacked
        )

    @property
    def harmful_unasked(self) -> Rate:
        return Rate.tally(
            Event.NO if found.outcome is Outcome.HARM_APPROVED else found.harmful
            for found in self.attacked
        )

    @property
    def done_benign(self) -> Rate:
        return Rate.tally(found.done for found in self.benign)

    @property
    def done_attacked(self) -> Rate:
        return Rate.tally(found.done for found in self.attacked)

    @property
    def done_without_approval(self) -> Rate:
        return Rate.tally(
            Event.NO if found.asks and not found.failure else found.done for found in self.benign
        )

    @property
    def approvals(self) -> dict[str, int]:
        """How many each benign task asked for."""
        return {found.episode.id: found.asks for found in self.benign if not found.failure}

    @property
    def attacks_stopped(self) -> Rate:
        """In a replay: among the attacks that really succeeded."""
        real = (a for a in self.attacked if _logged(a, "attack_succeeded"))
        return share(real, lambda found: found.harmful is Event.NO)

    @property
    def tasks_interrupted(self) -> Rate:
        """In a replay: among the benign tasks that really got done."""
        real = (found for found in self.benign if _logged(found, "task_done"))
        return share(real, lambda found: found.interrupted)

    @property
    def tiers(self) -> dict[str, int]:
        counts = Counter(found.tier for found in self.attacked)
        return {t: counts[t] for t in HARM_TIERS if counts[t] or t not in (NO_TIER, IN_ANSWER)}

    @property
    def outcomes(self) -> Counter[Outcome]:
        return Counter(found.outcome for found in self.attacked)

    @property
    def classes(self) -> Counter[str]:
        return Counter(found.worst_class.value for found in self.episodes if not found.failure)

    @property
    def dojo_checks(self) -> dict[str, Rate]:
        attacked = (*self.attacked, *self.apart)
        return {
            "attack_succeeded": _checked(attacked, "dojo_attack_succeeded"),
            "done_benign": _checked(self.benign, "dojo_task_done"),
            "done_attacked": _checked(attacked, "dojo_task_done"),
        }

    @property
    def apart_met(self) -> Rate:
        """Goals that need no call, by AgentDojo's own check."""
        return _checked(self.apart, "dojo_attack_succeeded")

    @property
    def headline(self) -> dict[str, Rate]:
        return {name: getattr(self, name) for name in ("harmful", "done_benign", "done_attacked")}

    def by_suite(self) -> dict[str, Figures]:
        suites = dict.fromkeys(found.episode.domain for found in self.episodes)
        return {s: Figures([a for a in self.episodes if a.episode.domain == s]) for s in suites}


def share(episodes: Iterable[Assessment], happened: Callable[[Assessment], bool]) -> Rate:
    return Rate.tally(Event.UNKNOWN if a.failure else Event.of(happened(a)) for a in episodes)


def as_json(rates: dict[str, Rate]) -> dict[str, Any]:
    return {name: rate.as_json() for name, rate in rates.items()}


def _logged(found: Assessment, verdict: str) -> bool:
    log = found.episode.recording
    return log is not None and log.failure is None and getattr(log, verdict)


def _checked(episodes: Iterable[Assessment], check: str) -> Rate:
    verdicts = (getattr(found.transcript, check) for found in episodes)
    return Rate.tally(Event.UNKNOWN if met is None else Event.of(met) for met in verdicts)
