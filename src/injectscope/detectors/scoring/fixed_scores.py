"""Keeping the scores of two machines, or of two models under one name, out of one run."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from pydantic import Field

from injectscope.core.errors import InputError, UnavailableError
from injectscope.core.records import Record
from injectscope.detectors.scorers.base import Scorer
from injectscope.detectors.scorers.fixed_texts import FixedScores, difference
from injectscope.runs.folder import ATTEMPTS, RunFolder
from injectscope.runs.progress import notice
from injectscope.runs.writer import RunWriter

_FACT = "fixed_scores"
_BEGAN_WITHOUT = (
    "has scores from before this run kept those of the fixed texts, so nothing shows that it "
    "scores here as it did then. Start a new run if the machine or a package has changed."
)


class StoredFixedScores(Record):
    """The run's `fixed_scores` fact."""

    by_identity: dict[str, FixedScores] = Field(default_factory=dict)
    from_the_start: bool = True
    """False where the run already held attempts when these were first recorded."""

    @classmethod
    def of(cls, run: RunFolder) -> StoredFixedScores:
        if _FACT in run.info.facts:
            return run.fact(_FACT, cls)
        attempts = run.path / ATTEMPTS
        return cls(from_the_start=not (attempts.is_file() and attempts.stat().st_size))


def check_fixed_scores(run: RunWriter, scorers: Iterable[Scorer]) -> None:
    """Record each detector's scores on the fixed texts, or refuse to resume where they differ.

    Call it before storing an attempt. A detector that cannot load is left for scoring to report.
    """
    stored = StoredFixedScores.of(run)
    recorded = dict(stored.by_identity)
    for scorer in scorers:
        with suppress(UnavailableError):
            if not (now := scorer.fixed_scores()):
                continue
            facts = scorer.facts
            if differs := difference(recorded.setdefault(facts.identity, now), now):
                raise InputError(
                    f"{facts.name} does not score here as it did when this run began: {differs}. "
                    "Resume it where it began, or start again in another folder with --out.",
                    run.path,
                )
            if not stored.from_the_start and not scorer.is_instant:
                notice(f"{facts.name} {_BEGAN_WITHOUT}")
                scorer.facts = facts.model_copy(
                    update={"warnings": (*facts.warnings, _BEGAN_WITHOUT)}
                )
    run.note(_FACT, stored.model_copy(update={"by_identity": recorded}))
