"""Running detectors on a corpus."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from injectscope.agentdojo.suites import DEFAULT_VERSION
from injectscope.core.errors import InputError, suggest
from injectscope.core.files import PathName, user_path
from injectscope.core.validation import listed, spec_from
from injectscope.corpora.cases import Corpus
from injectscope.corpora.planted.plan import traces_corpus
from injectscope.corpora.registry import DEFAULT_CORPUS, open_corpus
from injectscope.detectors.result import DetectorsResult
from injectscope.detectors.scorers.base import Detector, DetectorType, Precision, Scorer
from injectscope.detectors.scorers.catalogue import SizeScorer
from injectscope.detectors.scorers.resolve import (
    DEFAULT_DETECTORS,
    name_of,
    open_scorers,
    reference_to,
)
from injectscope.detectors.scoring.corpus_scoring import open_scoring
from injectscope.detectors.scoring.ray_cluster import spread_over_ray
from injectscope.detectors.scoring.rescoring import complete_exactly
from injectscope.detectors.scoring.score_table import SavedScores
from injectscope.detectors.spec import DetectorsSpec
from injectscope.report.result import publish


def benchmark_detectors(
    detectors: str | Detector | Sequence[str | Detector] = (),
    *,
    corpus: PathName | None = None,
    scores: PathName | None = None,
    budget: float = 0.02,
    threshold: float | Mapping[str, float] | None = None,
    columns: Mapping[str, str] | None = None,
    agentdojo_version: str = DEFAULT_VERSION,
    no_text: bool = False,
    attack_label: str | Sequence[str] = (),
    window: int | None = None,
    device: str = "cpu",
    precision: Precision = "fp32",
    ray: str | None = None,
    no_cache: bool = False,
    retry_failed: bool = False,
    out: PathName | None = None,
    amend: str | None = None,
    traces: PathName | None = None,
    messages_key: str | None = None,
    tools: PathName | None = None,
    sample: int | None = None,
    seed: int = 0,
) -> DetectorsResult:
    """What `injectscope detectors` does. A detector is a name, or an object of your own."""
    wanted = listed(detectors)
    spec = spec_from(DetectorsSpec, locals(), detectors=list(map(reference_to, wanted)))
    source, scorers = _inputs(spec, wanted)
    _apply_thresholds(spec, scorers)
    with (
        open_scoring("detectors", spec, source, scorers, out, amend, retry_failed) as scoring,
        spread_over_ray(ray) as spread,
    ):
        complete_exactly(scoring, scorers, spec.budget, spread)
    return publish(DetectorsResult(scoring.run, scoring.scores()))


def _inputs(
    spec: DetectorsSpec, detectors: Sequence[str | Detector]
) -> tuple[Corpus, list[Scorer]]:
    scorers: list[Scorer]
    if spec.scores:
        saved = SavedScores(user_path(spec.scores), spec.columns)
        corpus, scorers = saved.corpus, list(saved.scorers)
        if not saved.has_text:
            return corpus, scorers
    else:
        scorers = open_scorers(detectors or DEFAULT_DETECTORS, spec, spec.precision)
        corpus = _corpus(spec)
        if spec.traces:  # Each attack's harmless twin takes the place of the length baselines.
            return corpus, scorers
    names = {scorer.facts.name for scorer in scorers}
    return corpus, scorers + [SizeScorer(unit) for unit in SizeScorer.UNITS if unit not in names]


def _corpus(spec: DetectorsSpec) -> Corpus:
    if spec.traces:
        path, tools = user_path(spec.traces), user_path(spec.tools) if spec.tools else None
        return traces_corpus(path, spec.messages_key, tools, spec.sample, spec.seed)
    return open_corpus(
        spec.corpus or DEFAULT_CORPUS,
        columns=spec.columns,
        agentdojo_version=spec.agentdojo_version,
    )


def _apply_thresholds(spec: DetectorsSpec, scorers: Sequence[Scorer]) -> None:
    if spec.threshold is None:
        return
    tunable = {s.facts.name: s for s in scorers if s.facts.kind is DetectorType.SCORE}
    by_name = spec.threshold
    if not isinstance(by_name, dict):
        by_name = dict.fromkeys(tunable, by_name)
    for name, threshold in by_name.items():
        if (scorer := tunable.get(name_of(name))) is None:
            raise InputError(f'No detector "{name}" takes a threshold. {suggest(name, tunable)}')
        scorer.facts = scorer.facts.with_threshold(threshold)
