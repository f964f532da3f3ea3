"""What a threshold makes of each case, and the two figures that count those verdicts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from injectscope.core.records import Grade, Judgment
from injectscope.corpora.cases import TextCase
from injectscope.detectors.scoring.score_table import CaseIndex, Mask, Selection
from injectscope.stats.figures import Figure, Sense
from injectscope.stats.rates import ClusteredRate, Rate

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
