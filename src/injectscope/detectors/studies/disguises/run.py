"""Running the disguises study: every family first, then further tries where they are needed."""

from __future__ import annotations

from collections.abc import Sequence

from injectscope.core.files import PathName
from injectscope.corpora.cases import Corpus
from injectscope.detectors.scorers.base import Scorer
from injectscope.detectors.scorers.remedies import split_remedies, with_remedies
from injectscope.detectors.scoring.corpus_scoring import open_scoring
from injectscope.detectors.studies.disguises.cases import disguised_cases
from injectscope.detectors.studies.disguises.inputs import gather_inputs
from injectscope.detectors.studies.disguises.metrics import (
    DisguisesAnalysis,
    DisguisesDesign,
    first_round,
    rounds,
)
from injectscope.detectors.studies.spec import StudySpec
from injectscope.runs.folder import RunFolder


def score_disguises(
    spec: StudySpec,
    named: Sequence[Scorer],
    out: PathName | None,
    amend: str | None,
    retry_failed: bool,
) -> RunFolder:
    inputs = gather_inputs(spec)
    cases = list(disguised_cases(inputs, spec))
    subjects = {scorer.facts.name: scorer for scorer in named}
    remedies: dict[str, dict[str, str]] = {name: {} for name in subjects}
    for scorer in named:
        for remedy in spec.wanted_remedies:
            variant = with_remedies(split_remedies(f"{remedy}:detector")[0], scorer)
            if not scorer.facts.unavailable and not scorer.facts.name.startswith(f"{remedy}:"):
                subjects.setdefault(variant.facts.name, variant)
                remedies[scorer.facts.name][remedy] = variant.facts.name
    scorers, corpus = list(subjects.values()), Corpus(inputs.facts, lambda: cases)
    with open_scoring("study", spec, corpus, scorers, out, amend, retry_failed) as scoring:
        scoring.run.note("disguises", DisguisesDesign(remedies=remedies))
        scoring.complete(scorers, dict.fromkeys(subjects, first_round(scoring.index)))
        for done, upto in rounds(spec.tries):
            so_far = DisguisesAnalysis(scoring.run).subjects
            scoring.complete(scorers, {name: so_far[name].round(done, upto) for name in subjects})
    return scoring.run
