"""Sentences that calibration and the studies share."""

from __future__ import annotations

from collections.abc import Iterator

from injectscope.core.text import excerpt, plural
from injectscope.detectors.ledger import Mask, ScoreColumn
from injectscope.stats.rates import ClusteredRate, percent, percent_range


def trouble(column: ScoreColumn, asked: Mask | bool = True) -> Iterator[str]:
    """Why cases got no answer, and the detector's own warnings."""
    facts = column.facts
    if facts.unavailable:
        yield f"{facts.name} is unavailable: {facts.unavailable}"
    elif missing := int((~column.answered & asked).sum()):
        causes = "; ".join(
            f"{excerpt(failed.detail or failed.failure, 160)} ({count})"
            for failed, count in column.failure_counts().most_common(3)
        )
        yield f"{facts.name} gave no answer on {plural(missing, 'case')}: {causes or 'not run'}."
    yield from (f"{facts.name} {warning}" for warning in facts.warnings)


def clustered_text(measured: ClusteredRate) -> str:
    rate = measured.rate
    if rate.unknown or rate.value is None or measured.interval is None:
        return str(rate)
    spread = percent_range(measured.interval)
    return f"{rate.counts_text} ({percent(rate.value)}, 95% interval {spread})"
