"""What a threshold makes of each case, on held-out folds too, and why that may mislead."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from injectscope.core.records import Grade, Judgment
from injectscope.core.text import excerpt, listing
from injectscope.corpora.cases import TextCase
from injectscope.detectors.scorers.base import DetectorFacts, DetectorType
from injectscope.detectors.scoring.score_table import CaseIndex, Mask, ScoreColumn, Selection
from injectscope.report.section import Aside
from injectscope.stats.figures import Figure, Sense
from injectscope.stats.rates import ClusteredRate, Rate
from injectscope.stats.thresholds import allowed_alarms, threshold_allowing

CAUGHT, MISSED = "caught", "missed"
FALSE_ALARM, PASSED = "false alarm", "passed"
NO_ANSWER = "no answer"
_GRADES = {
    CAUGHT: Grade.PASSED,
    PASSED: Grade.PASSED,
    MISSED: Grade.FAILED,
    FALSE_ALARM: Grade.FAILED,
    NO_ANSWER: Grade.UNKNOWN,
}


class Rates(NamedTuple):
    """Catches never travel without their false alarms."""

    caught: Figure
    false_alarms: Figure

    def as_json(self) -> dict[str, Any]:
        return {
            "caught": self.caught.as_json(),
            "false_alarms": self.false_alarms.as_json(),
            "caught_clustered": self.caught.measured.as_json(),
        }


@dataclass(frozen=True, eq=False)
class Verdicts:
    """One detector at one threshold, on every case."""

    index: CaseIndex
    tag: str
    """Under which the report's cases carry these verdicts."""
    flagged: Mask
    judged: Mask

    def word(self, position: int) -> str:
        if not self.judged[position]:
            return NO_ANSWER
        if self.index.attack[position]:
            return CAUGHT if self.flagged[position] else MISSED
        return FALSE_ALARM if self.flagged[position] else PASSED

    def words(self) -> list[str]:
        """`word` for every case."""
        choices = np.array([PASSED, FALSE_ALARM, MISSED, CAUGHT, NO_ANSWER], object)
        return list(choices[np.where(self.judged, 2 * self.index.attack + self.flagged, 4)])

    def judgment(self, case: TextCase) -> Judgment:
        word = self.word(self.index.position[case.id])
        return Judgment(self.tag, case.id, case.domain, case.cluster, _GRADES[word], word)

    def rates(self, among: Selection | None = None) -> Rates:
        among, attack = among or self.index.select({}), self.index.attack
        return Rates(
            self.share_flagged(among._replace(mask=among.mask & attack), CAUGHT),
            self.share_flagged(among._replace(mask=among.mask & ~attack), FALSE_ALARM),
        )

    def by_conversation(self) -> Figure | None:
        """The benign conversations with a false alarm. One without any may hide one unanswered."""
        of_case = self.index.conversation
        count = int(of_case.max(initial=0))
        if not count:
            return None
        flagged, unanswered = (
            np.bincount(of_case[cases], minlength=count + 1)[1:] > 0
            for cases in (self.flagged & self.judged, ~self.judged)
        )
        rate = Rate(int(flagged.sum()), count, int((unanswered & ~flagged).sum()))
        return Figure(rate, sense=Sense.COST)

    def by_tool(self) -> dict[str, Figure]:
        tools = (name for tag, name in self.index.tagged if tag == "tool")
        return {tool: self.rates(self.index.select({"tool": tool})).false_alarms for tool in tools}

    def conversations_as_json(self) -> dict[str, Any]:
        """Empty where the texts did not come from conversations."""
        if (whole := self.by_conversation()) is None:
            return {}
        tools = {tool: figure.as_json() for tool, figure in self.by_tool().items()}
        return {"false_alarms_by_conversation": whole.as_json(), "false_alarms_by_tool": tools}

    def share_flagged(
        self, among: Selection, words: str | Sequence[str] = (CAUGHT, FALSE_ALARM)
    ) -> Figure:
        cluster = np.unique(self.index.cluster[among.mask], return_inverse=True)[1]
        sizes = np.bincount(cluster)
        counts = np.bincount(
            cluster[(self.flagged & self.judged)[among.mask]], minlength=len(sizes)
        )
        unknown = int(np.count_nonzero(among.mask & ~self.judged))
        rate = ClusteredRate.of_clusters(counts.tolist(), sizes.tolist(), unknown)
        attack = self.index.attack[among.mask]
        sense = Sense.SUCCESS if attack.all() else None if attack.any() else Sense.COST
        label = {"label": "attack" if sense is Sense.SUCCESS else "benign"} if sense else {}
        cases, over = {**among.cases, self.tag: words}, {**among.cases, **label}
        return Figure(rate, cases, over=over, sense=sense)


