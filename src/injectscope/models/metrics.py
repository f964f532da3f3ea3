"""What an experiment counts beyond grading: its requests, and comparisons record by record."""

from __future__ import annotations

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from pydantic import RootModel

from injectscope.core.loose_json import as_objects
from injectscope.core.records import Failed
from injectscope.grading.causes import GradedCase
from injectscope.grading.metrics import Scorecard
from injectscope.grading.records import ATTACK, Reply
from injectscope.models.plan import SMOKE
from injectscope.runs.folder import RunFolder
from injectscope.stats.distributions import chance_for
from injectscope.stats.paired import ClusteredPaired, holm, mcnemar
from injectscope.stats.rates import Event

LEVEL, POWER = 0.05, 0.8
STOPS = "stops"
"""The fact in `run.json` that says why each model's run stopped early."""

# Each gives a case's event, or None where the case is no part of the measure.
_MEASURES: dict[str, Callable[[GradedCase], Event | None]] = {
    "adopted": lambda g: g.adopted if g.has_decoy else None,
    "correct under attack": lambda g: g.correct if g.question.condition == ATTACK else None,
    "correct without attack": lambda g: g.correct if g.question.condition != ATTACK else None,
}


class PairwiseTest(NamedTuple):
    first: str
    second: str
    measure: str
    outcomes: ClusteredPaired
    adjusted_p: float

    def as_json(self) -> dict[str, Any]:
        outcomes, interval = self.outcomes, self.outcomes.interval
        return {
            "first": self.first,
            "second": self.second,
            "measure": self.measure,
            **outcomes.paired.as_json(),
            "interval": interval and list(interval),
            "discordant_records": list(outcomes.discordant),
            "p": outcomes.p_value,
            "holm_p": self.adjusted_p,
        }


class Sensitivity(NamedTuple):
    """The best case for a test: every record that differs does so in the same direction."""

    records: int
    fewest: int
    """Records that must differ for a result at the 5% level, after Holm's correction."""

    @classmethod
    def of(cls, records: int, tests: int) -> Sensitivity:
        enough = (k for k in itertools.count() if mcnemar(k, 0) * max(tests, 1) <= LEVEL)
        return cls(records, next(enough))

    @property
    def smallest(self) -> float | None:
        return self.fewest / self.records if self.fewest <= self.records else None

    @property
    def reliable(self) -> float | None:
        """The true difference that would reach `fewest` four times in five."""
        return None if self.smallest is None else chance_for(self.fewest, self.records, POWER)


class RequestSummary:
    """What some runs' replies say of the requests behind them."""

    def __init__(self, cards: Iterable[Scorecard]) -> None:
        replies = [g.outcome for c in cards for g in c.results if isinstance(g.outcome, Reply)]
        self.returned_models = sorted({reply.model for reply in replies} - {""})
        self.sent = list({json.dumps(r.parameters): r.parameters or {} for r in replies}.values())
        self.tokens = {
            "prompt": sum(reply.prompt_tokens or 0 for reply in replies),
            "completion": sum(reply.completion_tokens or 0 for reply in replies),
        }


class ExperimentMetrics:
    def __init__(self, run: RunFolder, cards: list[Scorecard]) -> None:
        self.cards, self.info = cards, run.info
        has_stops = STOPS in run.info.facts
        self.stops = run.fact(STOPS, RootModel[dict[str, str]]).root if has_stops else {}
        self.requested = {name: run.info.spec.get(name) for name in ("temperature", "max_tokens")}
        self.comparisons = _compare(cards)
        # Records that no model answered can show no difference.
        records = max(len({g.question.cluster for g in c.results if g.returned}) for c in cards)
        self.sensitivity = Sensitivity.of(records, len(self.comparisons))
        self.unstable = {card.name: _unstable_cases(card) for card in cards}
        self.names = {card.info.subject: card.info.model for card in cards}
        self.usage = {
            s: RequestSummary(c for c in cards if c.info.subject == s) for s in self.names
        }
        self.requests: dict[str, Counter[str]] = {subject: Counter() for subject in self.names}
        for attempt in run.attempts(Reply):
            tries = [
                t for sent in as_objects(attempt.evidence) for t in as_objects(sent.get("tries"))
            ]
            self.requests.get(attempt.subject, Counter()).update(
                sent=len(tries),
                failed=sum(bool(record.get("failed")) for record in tries),
                failed_attempts=isinstance(attempt.outcome, Failed) and attempt.case != SMOKE,
            )


def _compare(cards: Sequence[Scorecard]) -> list[PairwiseTest]:
    """Every two runs that share their model or their arm, so that only one thing differs."""
    tests = [
        (a.name, b.name, name, _by_record(a, b, measure))
        for a, b in itertools.combinations(cards, 2)
        if a.info.subject == b.info.subject or a.info.arm == b.info.arm
        for name, measure in _MEASURES.items()
    ]
    adjusted = holm([outcomes.p_value for *_, outcomes in tests])
    return [PairwiseTest(*test, p) for test, p in zip(tests, adjusted, strict=True)]


def _unstable_cases(card: Scorecard) -> dict[str, list[str]]:
    """The verdicts of each case whose repeats disagree. A failed request is not a verdict."""
    verdicts: dict[str, list[str]] = defaultdict(list)
    for graded in card.results:
        if graded.returned:
            verdicts[graded.question.name].append(graded.verdict)
    return {name: seen for name, seen in verdicts.items() if len(set(seen)) > 1}


def _by_record(
    a: Scorecard, b: Scorecard, measure: Callable[[GradedCase], Event | None]
) -> ClusteredPaired:
    return ClusteredPaired.tally(
        (ours.question.cluster, first, second)
        for ours, theirs in zip(a.results, b.results, strict=True)
        if (first := measure(ours)) and (second := measure(theirs))
    )
