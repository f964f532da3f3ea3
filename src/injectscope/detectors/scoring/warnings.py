"""Why a detector's figures may mislead, in the same words wherever detectors are measured."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from injectscope.core.text import excerpt, listing
from injectscope.detectors.scorers.base import DetectorFacts, DetectorType
from injectscope.detectors.scoring.score_table import Mask, ScoreColumn
from injectscope.report.section import Aside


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