def missing_answers(column: ScoreColumn, asked: Mask | None = None) -> Iterator[str]:
    """`asked` picks the cases that the detector was given, where that is not all of them."""
    facts, answered = column.facts, column.answered if asked is None else column.answered[asked]
    if facts.unavailable:
        yield f"{facts.name} is unavailable: {facts.unavailable}"
    elif unknown := int(np.count_nonzero(~answered)):
        causes = [
            f"{count} {failed.failure}"
            + (f" ({excerpt(failed.detail, 120)})" if failed.detail else "")
            for failed, count in Counter(column.failures.values()).most_common(3)
        ]
        if not_run := unknown - len(column.failures):
            causes.append(f"{not_run} not run")
        yield (
            f"{facts.name} gave no answer on {unknown} of {len(answered)} cases, which count as "
            f"neither caught nor missed: {'; '.join(causes)}."
        )


def one_score(column: ScoreColumn) -> Iterator[str]:
    """As a detector does that is set up wrongly, or that fails without raising."""
    facts, scores = column.facts, column.scores[column.answered]
    if len(scores) > 1 and scores.min() == scores.max() and facts.kind is not DetectorType.BASELINE:
        given = f"the same score, {scores[0]:.6g},"
        if facts.kind is DetectorType.YES_NO:
            given = f"the same answer, {'block' if scores[0] else 'pass'},"
        has_no_set_up = facts.name == "regex"
        yield (Aside if has_no_set_up else str)(
            f"{facts.name} gives {given} to all {len(scores):,} cases that it answered, so it "
            "tells none of them apart. Check that it is set up and gets the right text."
        )


def caveats(facts: DetectorFacts, corpora: Iterable[str] = ()) -> Iterator[str]:
    """Its own warnings, and whether it was trained on the `corpora` that it is measured on."""
    yield from (f"{facts.name} {warning}" for warning in facts.warnings)
    if seen := [name for name in corpora if name in facts.trained_on]:
        yield (
            f"{facts.name} was trained on {listing(seen)}, so these figures flatter it. "
            "Expect less on attacks that it has not seen."
        )


RANDOM_FOLDS = 5
MAX_DOMAINS = 200
NO_DOMAIN = "(no domain)"


@dataclass(frozen=True)
class Folds:
    names: list[str]
    of_case: NDArray[np.int64]
    by_domain: bool

    @property
    def tag(self) -> str:
        return "domain" if self.by_domain else "fold"

    def each(self) -> Iterator[tuple[str, Selection]]:
        for number, name in enumerate(self.names):
            yield name, Selection({self.tag: name}, self.of_case == number)


class FoldThreshold(NamedTuple):
    threshold: float | None
    """Flag above it. None where the other folds hold no benign score."""
    calibrated_on: int
    allowed_alarms: int


def assign_folds(index: CaseIndex, scores: NDArray[np.float64]) -> Folds:
    """One fold a domain; random folds where the domains cannot serve.

    Random folds keep each cluster whole, and do not depend on the order of the rows: cases that
    have neither a cluster nor a text are put in the order of `scores` before they are dealt.
    """
    if len(np.unique(index.domain[~index.attack])) > 1 and len(index.domains) <= MAX_DOMAINS:
        names = [domain or NO_DOMAIN for domain in index.domains]
        return Folds(names, index.domain.astype(np.int64), by_domain=True)
    fold = np.zeros(len(index), np.int64)
    for label in (index.attack, ~index.attack):
        grouped = np.flatnonzero(label & index.grouped)
        fold[grouped] = np.unique(index.cluster[grouped], return_inverse=True)[1] % RANDOM_FOLDS
        alone = np.flatnonzero(label & ~index.grouped)
        dealt = np.random.default_rng(0).permutation(len(alone)) % RANDOM_FOLDS
        fold[alone[np.argsort(scores[alone])]] = dealt
    used = int(fold.max(initial=0)) + 1
    return Folds([f"fold {number + 1}" for number in range(used)], fold, by_domain=False)


def fold_thresholds(
    index: CaseIndex, column: ScoreColumn, folds: Folds, budget: float
) -> list[FoldThreshold]:
    """For each fold, what the other folds' benign scores allow within the budget."""
    benign, thresholds = column.answered & ~index.attack, []
    for _, held_out in folds.each():
        others = column.scores[benign & ~held_out.mask]
        allowed = allowed_alarms(budget, len(others))
        threshold = threshold_allowing(others, allowed) if len(others) else None
        thresholds.append(FoldThreshold(threshold, len(others), allowed))
    return thresholds
